"""Read a column of times as numbers that keep their order."""

import re
import warnings
from collections.abc import Sequence

from demur.errors import InputError


def as_times(cells: Sequence[str], places: Sequence[str]) -> list[float]:
    """Dates in one format throughout, or any numbers that rise with time."""
    import pandas

    texts = pandas.Series(cells, dtype=str)
    readings = [
        pandas.to_numeric(texts, errors="coerce"),
        pandas.to_datetime(texts, "coerce", utc=True, format="ISO8601"),
    ]
    with warnings.catch_warnings(action="ignore"):  # pandas says how it guessed
        readings += [pandas.to_datetime(texts, "coerce", dayfirst=day_first, utc=True) for day_first in _orders(cells)]
    whole = [reading for reading in readings if reading.notna().all()]
    if not whole:
        at = int(max(readings, key=lambda reading: reading.notna().sum()).isna().argmax())
        raise InputError(f"{places[at]}: The time {cells[at]!r} is no date like the others. Write it as 2026-03-21.")
    in_order = [one for one in whole if one.is_monotonic_increasing or one.is_monotonic_decreasing]
    if not in_order and not whole[0].rank().equals(whole[-1].rank()) and whole[0] is readings[2]:
        raise InputError(
            f"{places[0]}: In dates such as {cells[0]}, the day or the month could be first. Write 2026-03-21."
        )
    return [float(time) for time in (in_order or whole)[0].astype("int64" if whole[0] is not readings[0] else float)]


def _orders(cells: Sequence[str]) -> list[bool]:
    """Whether the day may come first. Any number over 12 settles it."""
    pairs = [found.groups() for cell in cells if (found := re.match(r"(\d\d?)\D(\d\d?)\D", cell))]
    if not pairs or any(int(second) > 12 for _, second in pairs):
        return [False]
    return [True] if any(int(first) > 12 for first, _ in pairs) else [False, True]
