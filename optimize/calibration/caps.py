"""Find the thresholds that keep a cap on errors or refusals with 95% confidence.

The error cap is Learn-then-Test (Angelopoulos et al. 2021). Other rows fix the thresholds and their order. Each is
then an exact binomial test, and the 5% chance of a false pass goes mostly to a few starts, and is handed on down while
tests pass (Wiens's fallback procedure). So all certified thresholds hold at once, and any risk may choose among them.
"""

import math
from numbers import Real

import numpy as np
from scipy.special import bdtr, betainc

from demur.data.repeats import Repeats
from demur.errors import InputError
from demur.eval.scoring.intervals import MOST_ROWS
from demur.programs.calibrator import CurveCalibrator
from demur.programs.caps import Caps, Certified, as_percent
from demur.reports import CapsReport

DOUBT = 0.05
FIRST_START = 2  # times the fewest answers that could pass: fewer, and one error ends the chain
START_SPACING = 2.5
SPREAD = 0.1  # of the doubt, shared by all thresholds, so that a few errors at the very top cannot bar every start
MOST_PLANNING_ROWS = 2000
SLACK = 0.2  # of a cap on refusals: about what its guarantee may leave unused, given the rows
MOST_FOR_REFUSALS = 1500


def checked_caps(max_error: float | None, max_refusals: float | None) -> tuple[float | None, float | None]:
    """Leave to refuse everything is no cap."""
    if max_error is not None and not (isinstance(max_error, Real) and 0 < float(max_error) < 1):
        raise InputError(f"--max-error is a share above 0 and below 1, such as 0.05 for 5%; got {max_error!r}.")
    if max_refusals is not None and not (isinstance(max_refusals, Real) and 0 <= float(max_refusals) <= 1):
        raise InputError(f"--max-refusals is a share from 0 to 1, such as 0.2 for 20%; got {max_refusals!r}.")
    return max_error, None if max_refusals == 1 else max_refusals


def fewest_answers(max_error: float) -> int:
    """Even with no error among them, fewer answers than this prove nothing."""
    return math.ceil(math.log(DOUBT) / math.log1p(-max_error))


def rows_for_refusals(max_refusals: float) -> int:
    """The fewer rows set the cap, the further under it the threshold must stay."""
    rows = (1.645 / SLACK) ** 2 * (1 - max_refusals) / max_refusals if max_refusals else 0
    return min(math.ceil(rows), MOST_FOR_REFUSALS)


def fit_caps(
    planning: np.ndarray,
    confidences: np.ndarray,
    correct: np.ndarray,
    curve: CurveCalibrator,
    max_error: float | None,
    max_refusals: float | None,
    failures: int = 0,
    planning_correct: np.ndarray | None = None,
    repeats: Repeats | None = None,
) -> Caps:
    """`planning` holds the confidences of other rows. `failures` counts further rows that go to people regardless.

    With `planning_correct`, each test must also pass on all rows together. A split that is computed from the log is
    the same for every log with those counts, so one that happened to set the errors aside would do so every time.
    `repeats` describes the planning rows and then the others.
    """
    tested = repeats and repeats[len(planning) :]
    certified = []
    if max_error is not None:
        ordered = np.sort(confidences)[::-1]
        expected_right = np.cumsum(curve.apply(ordered))
        rows = round(tested[~tested.frequent].independent) if tested else len(confidences)
        thresholds = _thresholds(planning, _shares(rows))
        thresholds = np.maximum(thresholds, confidences.min(initial=1) / 2)  # nothing vouches for far lower ones
        counts = _tally(confidences, correct, thresholds)[0]
        chances = _chances(confidences, correct, thresholds, max_error, tested)
        if planning_correct is not None:
            together = np.concatenate([planning, confidences]), np.concatenate([planning_correct, correct])
            chances = np.maximum(chances, _chances(*together, thresholds, max_error, repeats))
        passed = _passes(chances, rows, max_error)
        for threshold, answers in dict(zip(thresholds[passed].tolist(), counts[passed].tolist(), strict=True)).items():
            accuracy = float(expected_right[answers - 1] / answers)
            certified.append(Certified(threshold, answers / (len(confidences) + failures), accuracy))
    if max_refusals is None:
        return Caps(max_error, tuple(certified))
    answer_from, tied = _answer_from(confidences, failures, max_refusals, tested or Repeats.none(len(confidences)))
    return Caps(max_error, tuple(certified), max_refusals, answer_from, tied_refused=tied)


def describe_caps(
    caps: Caps,
    confidences: np.ndarray,
    correct: np.ndarray,
    planning_rows: int,
    unit: str,
    share: float = 1,
    repeats: Repeats | None = None,
) -> CapsReport:
    """For a report. These rows certified the caps, and are `share` of the labels that `unit` names."""
    notes, needed = [], None
    errors, refusals = as_percent(caps.max_error), as_percent(caps.max_refusals)
    if caps.max_error is not None and caps.certified:
        notes.append(f"Errors among the answers stay under {errors} with 95% confidence, at any risk.")
    elif caps.max_error is not None:
        fewest = fewest_answers(caps.max_error)
        worth = repeats.worth if repeats else 1
        needed = _labels_needed(confidences, correct, planning_rows, caps.max_error, worth)
        needed = needed and _rounded_up(needed / share / worth)
        outlook = (
            f"If the most confident answers keep their record, it needs about {needed:,} {unit}"
            if needed
            else f"No sizeable range of confidence shows errors under {errors}, so more labels may not help"
        )
        notes.append(
            f"The labels cannot certify errors under {errors}, so everything is refused. {outlook}; "
            f"even with no error, it takes {fewest:,} answered questions."
        )
    conflict = caps.max_refusals is not None and caps.max_error is not None and not caps.keeping_both
    if conflict:
        least = 1 - max((one.coverage for one in caps.certified), default=0)
        notes.append(
            f"The two caps cannot both hold on these labels. The error cap is kept, and about {least:.0%} is refused "
            f"where you allowed {refusals}."
        )
    elif caps.max_refusals is not None and caps.answer_from is None:
        notes.append(
            f"Failed calls, and any labels that always go to a person, take refusals past {refusals}. "
            "Everything else is answered."
        )
    elif caps.max_refusals is not None and caps.answer_from == 0 and not caps.tied_refused:
        notes.append(f"To keep refusals under {refusals} on these labels, everything is answered.")
    elif caps.max_refusals is not None:
        notes.append(f"Refusals stay under {refusals} with 95% confidence, at any risk.")
    return {
        "max_error": caps.max_error,
        "max_refusals": caps.max_refusals,
        "certified": None if caps.max_error is None else bool(caps.certified),
        "labels_needed": needed,
        "conflict": conflict,
        "notes": notes,
    }


def _tally(confidences: np.ndarray, correct: np.ndarray, thresholds: np.ndarray) -> list[np.ndarray]:
    """The answers and the errors at each threshold."""
    return [len(rows) - np.searchsorted(np.sort(rows), thresholds) for rows in (confidences, confidences[~correct])]


def _chances(
    confidences: np.ndarray, correct: np.ndarray, thresholds: np.ndarray, cap: float, repeats: Repeats | None
) -> np.ndarray:
    """At each threshold, the chance of so few errors if the cap were broken.

    With repeats, the error rate is that of the rows, and the sample size is the effective one (Korn and Graubard 1998).
    A frequent question is no sample of anything: its errors use up the cap, and its right answers prove nothing.
    """
    if repeats is None:
        answers, errors = _tally(confidences, correct, thresholds)
        return _at_most(errors, answers, cap)
    ordinary = ~repeats.frequent
    answers, errors = _tally(confidences[ordinary], correct[ordinary], thresholds)
    frequent, frequent_errors = _tally(confidences[~ordinary], correct[~ordinary], thresholds)
    size = repeats[ordinary][np.argsort(-confidences[ordinary])].independent_so_far()[answers]
    answers = np.maximum(answers, 1)
    return _at_most(size * errors / answers, size, cap - np.maximum(frequent_errors - cap * frequent, 0) / answers)


def _at_most(count: np.ndarray, size: np.ndarray | float, share: np.ndarray | float) -> np.ndarray:
    """The binomial distribution function, for counts that need not be whole."""
    return np.where(count < size, betainc(np.maximum(size - count, 1e-9), count + 1, 1 - np.clip(share, 0, 1)), 1.0)


def _shares(rows: int) -> np.ndarray:
    """The share of questions that each threshold is meant to answer."""
    return np.linspace(0, 1, int(np.clip(rows / 25, 20, 200)) + 1)[1:]


def _thresholds(confidences: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.where(shares < 1, np.quantile(confidences if len(confidences) else [0.0], 1 - shares), 0.0)


def _passes(chances: np.ndarray, rows: int, cap: float) -> np.ndarray:
    """Which thresholds are certified, given each one's chance of so few errors if it broke the cap."""
    sizes = [min(FIRST_START * fewest_answers(cap), rows)]
    while sizes[-1] * START_SPACING < 0.7 * rows:
        sizes.append(int(sizes[-1] * START_SPACING))
    starts = np.bincount(np.searchsorted(_shares(rows) * rows, sizes), minlength=len(chances))
    passed, allowed = np.zeros(len(chances), dtype=bool), 0.0
    for index, chance in enumerate(chances):
        allowed += DOUBT * ((1 - SPREAD) * starts[index] / len(sizes) + SPREAD / len(chances))
        passed[index] = chance <= allowed
        allowed *= passed[index]
    return passed


def _answer_from(confidences: np.ndarray, failures: int, cap: float, repeats: Repeats) -> tuple[float | None, float]:
    """The highest confidence that, with 95% confidence, has no more than `cap` of all questions below it.

    Also the share of the questions at exactly that confidence which there is room to refuse.
    """
    ordered, frequent = np.sort(confidences[~repeats.frequent]), np.sort(confidences[repeats.frequent])
    rows, below = len(ordered) + failures, np.arange(len(ordered))
    tied = below - np.searchsorted(ordered, ordered)
    # A frequent question's copies all go one way, so in a tie they count as refused.
    lost = np.where(tied, np.searchsorted(frequent, ordered, "right"), np.searchsorted(frequent, ordered))
    room = cap - np.maximum(lost - cap * len(frequent), 0) / max(rows, 1)
    worth = repeats.worth
    if not (passing := int(np.sum(_at_most((below + failures) * worth, rows * worth, room) <= DOUBT))):
        return (0.0 if failures <= cap * (rows + len(frequent)) else None), 0.0
    threshold = ordered[passing - 1]
    return float(threshold), float(tied[passing - 1] / np.sum(ordered == threshold))


def _labels_needed(
    confidences: np.ndarray, correct: np.ndarray, planning_rows: int, cap: float, worth: float
) -> int | None:
    """The size at which these tests would usually pass, if every threshold's error rate stayed as it is."""
    if not (rows := len(confidences)):
        return fewest_answers(cap)
    size = 1.2 * rows * worth
    while size < MOST_ROWS:
        shares = _shares(int(size))
        # Few planning rows place a threshold loosely, and it may take in worse answers than it was meant to.
        looseness = np.sqrt(shares * (1 - shares) / np.clip(planning_rows * size / rows, 1, MOST_PLANNING_ROWS))
        answers, errors = _tally(confidences, correct, _thresholds(confidences, np.minimum(shares + looseness, 1)))
        more = answers * size / rows
        expected = more * (errors + min(cap, 0.5)) / (answers + 1)  # a clean run of ten is not a rate of zero
        unlucky = np.minimum(np.floor(expected + np.sqrt(expected) / 2), np.floor(more))
        if _passes(bdtr(unlucky, more.astype(int), cap), int(size), cap).any():
            return math.ceil(size)
        size *= 1.1
    return None


def _rounded_up(count: float) -> int:
    step: int = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / step) * step
