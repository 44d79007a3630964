"""Review a program's log: the rows that it refused, and a random sample of them all."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from demur.cells import as_text
from demur.data.columns import choices_among
from demur.data.fairness import picking_in
from demur.data.rows import as_list
from demur.errors import InputError
from demur.eval.reports.tables import UNDEFINED
from demur.monitoring.examine import examine, report_of
from demur.monitoring.label import rows_at, sample, shown_columns, unlabelled
from demur.monitoring.labelled import truth_column
from demur.monitoring.logs import LogFile, named_cells, nested
from demur.monitoring.page import summary
from demur.programs.decision import Guess
from demur.programs.once import sharing
from demur.programs.skills.recall import Recall
from demur.question import Task
from demur.review.items import Ask, Cells, Item, Progress, Round

AUDIT, FEWEST_NEW = 100, 30  # rows in a sample, and the decisions since the last that call for another
MOST_REFUSALS, AHEAD = 5000, 60  # the latest that are served; and the rows that a memory reads in one round
MARKS = ("right", "wrong")
WHY = {True: "Drawn at random, to audit the program", False: "The program left this to a person"}


class Decisions:
    action = "Refit the program"

    def __init__(self, sources: Sequence[LogFile], memories: Sequence[Recall], out: Path, flags: list[str]) -> None:
        self.sources, self.out, self.flags = sources, out, flags
        self.name, self.tasks = str(sources[0].path), [source.shipped.task for source in sources]
        self.memories = {memory.task.output: memory for memory in memories}
        self._rows: list[Cells] = []

    def key_of(self, row: Cells) -> str:
        return f"{as_text(row.get('log_row'))} {as_text(row.get('id'))}"

    def opening(self, rows: Sequence[Cells]) -> tuple[Round, Sequence[Cells]]:
        """The whole sample goes into the file at once, so that `check` can tell which of it is still blank."""
        source, traffics = self.sources[0], unlabelled(self.sources, [self.out] * bool(rows), None)
        if not len(traffics[0]) and not rows:
            raise InputError(f"{self.name} holds no decisions of this program.")
        numbers = traffics[0].number.astype(int)
        in_log = set(map(self.key_of, rows_at(source, [int(as_text(row.get("log_row")) or 0) for row in rows])))
        audit = [row for row in rows if picking_in(row) and self.key_of(row) in in_log]
        ends = [picking.last for picking in map(picking_in, audit) if picking]
        is_new, drawn = numbers > max(ends, default=0), list[Cells]()
        if is_new.sum() >= (FEWEST_NEW if ends else 1):
            _, drawn = sample(source, [traffic[is_new] for traffic in traffics], AUDIT, len(rows))
        refused = numbers[~np.all([traffic.answered for traffic in traffics], axis=0)][::-1][:MOST_REFUSALS]
        sampled = set(map(self.key_of, (*audit, *drawn)))
        refusals = [row for row in rows_at(source, refused.tolist()) if self.key_of(row) not in sampled]
        self._rows = [row for row in chain(*zip_longest([*audit, *drawn], refusals)) if row]
        self._shown = shown_columns(self._rows, self.tasks[0])
        if self._rows and len(self._shown) < 2:
            raise InputError(
                f"{self.name} keeps no text to read. Use `demur label`, and look the rows up by their ids."
            )
        self._rows = [self._laid_out(row) for row in self._rows]
        return Round(self._queue(rows, with_memory=False)), list(map(self._laid_out, drawn))

    def learn(self, rows: Sequence[Cells], taken: Collection[str]) -> Round:
        labelled = [self.out] * any(self._is_done(row) for row in rows)
        report = report_of([examine(source, labelled) for source in self.sources])
        figures = [
            (f"{row[1]}", f"mean payoff, {str(row[0]).lower()}", "" if row[2] == UNDEFINED else f"{row[2]}")
            for row in summary(report).rows
        ]
        progress = Progress(f"{report['status']}: {report['verdict']}", figures, report["notes"])
        return Round(self._queue(rows, with_memory=True), progress)

    def command(self) -> list[str]:
        task, is_policy = self.tasks[0], self.sources[0].shipped.policy
        return [] if is_policy or task.output or task.tags else ["compile", *self.flags]

    def _laid_out(self, row: Cells) -> Cells:
        first = dict.fromkeys([*self._shown, *map(truth_column, self.tasks)], "")
        return {**first, **row, "chance": row.get("chance", ""), "drawn": row.get("drawn", "")}

    def _is_done(self, row: Cells) -> bool:
        return any(as_text(row.get(truth_column(task))) for task in self.tasks)

    def _queue(self, rows: Sequence[Cells], *, with_memory: bool) -> list[Item]:
        done = {self.key_of(row) for row in rows if self._is_done(row)}
        left = [row for row in self._rows if self.key_of(row) not in done][:AHEAD]
        texts = [self._text(row) for row in left]
        with sharing():
            guesses = {
                name: one.guess_each(list(filter(None, texts))) for name, one in self.memories.items() if with_memory
            }
        recalled = ({name: its[text] for name, its in guesses.items() if text in its} for text in texts)
        return list(map(self._item, left, recalled))

    def _text(self, row: Cells) -> str:
        with suppress(InputError):
            return as_text(self.tasks[0].question_in(row))
        return ""

    def _item(self, row: Cells, recalled: dict[str, Guess]) -> Item:
        is_audit, asks = bool(picking_in(row)), []
        for task in self.tasks:
            cells = named_cells(row, task)
            if is_audit or as_text(cells.get("action")).casefold() != "answer" or self.sources[0].shipped.policy:
                guess = recalled.get(task.output) or _logged_guess(cells)
                asks.append(Ask.of(task, guess, is_blind=is_audit, choices=self._choices(cells, task)))
        return Item(self.key_of(row), row, [name for name in self._shown if name != "choices"], WHY[is_audit], asks)

    def _choices(self, cells: Cells, task: Task) -> Sequence[str]:
        if self.sources[0].shipped.policy and not task.labels:
            return MARKS
        listed = [] if task.vocabulary or task.free_text else [cells[name] for name in choices_among(tuple(cells))]
        return [text for choice in (as_list(listed[0]) if len(listed) == 1 else listed) if (text := as_text(choice))]


def _logged_guess(cells: Cells) -> Guess | None:
    guess, shares = cells.get("best_guess"), nested(cells.get("probabilities"))
    text = json.dumps(guess) if isinstance(guess, list | dict) else as_text(guess)
    return Guess(text, "", shares if isinstance(shares, dict) else {}) if text else None
