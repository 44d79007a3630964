"""Rows of problems with a model's reply, graded as they are read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from demur.data.answers import label_key
from demur.data.columns import NamedColumns, simplified
from demur.data.rows import as_list
from demur.data.tables import as_text, read_file
from demur.errors import InputError
from demur.proofs import Grade, check

GROUPS = ("model", "ontology", "hops", "variant")
_WANTED = (("", ("context",)), ("", ("query", "question")), ("", ("reply", "response", "completion")))
_LABELS = {"": None} | dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


class Graded(NamedTuple):
    """`row` holds the problem, the reply, an `id`, the `GROUPS`, and the `error` of a call that failed."""

    row: dict[str, Any]
    grade: Grade

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Graded":
        return cls(row, check(row["context"], row["query"], row["reply"], row["gold_proof"], row["gold_label"]))


def read_graded(path: Path, encoding: str = "utf-8-sig", sheet: str | None = None) -> Iterator[Graded]:
    layout, number = NamedColumns(wanted=_WANTED, encoding=encoding, sheet=sheet), 0
    for number, (place, cells) in enumerate(read_file(path, layout), 1):
        context, query, reply = (_passage(cells[name]) for name in layout.find(tuple(cells), place))
        named = {simplified(name): cell for name, cell in cells.items()}
        try:
            if not context:
                raise InputError("The context is empty.")
            if (label := label_key(as_text(named.get("goldlabel")))) not in _LABELS:
                raise InputError(f"gold_label must be true or false, not {label!r}.")
            row = {name: as_text(named.get(name)) for name in (*GROUPS, "error")}
            row |= {"id": as_text(named.get("id")) or str(number), "context": context, "query": query, "reply": reply}
            steps = named.get("explanation")  # Logic-LM's name for it; as one text, it is somebody's note
            gold = {"gold_proof": _passage(named.get("goldproof") or (steps if _is_list(steps) else None))}
            yield Graded.of(row | gold | {"gold_label": _LABELS[label]})
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    if not number:
        raise InputError(f"{path} holds no rows.")


def _passage(cell: object) -> str:
    """Text, or a list of sentences."""
    return "\n".join(map(as_text, as_list(cell))) if _is_list(cell) else as_text(cell)


def _is_list(cell: object) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and cell.startswith("["))
