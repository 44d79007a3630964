"""Write the command reference and the Python API reference from the code. With --check, only compare them."""

import inspect
import re
import sys
from collections import Counter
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
    "compile": ("compile", options.CompileOptions),
    "compare": ("compare", options.CompareOptions),
    "gamble": ("gamble", options.GambleOptions),
    "run_proofs": ("proofs run", options.ProofOptions),
}
# DSPy's protocol for modules, and what only demur itself calls.
UNLISTED = {
    "respond",
    "arguments",
    "read_ahead",
    "dump_state",
    "load_state",
    "reset",
    "get_lm",
    "has_stages",
    "columns",
}
LISTED = {
    "Risk": {"parse", "threshold"},
    "Decision": {"carry_out", "as_dict"},
    "Question": (),
    "Task": (),
    "Layout": (),
}


def leaves(command: Any, path: str = "demur") -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield path, command
    for name, sub in getattr(command, "commands", {}).items():
        yield from leaves(sub, f"{path} {name}")


def spelling(flag: Any) -> str:
    return "/".join((*flag.opts, *flag.secondary_opts)) if flag.opts[0][0] == "-" else flag.name.upper()


def entry(flag: Any) -> str:
    default = "" if str(flag.default) in ("None", "False", "True", "", "0") else f" Default: `{flag.default}`."
    return f"- `{spelling(flag)}`: {flag.help or ''}{default}"


def commands(app: Any) -> Iterator[str]:
    """A flag that means the same in several commands is described once."""
    flags = {path: [one for one in its.params if not one.hidden] for path, its in leaves(app)}
    uses = Counter(entry(one) for its in flags.values() for one in its)
    for path, command in leaves(app):
        own = [entry(one) for one in flags[path] if uses[entry(one)] == 1]
        shared = " ".join(spelling(one).split("/")[0] for one in flags[path] if uses[entry(one)] > 1)
        yield from (f"## {path}", command.help, "\n".join(own), shared and f"[Shared](#shared-flags): `{shared}`")
    yield from ("## Shared flags", "\n".join(sorted(line for line, count in uses.items() if count > 1)))


def call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    shown = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return f"`{name}{signature.replace(parameters=shown, return_annotation=signature.empty)}`"


def names_of(thing: Any) -> str:
    names = [one.name for one in fields(thing)] if is_dataclass(thing) else list(inspect.get_annotations(thing))
    return f"Fields: `{', '.join(names)}`." * bool(names)


def arguments_of(name: str) -> str:
    """Those that are not simply their flags."""
    command, options = OPTIONS[name]
    flags = {one.name: one.metadata.get("flag") for one in fields(options)}
    renamed = [f"`{key}` is `{one.name}`" for key, one in flags.items() if one and one.name not in (None, as_flag(key))]
    link = f"[`demur {command}`](commands.md#demur-{command.replace(' ', '-')})"
    return f"Its arguments are the flags of {link}." + f" Among them, {', '.join(renamed)}." * bool(renamed)


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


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
        if name in OPTIONS:
            yield arguments_of(name)
        else:
            yield names_of(thing) if inspect.isclass(thing) else call(name, thing)
        members = vars(thing).items() if inspect.isclass(thing) else ()
        lines = [
            f"- {call(one, getattr(thing, one)) if callable(getattr(thing, one)) else f'`{one}`'}"
            + (f": {' '.join(doc.split())}" if (doc := getattr(thing, one).__doc__) else "")
            for one, member in members
            if one[0] != "_" and one not in UNLISTED and one in LISTED.get(name, [one])
            if (inspect.isfunction(member) or isinstance(member, classmethod | property))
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
