"""Pick the rows of a log that are most worth a person's time."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demur.data.columns import Layout, simplified
from demur.data.fairness import Picking
from demur.errors import InputError
from demur.files import replacing
from demur.monitoring import sampling
from demur.monitoring.grading import join, key_of
from demur.monitoring.labelled import read_labelled, truth_column
from demur.monitoring.logs import LogFile, Logged
from demur.monitoring.shipped import open_shipped
from demur.monitoring.traffic import keeping, tabulate
from demur.programs.decision import flat
from demur.question import NOT_PRESENT, Task
from demur.risk import RiskLike
from demur.spreadsheet import as_csv, write_workbook

File = str | os.PathLike[str]
ADDED = ("log_row", "truth", "chance", "drawn")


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
    shipped, tasks = outputs[0], [one.task for one in outputs]
    _check_out(path, [Path(log), Path(program), *earlier], layout, tasks)
    sources, found = [LogFile(Path(log), one, risk, layout) for one in outputs], list[list[tuple[int, Logged]]]()
    done = [[one for file in earlier for one in read_labelled(file, layout, task) if one.truth] for task in tasks]
    traffics = []
    for source, labels in zip(sources, done, strict=True):
        found.append([])
        traffics.append(tabulate(keeping(source.decisions(), set(map(key_of, labels)), found[-1]), source.shipped))
    left = np.arange(len(traffics[0]))[-(last or 0) :]
    unlabelled = np.setdiff1d(left, [at for pair in zip(done, found, strict=True) for at, _, _ in join(*pair)])
    traffics = [traffic[unlabelled] for traffic in traffics]
    if not len(traffic := traffics[0]):
        why = f" Its {source.of_others:,} rows are another program's." if source.of_others and not len(left) else ""
        raise InputError(f"{log} holds no decisions to label.{why}")

    chance = np.mean([sampling.chances(one, count) for one in traffics], axis=0)
    picked = sampling.draw(chance, np.random.default_rng(seed))
    numbers = traffic.number[picked].astype(int).tolist()
    wanted, drawn = set(numbers), str(Picking(len(numbers), int(traffic.number[0]), int(traffic.number[-1])))
    cells = {number: flat(record.cells) for number, record in enumerate(source.records(), 1) if number in wanted}
    columns = list(dict.fromkeys(column for number in sorted(wanted) for column in cells[number]))
    truths = list(map(truth_column, tasks))
    taken = set(map(simplified, (*ADDED, *truths)))
    header = [f"input_{column}" if simplified(column) in taken else column for column in columns]
    rows: list[list[Any]] = [
        [
            number,
            *[""] * len(truths),
            *(_cell(cells[number].get(column)) for column in columns),
            float(f"{one:.6g}"),
            drawn,
        ]
        for number, one in zip(numbers, chance[picked], strict=True)
    ]
    _write(path, [["log_row", *truths, *header, "chance", "drawn"], *rows])
    has_answers = not shipped.policy and any(column.endswith("best_guess") for column in columns)
    asks_for = "the right label" if all(task.labels for task in tasks) else "the right answer" if has_answers else ""
    asks_for = asks_for or "1 where the answer or best guess was right, and 0 where it was wrong"
    if separators := [task.separator or "|" for task in tasks if task.tags]:
        asks_for += f", with {separators[0]} between labels"
    if separators or shipped.task.output:
        asks_for += f", or {NOT_PRESENT}"
    answered = np.all([one.answered[picked] for one in traffics], axis=0)
    return Picked(path, len(picked), int(answered.sum()), len(traffic), asks_for)


def as_paths(files: File | Sequence[File] | None) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else list(dict.fromkeys(map(Path, files or ())))


def _check_out(path: Path, inputs: Sequence[Path], layout: Layout, tasks: Sequence[Task]) -> None:
    if path.is_dir() or path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"--out {path} must name a .csv or .xlsx file.")
    if not path.exists():
        return
    if any(one.exists() and path.samefile(one) for one in inputs):
        raise InputError(f"--out {path} would overwrite an input. Name another file.")
    try:
        is_spare = not any(one.truth for task in tasks for one in read_labelled(path, layout, task))
    except InputError:
        is_spare = False
    if not is_spare:
        raise InputError(f"--out {path} already holds labels or other work, which would be lost. Name another file.")


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


def _write(path: Path, rows: Sequence[Sequence[object]]) -> None:
    try:
        with replacing(path) as scratch:
            if path.suffix.lower() == ".xlsx":
                write_workbook(scratch, rows)
            else:  # without the mark of utf-8-sig, Excel misreads anything but ASCII
                scratch.write_text(as_csv(rows), encoding="utf-8-sig", errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"Cannot write --out {path}: {error.strerror}.") from None
