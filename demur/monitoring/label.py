"""Pick the rows of a log that are most worth a person's time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur.data.columns import ID_NAMES, Layout, simplified
from demur.data.fairness import Picking
from demur.data.joining import File, as_paths
from demur.errors import InputError
from demur.monitoring import sampling
from demur.monitoring.grading import join, key_of
from demur.monitoring.labelled import read_labelled
from demur.monitoring.logs import LogFile
from demur.monitoring.sheet import Cells, check_out, write_sheet
from demur.monitoring.shipped import open_shipped
from demur.monitoring.traffic import Traffic, read_traffic
from demur.programs.decision import FIELDS, OF_STAGES, WHERE_KNOWN, flat
from demur.programs.decision_log import OWN_NAMES
from demur.question import Task
from demur.risk import RiskLike

ADDED = ("log_row", "truth", "chance", "drawn", "new_label")
MARKED = ("answer", "best_guess", "prediction")


@dataclass(frozen=True)
class Picked:
    """`asks_for` says what belongs in the `truth` column."""

    path: Path
    count: int
    answered: int
    out_of: int
    asks_for: str


def label(
    log: File,
    program: File,
    count: int = 100,
    out: File = "to_label.csv",
    seed: int = 0,
    *,
    labelled: File | Sequence[File] = (),
    last: int | None = None,
    risk: RiskLike | None = None,
    layout: Layout | None = None,
) -> Picked:
    """Write a sample of a log's rows for a person to label.

    Args:
        log: The program's decisions.
        program: Its program.json or policy.json.
        count: How many rows to pick.
        out: A .csv or .xlsx file.
        seed: Fixes the draw.
        labelled: Earlier samples, whose rows are not picked again.
        last: Pick among only this many of the newest decisions.
        risk: The payoffs for rows that record none.
        layout: How to read those files.

    Example:
        >>> demur.label("decisions.jsonl", "compiled", count=100, out="to_label.xlsx")
    """
    layout, path, earlier = layout or Layout(), Path(out), as_paths(labelled)
    if count < 1 or seed < 0 or (last is not None and last < 1):
        raise InputError("--count and --last are from 1, and --seed is from 0.")
    outputs = open_shipped(program)
    tasks = [one.task for one in outputs]
    check_out(path, [Path(log), Path(program), *earlier], layout, tasks)
    sources = [LogFile(Path(log), one, risk, layout) for one in outputs]
    traffics = unlabelled(sources, earlier, last)
    if not len(traffics[0]):
        others = sources[0].of_others
        raise InputError(
            f"{log} holds no decisions to label." + f" {others:,} rows are another program's." * bool(others)
        )
    picked, rows = sample(sources[0], traffics, count, seed)
    write_sheet(path, rows, shown_columns(rows, tasks[0]), tasks)
    has_answers = not outputs[0].policy and any(column.endswith("best_guess") for row in rows for column in row)
    answered = np.all([one.answered[picked] for one in traffics], axis=0)
    return Picked(path, len(rows), int(answered.sum()), len(traffics[0]), _asks_for(tasks, has_answers))


def unlabelled(sources: Sequence[LogFile], labelled: Sequence[Path], last: int | None) -> list[Traffic]:
    """For each output, those of the `last` decisions that have no label yet."""
    traffics, done = [], list[int]()
    for source in sources:
        labels = [
            one for file in labelled for one in read_labelled(file, source.layout, source.shipped.task) if one.truth
        ]
        traffic, found = read_traffic(source.decisions(), source.shipped, set(map(key_of, labels)))
        traffics.append(traffic)
        done += [at for at, _, _ in join(labels, found)]
    left = np.setdiff1d(np.arange(len(traffics[0]))[-(last or 0) :], done)
    return [traffic[left] for traffic in traffics]


def sample(source: LogFile, traffics: Sequence[Traffic], count: int, seed: int) -> tuple[np.ndarray, list[Cells]]:
    """The places that are drawn, and their rows for the file."""
    chance, numbers = (
        np.mean([sampling.chances(one, count) for one in traffics], axis=0),
        traffics[0].number.astype(int),
    )
    picked = sampling.draw(chance, np.random.default_rng(seed))
    drawn, rows = (
        str(Picking(len(picked), int(numbers[0]), int(numbers[-1]))),
        rows_at(source, numbers[picked].tolist()),
    )
    return picked, [
        {**row, "chance": float(f"{one:.6g}"), "drawn": drawn} for row, one in zip(rows, chance[picked], strict=True)
    ]


def rows_at(source: LogFile, numbers: Sequence[int]) -> list[Cells]:
    """Those rows of the log, flat, and with no column that could be taken for one of the file's own."""

    def renamed(column: str) -> str:
        return f"input_{column}" if simplified(column.rpartition(".")[2]) in map(simplified, ADDED) else column

    wanted = set(numbers)
    cells = {number: flat(record.cells) for number, record in enumerate(source.records(), 1) if number in wanted}
    return [
        {"log_row": n} | {renamed(column): cell for column, cell in cells[n].items()} for n in numbers if n in cells
    ]


def shown_columns(rows: Sequence[Cells], task: Task) -> list[str]:
    """The id, and then what a person must read. A policy's guess is among that, since its truth is a mark."""
    columns = dict.fromkeys(column for row in rows for column in row)
    ids = [column for name in ("requestid", *ID_NAMES) for column in columns if simplified(column) == name]
    ours = {*OWN_NAMES, *FIELDS, *WHERE_KNOWN, *OF_STAGES, *ADDED, "log_id", "prediction", "to_review"}
    ours |= {column for column in columns if column.rpartition(".")[2] in ours}
    is_marked = not (task.vocabulary or task.free_text or "choices" in columns)
    read = [
        column for column in columns if column not in ids and (column not in ours or (is_marked and column in MARKED))
    ]
    return [*(ids[:1] or ["log_row"]), *read]


def _asks_for(tasks: Sequence[Task], has_answers: bool) -> str:
    asks_for = "the right label" if all(task.labels for task in tasks) else "the right answer" if has_answers else ""
    asks_for = asks_for or "1 where the answer or best guess was right, and 0 where it was wrong"
    if separators := [task.separator or "|" for task in tasks if task.tags]:
        asks_for += f", with {separators[0]} between labels"
    return asks_for + ", or none" * bool(separators or tasks[0].output)
