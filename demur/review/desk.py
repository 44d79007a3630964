"""Hand each row to one person, keep their labels, and learn from them without making anyone wait."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from demur.cells import as_text
from demur.data.tags import labels_in
from demur.data.truth import as_label, truth_in
from demur.errors import DemurError, InputError
from demur.monitoring.labelled import truth_column
from demur.review.items import Cells, Item, Progress, Source
from demur.review.store import Store

SKIPPED = "skip"
LEASE = 180  # seconds without a sign of life; a hidden tab gives one each minute
CHANGES_A_ROUND, QUIET = 10, 3  # it learns after so many labels, or so many seconds after the last
LONGEST_LABEL = 200


class Desk:
    def __init__(self, source: Source, out: Path) -> None:
        self.source, self.tasks = source, {task.output: task for task in source.tasks}
        self.store = Store(out, list(map(truth_column, source.tasks)), source.key_of)
        self.round, waiting = source.opening(list(self.store.rows.values()))
        if waiting:
            self.store.change({source.key_of(row): row for row in waiting})
        self._labels = {output: dict(task.vocabulary) for output, task in self.tasks.items()}
        for row in self.store.rows.values():
            self._note_new_labels(row)
        self._held: dict[str, tuple[Item, float]] = {}  # by the tab that has it, with when that was last heard from
        self._history = defaultdict[str, list[tuple[Item, Cells | None]]](list)  # with the file's row as it was
        self._changed, self._unlearnt, self._is_learning, self._is_closed = threading.Condition(), 0, True, False
        threading.Thread(target=self._keep_learning, name="demur review", daemon=True).start()

    def view(self, tab: str) -> dict[str, Any]:
        """The tab's row, which is a new one if it has none, and all else that the page shows."""
        with self._changed:
            now = time.monotonic()
            self._held = {one: held for one, held in self._held.items() if now - held[1] < LEASE or one == tab}
            taken = {item.key for item, _ in self._held.values()}
            free = (one for one in self.round.queue if one.key not in taken and not self.store.is_done(one.key))
            item = self._held[tab][0] if tab in self._held else next(free, None)
            if item:
                self._held[tab] = item, now
            return {
                "item": item and _for_the_page(item),
                "is_learning": self._is_learning or bool(self._unlearnt),
                "done": sum(map(self.store.is_done, self.store.rows)),
                "can_undo": bool(self._history.get(tab)),
                "progress": asdict(self.round.progress),
                "tasks": {output: self._described(output) for output in self.tasks},
            }

    def label(self, tab: str, key: str, answers: Mapping[str, str] | None) -> None:
        """With no answers, the row is skipped."""
        with self._changed:
            if tab not in self._held or self._held[tab][0].key != key:
                raise InputError("That row has gone to someone else, since this tab was away. Here is another.")
            item = self._held[tab][0]
            given = {ask.output: SKIPPED for ask in item.asks} if answers is None else self._checked(item, answers)
            before = self.store.rows.get(key)
            row = {**(before or item.row), **{truth_column(self.tasks[output]): one for output, one in given.items()}}
            row["new_label"] = "yes" * any(
                self._unknown(output, one, self.tasks[output].vocabulary) for output, one in given.items()
            )
            self.store.change({key: row})
            self._note_new_labels(row)
            self._history[tab].append((item, before))
            del self._held[tab]
            self._wake()

    def undo(self, tab: str) -> None:
        with self._changed:
            if not self._history.get(tab):
                raise InputError("This tab has nothing to undo.")
            item, before = self._history[tab][-1]
            self.store.change({item.key: before})
            self._history[tab].pop()
            self._labels = {output: dict(task.vocabulary) for output, task in self.tasks.items()}
            for row in (row for row in self.store.rows.values() if row.get("new_label")):
                self._note_new_labels(row)
            self._held[tab] = item, time.monotonic()
            self._wake()

    def leave(self, tab: str) -> None:
        with self._changed:
            self._held.pop(tab, None)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
            self.store.close()

    def _checked(self, item: Item, answers: Mapping[str, str]) -> dict[str, str]:
        given = {ask.output: as_text(answers.get(ask.output)) for ask in item.asks}
        for output, answer in given.items():
            known = self._labels[output]
            if not truth_in(answer, [*known, *item.asks[0].choices]):
                raise InputError(f"{answer!r} would be read as no label. Skip the row, if you cannot tell.")
            if any(len(one) > LONGEST_LABEL for one in self._unknown(output, answer, known)):
                raise InputError(f"A new label has at most {LONGEST_LABEL} characters.")
        return given

    def _unknown(self, output: str, answer: str, known: Mapping[str, str]) -> list[str]:
        task = self.tasks[output]
        names = map(as_text, labels_in(answer, (task.separator or "|") * bool(task.tags))) if known else ()
        return [name for name in names if truth_in(name) and not as_label(name, list(known))]

    def _note_new_labels(self, row: Cells) -> None:
        for output, task in self.tasks.items() if row.get("new_label") else ():
            known = self._labels[output]
            known.update(dict.fromkeys(self._unknown(output, as_text(row.get(truth_column(task))), known), ""))

    def _described(self, output: str) -> dict[str, Any]:
        task = self.tasks[output]
        return {"labels": list(self._labels[output].items()), "separator": (task.separator or "|") * bool(task.tags)}

    def _wake(self) -> None:
        self._unlearnt += 1
        self._changed.notify()

    def _keep_learning(self) -> None:
        while True:
            with self._changed:
                rows, taken = list(self.store.rows.values()), {item.key for item, _ in self._held.values()}
                self._unlearnt, self._is_learning = 0, True
            try:
                learnt = self.source.learn(rows, taken)
            except Exception as error:  # labelling can go on, and the page must say why the figures do not
                cause = str(error) if isinstance(error, DemurError) else repr(error)
                learnt = replace(self.round, progress=Progress(f"It cannot learn from the labels. {cause}"))
            with self._changed:
                self.round, self._is_learning = learnt, False
                self._changed.wait_for(lambda: self._unlearnt or self._is_closed)
                while self._unlearnt < CHANGES_A_ROUND and not self._is_closed and self._changed.wait(QUIET):
                    pass
                if self._is_closed:
                    return


def _for_the_page(item: Item) -> dict[str, Any]:
    """Of its row, only what a person should see. The rest would give away the guess."""
    columns = [(name, text) for name in item.shown if (text := as_text(item.row.get(name)))]
    return {"key": item.key, "columns": columns, "why": item.why, "asks": list(map(asdict, item.asks))}
