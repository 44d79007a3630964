"""Read --payoffs and --refuse-label, and check them against the task's labels."""

import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from demur.data.answers import label_key
from demur.data.columns import NamedColumns
from demur.data.sources import read_source
from demur.data.tables import as_text, read_file
from demur.errors import InputError
from demur.payoffs import ANY, Cell, LabelRisk
from demur.question import Task
from demur.risk import Risk

_COLUMNS = tuple(("", (name,)) for name in ("label", "action", "payoff"))


def by_label(
    risk: Risk, task: Task, payoffs: Any = None, refuse_labels: Sequence[str] = (), encoding: str = "utf-8-sig"
) -> Risk:
    """The risk with that table and those labels. Whichever of the two is not given stays as the risk has it."""
    if payoffs is None and not refuse_labels:
        return risk
    if not task.labels:
        raise InputError("--payoffs and --refuse-label need data with a fixed set of labels.")
    names = {label_key(label): label for label in task.labels}
    given = [refuse_labels] if isinstance(refuse_labels, str) else refuse_labels
    refused = tuple(dict.fromkeys(_label(as_text(label), names, "--refuse-label") for label in given))
    if len(refused) == len(names):
        raise InputError("--refuse-label names every label, which leaves nothing to answer.")
    table = getattr(risk, "table", ()) if payoffs is None else tuple(_cells(payoffs, names, encoding))
    refused = refused or getattr(risk, "refuse_labels", ())
    priced = LabelRisk(risk.correct, risk.wrong, risk.refuse, tuple(task.labels), table, refused)
    if payoffs is not None:
        _check_signs(priced)
    return priced


def _cells(payoffs: Any, names: dict[str, str], encoding: str) -> Iterator[Cell]:
    layout, is_file = NamedColumns(wanted=_COLUMNS, encoding=encoding), isinstance(payoffs, str | os.PathLike)
    table: dict[tuple[str, str | None], float] = {}
    for place, cells in read_file(Path(payoffs), layout) if is_file else read_source(payoffs, layout)[0]:
        *named, payoff = (cells[name] for name in layout.find(tuple(cells), place))
        label, action = map(as_text, named)
        refuses = label_key(action) == "refuse"
        if refuses and "refuse" in names:
            raise InputError(f"{place}: The action 'refuse' could mean your label of that name. Rename the label.")
        cell = (
            label if label == ANY else _label(label, names, place),
            None if refuses else action if action == ANY else _label(action, names, place, "refuse"),
        )
        if table.setdefault(cell, amount := _amount(payoff, place)) != amount:
            raise InputError(f"{place}: An earlier row gives {label}, {action} another payoff.")
    if not table:
        raise InputError("--payoffs holds no rows.")
    for truth, given in table:
        if truth == ANY and given not in (ANY, None) and (str(given), given) not in table:
            warnings.warn(
                f"The row *, {given} also prices a right {given}. To exempt that, add {given}, {given}.", stacklevel=2
            )
    return ((*cell, amount) for cell, amount in table.items())


def _label(text: str, names: dict[str, str], place: str, *others: str) -> str:
    if not text:
        raise InputError(f"{place}: A label or action is empty. Write {ANY} to mean any label.")
    if (key := label_key(text)) not in names:
        nearest = get_close_matches(key, [*names, *others], 1, cutoff=0)[0]
        raise InputError(f"{place}: There is no label {text!r}. The nearest is {names.get(nearest, nearest)!r}.")
    return names[key]


def _amount(cell: object, place: str) -> float:
    """As a spreadsheet shows money: -$100, (30), -1,000.00 or -1.000,00 €."""
    text = as_text(cell)
    bare = re.sub(r"[$€£¥₹\s']", "", text).replace("−", "-")
    bare = re.sub(r"^\((\d.*)\)$", r"-\1", bare)
    if isinstance(cell, str) and re.fullmatch(r"\D*[1-9]\d{0,2}[.,]\d{3}", bare):
        raise InputError(f"{place}: The mark in {text} could set off thousands or decimals. Drop it, or add a last 0.")
    if grouped := re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", bare):
        bare = bare.replace(grouped[1], "") if isinstance(cell, str) else bare
    try:
        amount = float(bare.replace(",", "."))
    except ValueError:
        amount = math.nan
    if not math.isfinite(amount):
        raise InputError(f"{place}: The payoff must be a number, such as -40; got {text!r}.")
    return amount


def _check_signs(risk: LabelRisk) -> None:
    """A cost that is typed without its minus sign would make mistakes the goal."""
    answering = risk.matrix[:, :-1]
    for truth, given in np.argwhere(answering > answering.diagonal()[:, None])[:1]:
        label, wrong = risk.labels[truth], risk.labels[given]
        raise InputError(
            f"--payoffs: Giving {wrong!r} where {label!r} is right earns {answering[truth, given]:g}, and the right "
            f"label only {answering[truth, truth]:g}. A cost is a negative number."
        )
