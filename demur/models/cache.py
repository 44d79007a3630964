"""Replies on disk, so that no call is paid for twice: across risks, across commands and after a crash."""

import hashlib
import json
import sqlite3
import threading
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from dspy import lm15
from dspy.lm15 import ContinuationState, Message, Request, Response, TokenLogprob, TopLogprob, Usage

from demur.console import say


class ReplyCache:
    """A SQLite table from request hash to reply. With no path it lasts for this run only."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._is_writable = path, True
        self._spare: dict[str, Response | None] = {}  # the changes that the file would not take
        self._lock = threading.Lock()
        # SQLite takes an empty name to mean a temporary file, which keeps a long run out of memory.
        self._db = sqlite3.connect(path or "", timeout=60, isolation_level=None, check_same_thread=False)
        self._db.execute("PRAGMA synchronous = OFF")  # survives a killed process, and costs no wait for the disk
        self._db.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)")

    def get(self, key: str) -> Response | None:
        if key in self._spare:
            return self._spare[key]
        try:
            with self._lock:
                row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
            return _decoded(json.loads(row[0])) if row else None
        except (
            sqlite3.Error,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
        ):  # a damaged entry is asked for again
            return None

    def put(self, key: str, response: Response) -> None:
        if not self._write("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, json.dumps(_encoded(response))):
            self._spare[key] = response

    def get_vector(self, key: str) -> np.ndarray | None:
        """An embedder's reply."""
        with suppress(sqlite3.Error, ValueError), self._lock:
            row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
            return np.frombuffer(b64decode(row[0], validate=True), "<f4") if row else None
        return None

    def put_vector(self, key: str, vector: np.ndarray) -> None:
        self._write("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, b64encode(vector.astype("<f4").data).decode())

    def remove(self, key: str) -> None:
        if not self._write("DELETE FROM replies WHERE key = ?", key):
            self._spare[key] = None

    def _write(self, statement: str, *values: str) -> bool:
        """A full disk or a damaged file must not end a run that is being paid for."""
        with self._lock:
            try:
                if self._is_writable:
                    self._db.execute(statement, values)
            except sqlite3.Error as error:
                self._is_writable = False
                say(
                    f"Warning: the cache {self._path or 'in the temporary folder'} cannot be written ({error}). "
                    "The run goes on, but a later one would pay again. Free some space, or delete it if it is damaged."
                )
            return self._is_writable


def request_key(request: Request, source: object, sample: object) -> str:
    """`source` says whose weights answer. A request of text alone has the key that it always had."""
    settings = sorted((name, value) for name, value in asdict(request.config).items() if value not in (None, ()))
    system = [_content(part) for part in request.system] if isinstance(request.system, tuple) else request.system
    turns = [
        (message.role, [_content(part) for part in message.parts] if message.text is None else message.text)
        for message in request.messages
    ]
    tools = [asdict(tool) for tool in request.tools]
    return hashlib.sha256(ascii((source, sample, settings, system, turns, *tools)).encode()).hexdigest()


def _content(part: Any) -> object:
    """All of a part, where its repr leaves out an image's data. A file counts by what it holds."""
    if part.type == "tool_result":
        return part.id, part.name, part.is_error, [_content(inner) for inner in part.content]
    path = getattr(part, "path", None)
    return asdict(part) | ({"path": hashlib.sha256(path.read_bytes()).hexdigest()} if path else {})


def _encoded(response: Response) -> list[object]:
    message, usage = response.message, response.usage
    is_plain = len(message.parts) == 1 and message.text is not None and not message.parts[0].continuation
    said = message.text if is_plain and not message.continuation else asdict(message)
    tokens = [
        (t.token, t.logprob, [(top.token, top.logprob, top.bytes) for top in t.top], t.bytes)
        for t in response.logprobs or ()
    ]
    return [response.model, said, response.finish_reason, usage.input_tokens, usage.output_tokens, tokens]


def _decoded(record: list[Any]) -> Response:
    model, said, finish_reason, input_tokens, output_tokens, tokens = record
    logprobs = tuple(_token(*token) for token in tokens)
    message = Message.assistant(said) if isinstance(said, str) else _message(said)
    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    return Response(None, model, message, finish_reason, usage, logprobs or None)


def _message(said: dict[str, Any]) -> Message:
    kinds = [getattr(lm15, f"{part.pop('type').title().replace('_', '')}Part") for part in said["parts"]]
    message: Message = _restored(Message, said | {"parts": tuple(map(_restored, kinds, said["parts"]))})
    return message


def _restored(kind: Any, fields: dict[str, Any]) -> Any:
    states = tuple(ContinuationState(**state) for state in fields.get("continuation", ()))
    return kind(**fields | {"continuation": states})


def _token(text: str, logprob: float, tops: list[Any], spelling: Any = None) -> TokenLogprob:
    """Older entries have no bytes."""
    return TokenLogprob(text, logprob, spelling, top=tuple(TopLogprob(*top) for top in tops))
