"""Files for people: tables that spreadsheets cannot mistake for formulas, and a page that opens offline."""

import base64
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from demur.errors import InputError
from demur.eval.reports.tables import Table
from demur.files import replacing
from demur.kinds import COMPILE, FOLDERS, check_replaceable
from demur.reports import Prompt

REPORT_FORMAT = 1


class Section(NamedTuple):
    """Its pictures stand after its first table."""

    tables: Sequence[Table]
    pictures: Mapping[str, bytes]


def prepare_folder(out: str | os.PathLike[str], report: str = COMPILE) -> Path:
    """Find out that the results cannot be written, or would replace other work, before paying for them."""
    folder = Path(out)
    for name, kind in FOLDERS[report].items():
        check_replaceable(folder / name, kind)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder --out {folder}: {error.strerror}.") from None
    return folder


def write_together(folder: Path, texts: Mapping[str, str]) -> list[Path]:
    """No file is replaced until all have been written, so a full disk leaves the old set whole."""
    with ExitStack() as stack:
        for name, text in texts.items():
            stack.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8", newline="")
    return [folder / name for name in texts]


def as_json(report: Any) -> str:
    return json.dumps(report, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def page(
    title: str,
    verdict: str,
    notes: Sequence[str],
    sections: Sequence[Section],
    routing: Mapping[str, Any] | None = None,
    prompts: Sequence[Prompt] = (),
) -> str:
    parts = {"sections": sections, "routing": routing, "prompts": prompts}
    return rendered("page.html", title=title, verdict=verdict, notes=notes, **parts)


def rendered(template: str, **values: Any) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    return environment.get_template(template).render(values)
