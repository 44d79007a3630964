"""Allow for questions that are less familiar than the held-out rows were, or more so."""

from dataclasses import replace

import numpy as np

from demur.data.repeats import independent_rows
from demur.optimize.calibration.table import Table
from demur.programs.scores import FAMILIARITY
from demur.programs.stage_calibrator import Copies, Novelty, StageCalibrator, signals_of

MOST_DOUBT = 0.07  # on Banking77's spare training rows, this cost 0.02 of S
GROUNDLESS = 0.6  # times the familiarity of the least familiar labelled rows


def fit_novelty(table: Table) -> Novelty | None:
    """Below the labelled rows' range, the probability falls to nothing.

    Within it, the less familiar half loses a little: the fewer rows there are to a label, the likelier it is that the
    traffic holds further kinds.
    """
    [scores] = table.scores
    readings = signals_of(scores)[FAMILIARITY] if FAMILIARITY in scores.signal_names else np.zeros(0)
    if not (readings > 0).any():
        return None
    lowest, low, middle = np.quantile(readings[readings > 0], [0.01, 0.1, 0.5]).tolist()
    kept = _kept_shares(int(scores.options.max()), table.worth * len(table))
    return Novelty((GROUNDLESS * lowest, lowest, low, middle), kept)


def explored(calibrator: StageCalibrator, labels: int, rows: int) -> StageCalibrator:
    """Where the labels were picked among that many rows, few kinds can have gone unseen."""
    novelty = calibrator.novelty and replace(calibrator.novelty, kept=_kept_shares(labels, rows))
    return replace(calibrator, novelty=novelty)


def _kept_shares(labels: int, rows: float) -> tuple[float, ...]:
    doubt = min(labels / rows, MOST_DOUBT)
    return 0, 1 - 2 * doubt, 1 - doubt, 1


def fit_copies(as_new: np.ndarray, as_copies: np.ndarray, right: np.ndarray, groups: np.ndarray) -> Copies | None:
    """From each row's familiarity without its group, and its familiarity and outcome when its near copies are known."""
    is_copy = as_copies > as_new.max(initial=0)
    if not is_copy.any():
        return None
    familiarity = (as_new.max() + np.quantile(as_copies[is_copy], 0.1)) / 2
    evidence = independent_rows(groups[is_copy].tolist())
    return Copies(float(familiarity), float((right[is_copy].mean() * evidence + 0.5) / (evidence + 1)))
