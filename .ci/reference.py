"""Write the command reference and the Python API reference from the code. With --check, only compare them."""

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from textwrap import dedent
from typing import Any

import typer

import demur
from demur import conflicts, options, reports
from demur.cli.app import app
from demur.optimize.compile import Compiled
from demur.programs.program import Program

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "`python .ci/reference.py` writes this page from the code."
OPTIONS = {
    "compile": options.CompileOptions,
    "compare": options.CompareOptions,
    "gamble": options.GambleOptions,
    "run_proofs": options.ProofOptions,
}


def table(heads: list[str], rows: list[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def commands(command: Any, path: str = "demur") -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, sub in command.commands.items():
            yield from commands(sub, f"{path} {name}")
        return
    rows = []
    for one in command.params:
        spelling = " / ".join((*one.opts, *one.secondary_opts)) if one.opts[0][0] == "-" else one.name.upper()
        rows.append(
            [f"`{spelling}`", one.help or "", "" if str(one.default) in ("None", "False", "") else f"`{one.default}`"]
        )
    yield from (f"## {path}", command.help, table(["Argument", "Means", "Default"], rows))


def kind(annotation: Any) -> str:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\b(?:\w+\.)+(?=\w)", "", text)


def call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    shown = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return f"`{name}{signature.replace(parameters=shown, return_annotation=signature.empty)}`"


def field_table(thing: Any) -> str:
    rows = [
        [f"`{one.name}`", f"`{kind(one.type)}`", getattr(one.metadata.get("flag"), "help", "")]
        for one in sorted(fields(thing), key=lambda one: one.name not in inspect.get_annotations(thing))
    ]
    described = any(row[2] for row in rows)
    return table(["Name", "Type", "Means"][: 2 + described], [row[: 2 + described] for row in rows])


def markdown(docstring: str) -> str:
    """The arguments become a list, and the example a block of code."""
    text, _, example = docstring.partition("\n\nExample:\n")
    text, _, arguments = text.partition("\n\nArgs:\n")
    listed = re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", arguments.replace("\n        ", " "))
    return "\n\n".join(filter(None, [text, example and f"```pycon\n{dedent(example)}\n```", listed]))


def api() -> Iterator[str]:
    public = {name: getattr(demur, name) for name in demur.__all__} | {"Program": Program, "Compiled": Compiled}
    for name, thing in sorted(public.items(), key=lambda named: (inspect.isclass(named[1]), named[0])):
        yield from (f"## {'demur.' * (name in demur.__all__)}{name}", markdown(inspect.getdoc(thing) or ""))
        if name in OPTIONS or is_dataclass(thing):
            yield field_table(OPTIONS.get(name, thing))
        elif not inspect.isclass(thing):
            yield call(name, thing)
        elif annotations := inspect.get_annotations(thing):
            yield table(["Name", "Type"], [[f"`{one}`", f"`{kind(its)}`"] for one, its in annotations.items()])
        members = vars(thing).items() if inspect.isclass(thing) else ()
        lines = [
            f"- {call(one, getattr(thing, one)) if callable(getattr(thing, one)) else f'`{one}`'}"
            + (f": {' '.join(doc.split())}" if (doc := getattr(thing, one).__doc__) else "")
            for one, member in members
            if one[0] != "_" and (inspect.isfunction(member) or isinstance(member, classmethod | property))
        ]
        yield from ["\n".join(lines)] * bool(lines)
    yield from ("## Reports", f"{inspect.getdoc(reports)} The types are in [`demur.reports`](../demur/reports.py).")


if __name__ == "__main__":
    pages = {
        "commands.md": [
            "# Command reference",
            "    demur compile --help",
            NOTICE,
            *commands(typer.main.get_command(app)),
            "## What does not go together",
            "Each of these stops with this message, before any call.",
            "\n".join(f"- {message}" for message in (*conflicts.IN_COMPILE, *conflicts.ELSEWHERE)),
        ],
        "api.md": [
            "# Python API reference",
            '    demur.compile("tickets.csv", risk="0,-10,-3").program',
            NOTICE,
            *api(),
        ],
    }
    for name, parts in pages.items():
        text = "\n\n".join(filter(None, parts)) + "\n"
        if "--check" not in sys.argv:
            (DOCS / name).write_text(text, encoding="utf-8")
        elif (DOCS / name).read_text(encoding="utf-8") != text:
            sys.exit(f"docs/{name} is out of date. Run: uv run python .ci/reference.py")
