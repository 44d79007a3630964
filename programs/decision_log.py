"""Append each decision to a file of JSON Lines, which `demur check` and `demur label` read."""

import json
import os
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import lock_descriptor

from demur.errors import InputError
from demur.payoffs import LabelRisk
from demur.programs.decision import Belief, Decision, Guess
from demur.programs.inputs import Asked, Inputs, as_plain
from demur.question import Task
from demur.risk import Risk

OPENING = b'{"id": "d'  # of every row. JSON escapes quotes, so no text can pass for it.
_START = re.compile(rb'\{"id": "d[0-9a-f]{20}", "time"')
OWN_NAMES = {"id", "time", "action", "best_guess", "confidence", "raw_confidence", "similarity", "risk", "expected"}
OWN_NAMES |= {"payoffs", "request_id", "fields", "error", "model", "program"}
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_LOCK_ENDING = ".lock" * (os.name == "nt")  # there, a lock on the log itself would keep its readers out

_appending = threading.Lock()  # so that threads need not poll for the file's lock


class LogWarning(UserWarning):
    """Decisions are being made, and not logged."""


class DecisionLog:
    """A row is one write to the end of the file, so nothing waits in a buffer.

    The file is opened for each row, so it can be moved away at any time.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        program: str,
        *,
        labels: bool,
        text: bool = True,
        table: bool = False,
        task: Task | None = None,
    ) -> None:
        """`program` is its checksum, `labels` says whether it has fixed ones, and `task` gives any fields or tags.

        With `table`, the payoffs by label are not the saved program's, so each row carries them.
        """
        self.path, self.program = os.fspath(Path(path).absolute()), program
        self.labels, self.text, self.table, self.task = labels, text, table, task or Task()
        self._is_failing = False
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with Path(path).open("rb") as file:
                start = file.read(100)
        except (IsADirectoryError, FileExistsError):
            raise InputError(f"Cannot log to {path}: name a file, in a folder.") from None
        except OSError:  # no file yet, or a disk in trouble, which is no reason not to decide
            start = b""
        if not starts_a_log(start):
            raise InputError(f"{path} holds something other than a decision log. Name a new file for the log.")

    def add(self, decision: Decision, question: Asked, choices: Sequence[str] | None, risk: Risk) -> None:
        """Give the decision its id, and append it."""
        decision.id = f"d{os.urandom(10).hex()}"  # the letter keeps a spreadsheet from taking it for a number
        line = f"{json.dumps(self._row(decision, question, choices, risk))}\n".encode()
        if self._is_failing:  # the last row may have been cut short
            line = b"\n" + line
        try:
            with _in_turn(self.path), _opened(self.path) as file:
                if os.write(file, line) < len(line):
                    raise OSError(0, "No space left on device")
        except OSError as error:
            was_failing, self._is_failing = self._is_failing, True
            if not was_failing:
                message = f"Cannot write to the log {self.path}: {error.strerror}. Decisions go on, unlogged."
                warnings.warn(message, LogWarning, stacklevel=2)
        else:
            self._is_failing = False

    def _row(self, decision: Decision, question: Asked, choices: Sequence[str] | None, risk: Risk) -> dict[str, Any]:
        row: dict[str, Any] = {"id": decision["id"], "time": datetime.now(UTC).isoformat(timespec="milliseconds")}
        if "request_id" in decision:
            row["request_id"] = decision["request_id"]
        if self.text:
            row |= _inputs_of(question) if isinstance(question, Inputs) else {"question": question}
        if self.text and choices is not None and len(choices) and not self.labels:
            row["choices"] = [str(choice).strip() for choice in choices]
        row |= self._outcome(decision, self.task)
        if self.text and decision.get("calls"):
            row["tool_calls"] = as_plain(decision["calls"])
        row["risk"] = decision.get("risk") or str(risk)
        if isinstance(risk, LabelRisk) and not decision["error"]:
            row["expected"] = expected_by_table(risk, decision)
        if isinstance(risk, LabelRisk) and self.table:
            row["payoffs"] = risk.table
        return row | {"model": decision.get("model"), "program": self.program}

    def _outcome(self, decision: Decision, task: Task) -> dict[str, Any]:
        row: dict[str, Any] = {"action": decision["action"]}
        if (self.text or self.labels or task.vocabulary) and not task.fields:  # any other answer is text too
            row["best_guess"] = decision["best_guess"]
        row["confidence"], row["raw_confidence"] = decision["confidence"], decision.get("raw_confidence")
        if nearest := decision.get("nearest"):
            row["similarity"] = nearest[0]["similarity"]
        if decision["error"]:  # a cause may quote the question or the reply
            row["error"] = decision["error"] if self.text else "failed"
        if task.fields:
            row["fields"] = {name: self._outcome(decision.fields[name], its) for name, its in task.fields.items()}
        return row


@contextmanager
def _opened(path: str) -> Iterator[int]:
    file = os.open(path, _APPEND, 0o600)
    try:
        yield file
    finally:
        os.close(file)


@contextmanager
def _in_turn(path: str) -> Iterator[None]:
    """Windows appends by seeking and then writing, so two writers can land on one place. Closing frees the lock."""
    with _appending, _opened(path + _LOCK_ENDING) as lock:
        with suppress(OSError):  # a file system that has no locks still takes the row
            lock_descriptor(lock, poll_interval=0.001)
        yield


def _inputs_of(question: Inputs) -> dict[str, Any]:
    """Each under its own name, so that a labelled file can refit the module."""
    return {f"input_{name}" if name in OWN_NAMES else name: as_plain(value) for name, value in question.values.items()}


def starts_a_log(start: bytes) -> bool:
    """Whether a file that begins with these 100 bytes is a log. Its first row may have been cut short."""
    return bool(_START.search(start)) or (OPENING.startswith(start.strip()[: len(OPENING)]) and len(start) < 40)


def expected_by_table(risk: LabelRisk, decision: Mapping[str, Any]) -> float:
    """What the action that was taken earns on average, by the decision's own probabilities."""
    guess = decision["best_guess"]
    rivals = {rival["answer"]: rival["probability"] for rival in decision.get("runners_up") or ()}
    chances = decision.get("probabilities") or Belief(decision["confidence"], rivals).of_each(Guess(guess), risk.labels)
    payoffs = risk.matrix[:, risk.places[guess] if decision["action"] == "answer" else -1]
    return float(payoffs @ [chances[label] for label in risk.labels])
