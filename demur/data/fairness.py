"""Whether the labelled ones among demur's own decisions can stand for the traffic."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.cells import as_text
from demur.console import say
from demur.data.rows import as_list
from demur.data.truth import as_label, cell_named, chance_in
from demur.percentages import read_number
from demur.question import normalised_match, option_keys

UNEVEN_BELOW = 0.001  # the chance that blanks which fell at random would fall so
FEWEST_MISTAKES = 2
ONLY_MISTAKES = "only mistakes are labelled"
NOT_DRAWN = (
    "`demur label` did not draw these decisions. Unless they are all of a stretch of traffic, or were picked at "
    "random, the confidences and the figures will not hold for it."
)


class Picking(NamedTuple):
    """One run of `demur label`. Each row's `drawn` cell names it, so that deleted rows can be noticed."""

    picked: int
    first: int  # of the log's rows, counting from 1
    last: int

    def __str__(self) -> str:
        return f"{self.picked} of rows {self.first} to {self.last}"


def picking_in(cells: Mapping[str, Any]) -> Picking | None:
    found = re.fullmatch(r"(\d+) of rows (\d+) to (\d+)", cell_named(cells, "drawn").lower())
    return Picking(*map(int, found.groups())) if found else None


def only_mistakes(wrong: np.ndarray) -> bool:
    """`wrong` is NaN where a row is blank."""
    marked = wrong[~np.isnan(wrong)]
    return len(marked) >= FEWEST_MISTAKES and bool(marked.all())


def why_uneven(confidence: np.ndarray, label: np.ndarray, wrong: np.ndarray) -> str | None:
    """Filling in the top of a sorted sheet, or marking only the mistakes, leaves a sample that is no longer fair."""
    from scipy.stats import chi2_contingency, mannwhitneyu  # slow to import, and seldom needed

    blank = np.isnan(wrong)
    if blank.all() or not blank.any():
        return None
    if only_mistakes(wrong) and (blank.mean() > 0.5 or np.nanprod(1 - confidence[~blank]) < UNEVEN_BELOW):
        return ONLY_MISTAKES
    if mannwhitneyu(confidence[blank], confidence[~blank], nan_policy="omit").pvalue < UNEVEN_BELOW:
        return "the blanks go by the confidence"
    labels = np.unique(label, return_inverse=True)[1]
    counts = [np.bincount(labels[side], minlength=labels.max() + 1) for side in (blank, ~blank)]
    return "the blanks go by the label" if chi2_contingency(counts).pvalue < UNEVEN_BELOW else None


class Decided(NamedTuple):
    """A row of a file of demur's own decisions."""

    place: str
    cells: Mapping[str, Any]
    guess: str
    choices: Sequence[str] = ()


def why_unfair(decided: Sequence[Decided], truths: Mapping[str, Any]) -> str | None:
    """For a refit, from all rows, blank ones too, and the truths by place. Only drawn rows count, if there are any."""
    drawn = [row for row in decided if chance_in(row.cells, row.place)]
    rows = drawn or decided
    wrong = np.array([_is_wrong(row, truths[row.place]) if row.place in truths else np.nan for row in rows], float)
    if not any(row.guess for row in rows):  # with no guesses to go by, only the chances can speak
        return None
    pickings = {picking for row in rows if (picking := picking_in(row.cells))}
    is_whole = bool(drawn) and sum(picking.picked for picking in pickings) <= len(drawn)
    if not is_whole and only_mistakes(wrong):
        return ONLY_MISTAKES
    if not drawn and all(cell_named(row.cells, "action") == "refuse" for row in rows):
        return "only refusals are labelled"
    confidence = np.array([read_number(cell_named(row.cells, "confidence"))[0] for row in rows])
    if not (why := why_uneven(confidence, np.array([row.guess for row in rows]), wrong)) and not drawn:
        say(NOT_DRAWN)
    return why


def _is_wrong(row: Decided, truth: object) -> bool:
    by_key = dict(zip(option_keys(len(row.choices)), row.choices, strict=True))
    accepted = [as_text(one) for one in as_list(by_key.get(as_text(truth).upper(), as_text(truth)))]
    return not as_label(row.guess, accepted) and not normalised_match(row.guess, accepted)
