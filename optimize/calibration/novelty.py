"""Allow for questions that are less familiar than the held-out rows were, or more so."""

import numpy as np

from demur.data.repeats import independent_rows
from demur.optimize.calibration.table import Table
from demur.programs.scores import FAMILIARITY
from demur.programs.stage_calibrator import Copies, Novelty, signals_of

MOST_DOUBT = 0.07  # on Banking77's spare training rows, this cost 0.02 of S
GROUNDLESS = 0.6  # times the familiarity of the least familiar labelled rows


def fit_novelty(table: Table) -> Novelty | None:
    """Below the labelled rows' range, the probability falls to nothing.

    Within it, the less familiar half loses a little: the fewer rows there are to a label, the likelier it is that the
    traffic holds further kinds.
    """
    [scores] = table.scores
    readings = signals_of(scores).get(FAMILIARITY, np.zeros(0))
    if not (readings > 0).any():
        return None
    lowest, low, middle = np.quantile(readings[readings > 0], [0.01, 0.1, 0.5]).tolist()
    doubt = min(float(scores.options.max()) / (table.worth * len(table)), MOST_DOUBT)
    return Novelty((GROUNDLESS * lowest, lowest, low, middle), (0, 1 - 2 * doubt, 1 - doubt, 1))


def fit_copies(as_new: np.ndarray, as_copies: np.ndarray, right: np.ndarray, groups: np.ndarray) -> Copies | None:
    """From each row's familiarity without its group, and its familiarity and outcome when its near copies are known."""
    is_copy = as_copies > as_new.max(initial=0)
    if not is_copy.any():
        return None
    familiarity = (as_new.max() + np.quantile(as_copies[is_copy], 0.1)) / 2
    evidence = independent_rows(groups[is_copy].tolist())
    return Copies(float(familiarity), float((right[is_copy].mean() * evidence + 0.5) / (evidence + 1)))
