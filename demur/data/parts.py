"""Share out the parts of a folder or of a dataset on the hub, which are named as splits."""

import warnings
from collections.abc import Callable, Iterable, Iterator

from demur.cells import as_text
from demur.data.columns import Layout, find_columns
from demur.data.tables import Record
from demur.errors import InputError

EVALUATION_SPLITS = ("test", "validation", "val", "dev")  # in order of preference


def share_out(
    names: Iterable[str], read: Callable[[str], Iterator[Record]], labelled_as: Layout | None
) -> tuple[tuple[str, ...], str | None]:
    """The parts to fit on and the one to evaluate on. With `labelled_as`, those that have no labels are left out."""
    usable = list(names)
    hidden = [name for name in usable if labelled_as and not any(_has_label(row, labelled_as) for row in read(name))]
    if hidden and hidden != usable:  # else the rows themselves say what is wrong
        warnings.warn(f"Passed over {' and '.join(hidden)}, whose labels are hidden or missing.", stacklevel=2)
        usable = [name for name in usable if name not in hidden]
    evaluation = next((name for name in EVALUATION_SPLITS if name in usable and len(usable) > 1), None)
    return tuple(name for name in usable if name != evaluation), evaluation


def is_hidden(answer: object) -> bool:
    """Some datasets publish a test split with -1 for every label."""
    return as_text(answer).replace("−", "-") in ("", "-1", "-1.0")


def _has_label(record: Record, layout: Layout) -> bool:
    try:
        column = find_columns(tuple(record.cells), layout).answer
    except InputError:
        return True  # reading the row reports this, with its place
    return column is not None and not is_hidden(record.cells[column])
