"""A `risk` column: each labelled row's own payoffs."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from demur.cells import as_text
from demur.errors import InputError
from demur.question import Question
from demur.risk import Risk
from demur.spreadsheet import as_written
from demur.stakes import parse_risk

Row = TypeVar("Row", bound=Question)


def with_risks(rows: list[Row], cells: Sequence[Any], places: Sequence[str], *, are_logged: bool = False) -> list[Row]:
    """A column of words, such as "high", is about something else. So is a log's, if it only repeats the program's."""
    texts = [as_text(as_written(cell)) if isinstance(cell, str) else _spelt(cell) for cell in cells]
    distinct = set(texts) - {""}
    if not distinct or (are_logged and len(distinct) == 1):
        return rows
    if not any("," in text and any(map(str.isdigit, text)) for text in distinct):
        warnings.warn("The column `risk` holds no payoffs such as 1,-8, so it is not used.", stacklevel=2)
        return rows
    priced = []
    for row, text, place in zip(rows, texts, places, strict=True):
        try:
            priced.append(replace(row, risk=_parsed(text)) if text else row)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return priced


def _spelt(cell: Any) -> str:
    return str(parse_risk(cell)) if isinstance(cell, Risk | list | tuple | dict) and cell else as_text(cell)


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Risk:
    return parse_risk(text)
