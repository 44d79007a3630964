"""The columns that a compile was not told to read. It may point to them, and never takes them unasked."""

import re
from collections.abc import Mapping, Sequence

from demur.cells import as_text, simplified
from demur.data.columns import Columns
from demur.data.rows import Row

LONGEST = 300  # characters kept of a cell
_GROUP = re.compile(
    r"(?:thread|conversation|chat|session|parent|ticket|case|customer|requester|sender)(?:id|no|number|key)?"
)
_TIME = re.compile(r"(?:.*(?:created|opened|received|submitted|sent)(?:at|on|date|time)?|date|time|datetime|timestamp)")

Cells = Mapping[str, Mapping[str, str]]  # by column, and then by question


def unused_columns(rows: Sequence[Row]) -> Cells:
    unused: dict[str, dict[str, str]] = {}
    for row in rows:
        its = row.columns
        read = {*its.questions, *its.choices, its.answer, its.risk, its.context, its.group, its.time}
        for name, cell in (row.cells or {}).items():
            if name not in read and (text := as_text(cell)):
                unused.setdefault(name, {})[row.question] = text[:LONGEST]
    return unused


def is_time(name: str, cells: Mapping[str, str]) -> bool:
    return bool(_TIME.fullmatch(simplified(name))) and all(re.search(r"\d", cell) for cell in cells.values())


def split_hints(unused: Cells, columns: Columns) -> list[str]:
    hints = []
    groups = [
        name
        for name in unused
        if _GROUP.fullmatch(simplified(name)) and len(set(unused[name].values())) < len(unused[name])
    ]
    if groups and not columns.group:
        hints.append(
            f"Some rows share a {groups[0]!r}. If new questions will be from other ones, these figures may flatter: "
            f"add --group-column {groups[0]!r}."
        )
    times = [name for name, cells in unused.items() if is_time(name, cells)]
    if times and not columns.time:
        hints.append(
            "The test rows were drawn at random. If your traffic changes over time, these figures flatter: "
            f"add --time-column {times[0]!r} to test on the newest."
        )
    return hints
