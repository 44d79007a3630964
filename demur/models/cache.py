"""Replies on disk, so that no call is paid for twice: across risks, across commands and after a crash."""

import json
import sqlite3
import threading
from pathlib import Path

from dspy.lm15 import Message, Response, TokenLogprob, TopLogprob, Usage


class ReplyCache:
    """A SQLite table from request hash to reply. With no path it lasts for this run only."""

    def __init__(self, path: Path | None = None) -> None:
        self._lock = threading.Lock()
        # SQLite takes an empty name to mean a temporary file, which keeps a long run out of memory.
        self._db = sqlite3.connect(path or "", timeout=60, isolation_level=None, check_same_thread=False)
        self._db.execute("PRAGMA synchronous = OFF")  # survives a killed process, and costs no wait for the disk
        self._db.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)")

    def get(self, key: str) -> Response | None:
        with self._lock:
            row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
        return _decoded(json.loads(row[0])) if row else None

    def put(self, key: str, response: Response) -> None:
        with self._lock:
            self._db.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", (key, json.dumps(_encoded(response))))

    def remove(self, key: str) -> None:
        with self._lock:
            self._db.execute("DELETE FROM replies WHERE key = ?", (key,))


def _encoded(response: Response) -> list[object]:
    text = "".join(part.text for part in response.message.parts if part.type == "text")
    tokens = [(t.token, t.logprob, [(top.token, top.logprob) for top in t.top]) for t in response.logprobs or ()]
    usage = response.usage
    return [response.model, text, response.finish_reason, usage.input_tokens, usage.output_tokens, tokens]


def _decoded(record: list) -> Response:  # type: ignore[type-arg]
    model, text, finish_reason, input_tokens, output_tokens, tokens = record
    logprobs = tuple(TokenLogprob(t, p, top=tuple(TopLogprob(*top) for top in tops)) for t, p, tops in tokens)
    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    return Response(None, model, Message.assistant(text), finish_reason, usage, logprobs or None)
