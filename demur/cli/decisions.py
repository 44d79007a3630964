"""Decisions as they are made: for a person, as JSON Lines, or into a file."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from demur.cells import as_text, simplified
from demur.cli import show
from demur.cli.out import NOT_WRITTEN, WRITERS, writing
from demur.console import say
from demur.errors import InputError
from demur.kinds import kind_of
from demur.progress import Ticker
from demur.spreadsheet import as_written

if TYPE_CHECKING:
    from demur.data.requests import Request


def check_out(out: Path | None, *inputs: str | os.PathLike[str] | None) -> None:
    """Stop, before any call is paid for, at an `out` that cannot be written or would replace `inputs` or work."""
    if out is None:
        return
    if out.is_dir():
        raise InputError(f"Cannot write --out {out}: it is a folder.")
    for given in filter(None, inputs):
        if _is_read(out, Path(given).expanduser()):
            raise InputError(f"--out {out} would overwrite what this command uses ({given}). Name another file.")
    if out.suffix.lower() in NOT_WRITTEN:
        raise InputError(f"Cannot write --out {out}: its name must end in one of {', '.join(WRITERS)}.")
    if out.is_file() and (work := _work_in(out, [Path(given).expanduser() for given in inputs if given])):
        raise InputError(f"--out {out} already holds {work}, which would be lost. Name another file.")


def _work_in(out: Path, inputs: Sequence[Path]) -> str:
    from demur.programs.decision_log import starts_a_log

    with suppress(OSError), out.open("rb") as file:
        if not (start := file.read(100)).strip():
            return ""
        if starts_a_log(start):
            return "a decision log"
    # An earlier run may have carried an input's own truths along, and those are not lost.
    truths, columns = _truths_and_columns(out)
    if truths and not any(truths <= _truths_and_columns(given)[0] for given in inputs):
        return "labels"
    return "" if columns >= {"action", "threshold", "reason"} else kind_of(out) or "something else"


def _truths_and_columns(path: Path) -> tuple[Counter[str], set[str]]:
    """What people have filled in, as far as the file can be read."""
    from demur.data.columns import NamedColumns
    from demur.data.tables import read_file

    truths, columns = Counter[str](), set[str]()
    for encoding in ("utf-8-sig", "utf-16", "latin-1"):  # a spreadsheet may have saved it again
        layout, found = NamedColumns(wanted=(("", ("truth", "action")),), encoding=encoding), Counter[str]()
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            for _, cells in read_file(path, layout):
                filled = (as_text(as_written(cell)) for name, cell in cells.items() if _is_truth(name))
                found.update(filter(None, filled))
                columns.update(cells)
            return found, columns
        truths = max(truths, found, key=Counter.total)
    return truths, columns


def _is_truth(column: str) -> bool:
    return simplified(column.rpartition(".")[2]) == "truth"


def _is_read(out: Path, source: Path) -> bool:
    if not (out.exists() and source.exists()):  # a log may be yet to come
        return out.resolve() == source.resolve()
    if (source / "program.json").exists():
        source /= "program.json"
    return out.samefile(source) or source.resolve() in out.resolve().parents


def report(
    decided: Iterable[tuple["Request", dict[str, Any]]],
    columns: Sequence[str],
    ticker: Ticker,
    *,
    as_json: bool,
    out: Path | None,
    has_memory: bool = False,
    further: Sequence[str] = (),
) -> None:
    """`columns` are the input's. `further` names more fields of the decisions, which become the last columns."""
    from demur.programs.decision import FIELDS, WHERE_KNOWN

    last = [*WHERE_KNOWN * has_memory]
    last += [name for name in further if name not in (*FIELDS, *last)]
    carried = _carried_names(columns, ["id", *FIELDS, *last])
    tally = Counter[str]()
    with writing(out, ["id", *FIELDS, *carried.values(), *last]) if out else nullcontext() as write:
        for request, decision in decided:
            if request.read_from and not tally:
                say(f"Reading the questions from {request.read_from}.")
            row = {"id": request.id, **decision, **{carried[name]: cell for name, cell in request.columns.items()}}
            if write:
                write(row)
            with ticker.paused(printing=as_json or not out):
                if as_json:
                    show.as_json(row)
                elif not out:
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


def _in_words(answer: object) -> str:
    if isinstance(answer, list):
        return ", ".join(map(str, answer)) or "none"
    return "not present" if answer is None else str(answer)


def _for_a_person(request: "Request", decision: dict[str, Any]) -> None:
    from demur.programs.inputs import text_of

    indent = "" if request.id is None else "  "
    if request.id is not None:
        show.line(f"{request.id}: {show.shortened(text_of(request.question))}")
    if "fields" in decision:
        for name, field in decision["fields"].items():
            sure = field["error"] or f"{field['confidence']:.0%}"
            said = "failed" if field["error"] else _in_words(field["best_guess"])
            show.line(f"{indent}{name}: {said} ({sure}){', to review' * (field['action'] != 'answer')}", "bold")
    elif decision["action"] == "answer":
        show.line(f"{indent}Answer: {_in_words(decision['answer'])}", "bold")
    else:
        guess = "" if decision["best_guess"] is None else f" Best guess: {_in_words(decision['best_guess'])}"
        show.line(f"{indent}Refused.{guess}", "bold")
        if rivals := [f"{rival['answer']} ({rival['probability']:.0%})" for rival in decision["runners_up"]]:
            show.line(f"{indent}Runners-up: {', '.join(rivals)}")
    show.line(f"{indent}{decision['reason']} {decision['error'] or ''}".rstrip())
    for call in decision.get("calls", ()):
        show.line(
            f"{indent}Call to {call['name']} ({call['status']}): {json.dumps(call['arguments'], ensure_ascii=False)}"
        )
    if decision.get("model"):
        show.line(f"{indent}Settled by: {decision['model']}", "dim")
    for row in decision.get("nearest", ())[:1]:
        show.line(
            f"{indent}Nearest labelled row: {row['id']} ({row['label']}): {show.shortened(row['text'], 80)}", "dim"
        )
