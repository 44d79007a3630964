"""One labelled file as a sample: which stretch of the log it speaks for, and whether it is still a fair one."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from demur.data.fairness import Picking, only_mistakes, picking_in, why_uneven
from demur.monitoring.labelled import Label
from demur.monitoring.logs import Logged
from demur.monitoring.measure import Draw
from demur.monitoring.traffic import Traffic
from demur.percentages import read_number

REACH = 10  # times the usual gap between drawn rows: a draw that comes this near an end of the log went up to it


def as_draw(
    path: Path,
    rows: Sequence[tuple[int, Logged, Label]],
    in_file: int,
    chance: Mapping[int, float],
    outcomes: Mapping[int, tuple[float, float]],
    traffic: Traffic,
) -> tuple[Draw | None, list[str]]:
    """The sample, and what to tell the user of it. `outcomes` has each labelled row's payoff, and 1 if it was wrong."""
    places, notes = np.array(sorted(chance)), []
    payoff, wrong = np.array([outcomes.get(at, (math.nan, math.nan)) for at in places]).T
    kept, at_stake = ~np.isnan(wrong), traffic.at_stake[places]
    pickings = {picking for _, _, label in rows if (picking := picking_in(label.cells))}
    if (deleted := sum(picking.picked for picking in pickings) - in_file) > 0:
        missing = f"{deleted:,} of the rows that were drawn are missing from {path}"
        if only_mistakes(wrong[at_stake]):
            return None, [f"{missing}, and only mistakes are left. They are no random sample, and are in no figure."]
        notes.append(f"{missing}. The figures hold only if nobody chose them by whether they were right.")
    counted = traffic[places[at_stake]]
    if why := why_uneven(counted.confidence, counted.label, wrong[at_stake]):
        kept[:] = True
        notes.append(
            f"The blank rows of {path} did not fall at random: {why}. So the intervals allow for the best and "
            "the worst in them. Fill them in."
        )
    elif (blank := int(np.sum(~kept & at_stake))) and not np.nansum(wrong):
        notes.append(f"{path} marks no mistake, and {blank:,} answers are blank. If those are the mistakes, mark them.")
    frame = _recorded(pickings, rows, traffic) or _guessed(places[kept], len(traffic))
    frame = slice(
        min(frame.start, int(places[0])), max(frame.stop, int(places[-1]) + 1)
    )  # the log may have been sorted
    weights = np.array([chance[at] for at in places])
    return Draw(frame, places[kept], weights[kept], payoff[kept], wrong[kept]), notes


def _recorded(pickings: set[Picking], rows: Sequence[tuple[int, Logged, Label]], traffic: Traffic) -> slice | None:
    """None if the file is not one draw, or if the log's rows have moved since."""
    if len(pickings) != 1 or any(read_number(label.cells.get("log_row"))[0] != row.number for _, row, label in rows):
        return None
    ((_, first, last),) = pickings
    # A cascade's decision has the number of the row that ended it, so the numbers need not rise.
    starts, ends = (np.flatnonzero(traffic.number == number) for number in (first, last))
    return slice(int(starts[0]), int(ends[0]) + 1) if len(starts) and len(ends) else None


def _guessed(places: np.ndarray, total: int) -> slice:
    """A log grows after a draw, and the labels say nothing of the later rows."""
    first, end = int(places[0]), int(places[-1]) + 1
    reach = REACH * (end - first) / len(places)
    return slice(0 if first <= reach else first, total if total - end <= reach else end)
