"""Decisions as they are made: for a person, as JSON Lines, or into a CSV file."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from demur.cli import show
from demur.console import say
from demur.errors import InputError
from demur.files import replacing
from demur.progress import Ticker
from demur.spreadsheet import as_csv

if TYPE_CHECKING:
    from demur.data.requests import Request


def report(
    decided: Iterable[tuple["Request", dict[str, Any]]],
    columns: Sequence[str],
    ticker: Ticker,
    *,
    as_json: bool,
    out: Path | None,
    has_memory: bool = False,
) -> None:
    from demur.programs.decision import FIELDS, WHERE_KNOWN

    carried = _carried_names(columns, ["id", *FIELDS, *WHERE_KNOWN * has_memory])
    header = ["id", *FIELDS, *carried.values(), *WHERE_KNOWN * has_memory]
    tally = Counter[str]()
    with ExitStack() as stack:
        file = None
        if out:
            try:
                if out.is_dir():
                    raise IsADirectoryError(0, "it is a folder")
                file = stack.enter_context(stack.enter_context(replacing(out)).open("w", encoding="utf-8", newline=""))
            except OSError as error:
                raise InputError(f"Cannot write --out {out}: {error.strerror}.") from None
            file.write(as_csv([header]))
        for request, decision in decided:
            row = {"id": request.id, **decision, **{carried[name]: cell for name, cell in request.columns.items()}}
            if file:
                file.write(as_csv([[_cell(row.get(name)) for name in header]]))
            with ticker.paused(printing=as_json or not file):
                if as_json:
                    show.as_json(row)
                elif not file:
                    _for_a_person(request, decision)
            tally["failed" if decision["error"] else decision["action"]] += 1
            ticker.reach(tally.total())
    if columns or out:
        written = f" Wrote {out}." if out else ""
        say(f"Answered {tally['answer']:,}, refused {tally['refuse']:,}, failed {tally['failed']:,}.{written}")


def _carried_names(columns: Sequence[str], taken: Sequence[str]) -> dict[str, str]:
    """A column named like one of the decision's fields, such as `answer`, comes through as `input_answer`."""
    names: dict[str, str] = {}
    for column in columns:
        name = column
        while name in taken or name in names.values() or (name != column and name in columns):
            name = f"input_{name}"
        names[column] = name
    return names


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


def _for_a_person(request: "Request", decision: dict[str, Any]) -> None:
    indent = "" if request.id is None else "  "
    if request.id is not None:
        show.line(f"{request.id}: {show.shortened(request.question)}")
    if decision["action"] == "answer":
        show.line(f"{indent}Answer: {decision['answer']}", "bold")
    else:
        guess = "" if decision["best_guess"] is None else f" Best guess: {decision['best_guess']}"
        show.line(f"{indent}Refused.{guess}", "bold")
        if rivals := [f"{rival['answer']} ({rival['probability']:.0%})" for rival in decision["runners_up"]]:
            show.line(f"{indent}Runners-up: {', '.join(rivals)}")
    show.line(f"{indent}{decision['reason']} {decision['error'] or ''}".rstrip())
    for row in decision.get("nearest", ())[:1]:
        show.line(
            f"{indent}Nearest labelled row: {row['id']} ({row['label']}): {show.shortened(row['text'], 80)}", "dim"
        )
