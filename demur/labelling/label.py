"""Write the rows that are most worth a person's time: of a raw file, or of a program's log."""

from collections.abc import Sequence
from pathlib import Path

from demur.data.columns import Layout
from demur.data.joining import File, as_paths, read_given
from demur.data.labels import Labels
from demur.errors import InputError
from demur.labelling.guesses import add_guesses
from demur.labelling.picker import picker_for
from demur.labelling.raw import read_raw
from demur.models.connect import ModelLike
from demur.models.embedder import EmbedderLike
from demur.monitoring.label import Picked
from demur.monitoring.label import label as from_a_log
from demur.monitoring.sheet import check_out, write_sheet
from demur.risk import RiskLike


def label(
    log: File,
    program: File | None = None,
    count: int = 100,
    out: File = "to_label.csv",
    seed: int = 0,
    *,
    labelled: File | Sequence[File] = (),
    last: int | None = None,
    risk: RiskLike | None = None,
    layout: Layout | None = None,
    labels: Labels = None,
    embedder: EmbedderLike = None,
    model: ModelLike = None,
    api_base: str | None = None,
) -> Picked:
    """Write some rows for a person to label.

    Args:
        log: A program's decisions; or, with no program, a file of raw rows.
        program: The program.json or policy.json that made the decisions.
        count: How many rows to pick.
        out: A .csv or .xlsx file.
        seed: Fixes the draw.
        labelled: Earlier such files. Their rows are not picked again, and for raw rows they steer the picks.
        last: Pick among only this many of the newest decisions.
        risk: The payoffs for decisions that record none.
        layout: How to read those files.
        labels: For raw rows: the labels, with any descriptions.
        embedder: For raw rows: as in `compile`.
        model: For raw rows: a model whose guesses at a few hundred steer the picks. They are never taken for labels.
        api_base: Its address, and a hosted embedder's.

    Example:
        >>> demur.label("tickets.csv", labels="teams.csv", count=100, out="first.xlsx")
        >>> demur.label("decisions.jsonl", "compiled", count=100, out="audit.xlsx")
    """
    if program and (labels or embedder or model):
        raise InputError("--labels, --embedder and --model are for a raw file. A log's --program has its own.")
    if program:
        return from_a_log(log, program, count, out, seed, labelled=labelled, last=last, risk=risk, layout=layout)
    if count < 1 or seed < 0 or last is not None:
        raise InputError("--count is from 1, --seed is from 0, and --last is for a log, with its --program.")
    raw, path, earlier = read_raw(log, labels, layout), Path(out), as_paths(labelled)
    plain = Layout(encoding=layout.encoding) if layout else Layout()
    check_out(path, [*as_paths(log if isinstance(log, str | Path) else None), *earlier], plain, [raw.task])
    done = raw.labelled(read_given(earlier, layout or Layout()).values())
    picker, address = picker_for(raw, embedder, api_base, seed, has_model=bool(model))
    if model or address:
        add_guesses(picker, model, address)
    if not (picks := picker.batch(count, done, picker.memory(done))):
        raise InputError(f"Every row of {raw.name} has a label. Compile it.")
    write_sheet(path, [pick.as_row() for pick in picks], ["id", *picks[0].row.cells], [raw.task_with(done)])
    return Picked(path, len(picks), 0, len(raw.rows) - len(done), "the right label")
