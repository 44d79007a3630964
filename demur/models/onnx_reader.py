"""Run the graph of `onnx_graph` for several callers at once, without reading again what recent prompts shared.

A pass over the weights takes as long as a dozen tokens do, so the prompts that are waiting share one.
onnxruntime-genai runs these weights too, but only on CUDA can a prompt join one of its batches that has begun.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from onnx import parser

from demur.errors import SetupError
from demur.models.embedded import onnx_session
from demur.models.failures import cause_of

CHUNK = 256  # of one prompt's tokens in a pass, since attention's working memory grows with their number
ROOM_STEP = 64  # a slot's room for tokens is a multiple of this
MOST_ROOM = 4096  # in all slots together; a token takes 0.4 MB in the 1.7B model
WORTH_WAITING = 16  # unread tokens that a prompt shares with one in this pass


@dataclass(eq=False)
class _Slot:
    """Tokens that have been read, and their keys and values."""

    ids: list[int]
    cache: np.ndarray  # [part, 1, head, token, width]

    @property
    def room(self) -> int:
        return int(self.cache.shape[3])


@dataclass(eq=False)
class _Job:
    ids: list[int]
    logits: Future[np.ndarray] = field(default_factory=Future)


class Reader:
    def __init__(self, model: Path) -> None:
        # A pass is a thousand small steps, so its threads spin between them, and sleep only between passes.
        settings = {"session.force_spinning_stop": "1", "session.x64quantprecision": str(int(_sums_overflow()))}
        try:
            self._session = onnx_session(model, settings)
        except Exception as error:  # ONNX Runtime has no base class for its errors
            remedy = f"Delete {model.parent}, and it will be made again."
            raise SetupError(f"ONNX Runtime could not load the model: {cause_of(error)} {remedy}") from None
        shapes = {given.name: given.shape for given in self._session.get_inputs()}
        self._lanes = sum(name.startswith("rows_") for name in shapes)
        self._parts = [name.removesuffix("_0") for name in shapes if name[0] in "kv" and name.endswith("_0")]
        _, heads, _, width = shapes["k0_0"]
        self._blank = _Slot([], np.zeros((len(self._parts), 1, heads, 1, width), np.float32))
        self._slots: list[_Slot] = []  # least recently used first
        self._waiting: deque[_Job] = deque()
        self._worker = ThreadPoolExecutor(1, "demur-reader")

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        """Of the token that follows `ids`."""
        job = _Job(list(ids))
        self._waiting.append(job)
        self._worker.submit(self._serve)
        return job.logits.result()

    def _serve(self) -> None:
        while self._waiting:
            jobs = self._next_jobs()
            try:
                slots = self._slots_for(jobs)
                logits = self._read(jobs, slots)
            except Exception as error:  # each caller raises it
                for job in jobs:
                    job.logits.set_exception(error)
                continue
            for job, slot, its_logits in zip(jobs, slots, logits, strict=True):
                if slot.ids == job.ids:
                    job.logits.set_result(its_logits)
                else:
                    self._waiting.appendleft(job)

    def _next_jobs(self) -> list[_Job]:
        """In turn, but a prompt waits where another is about to read its instructions for it."""
        jobs: list[_Job] = []
        for job in list(self._waiting):
            known = self._nearest(job.ids)[1]
            if len(jobs) < self._lanes and all(_shared(job.ids, one.ids) < known + WORTH_WAITING for one in jobs):
                jobs.append(job)
                self._waiting.remove(job)
        return jobs

    def _nearest(self, ids: list[int]) -> tuple[_Slot, int]:
        """The slot with the longest start of `ids`, and that length. The last token is always left to read."""
        matches = [(slot, _shared(slot.ids, ids[:-1])) for slot in (self._blank, *self._slots)]
        return max(matches, key=lambda match: (match[1], -len(match[0].ids)))

    def _slots_for(self, jobs: Sequence[_Job]) -> list[_Slot]:
        """A job goes on in a slot that holds nothing but its own start, and otherwise gets a copy of that start."""
        slots: list[_Slot] = []
        for job in jobs:
            slot, known = self._nearest(job.ids)
            is_its_own = slot in self._slots and known == len(slot.ids)
            if is_its_own:
                self._slots.remove(slot)
            if not is_its_own or slot.room < len(job.ids):
                start = slot.cache[..., :known, :]
                slot = _Slot(job.ids[:known], self._spare_cache(len(job.ids), keeping=slot))
                slot.cache[..., :known, :] = start
            slots.append(slot)
        self._slots += slots
        return slots

    def _spare_cache(self, tokens: int, keeping: _Slot) -> np.ndarray:
        room = ROOM_STEP * (tokens // ROOM_STEP + 1)
        while self._slots and room + sum(slot.room for slot in self._slots) > MOST_ROOM:
            oldest = self._slots.pop(0)
            if oldest.room == room and oldest is not keeping:  # fresh memory is slow to touch
                return oldest.cache
        parts, _, heads, _, width = self._blank.cache.shape
        return np.zeros((parts, 1, heads, room, width), np.float32)

    def _read(self, jobs: Sequence[_Job], slots: Sequence[_Slot]) -> np.ndarray:
        unread = [job.ids[len(slot.ids) :][:CHUNK] for job, slot in zip(jobs, slots, strict=True)]
        ends = np.cumsum([len(tokens) for tokens in unread], dtype=np.int64)
        rows = np.arange(ends[-1], dtype=np.int64)
        lanes = list(zip(slots, np.split(rows, ends[:-1]), strict=True))
        lanes += [(self._blank, rows[:1])] * (self._lanes - len(lanes))
        inputs = {"ids": np.concatenate(unread, dtype=np.int64)[None], "rows": rows, "ends": ends - 1}
        bound = self._session.io_binding()
        bound.bind_output("logits")
        for lane, (slot, its_rows) in enumerate(lanes):
            total = len(slot.ids) + len(its_rows)
            inputs[f"rows_{lane}"] = its_rows
            inputs[f"last_{lane}"] = np.array([total - 1], np.int32)
            inputs[f"total_{lane}"] = np.array(total, np.int32)
            for name, part in zip(self._parts, slot.cache, strict=True):  # one buffer in and out: nothing is copied
                buffer = ("cpu", 0, np.float32, part.shape, part.ctypes.data)
                bound.bind_input(f"{name}_{lane}", *buffer)
                bound.bind_output(f"{name.upper()}_{lane}", *buffer)
        for name, value in inputs.items():
            bound.bind_cpu_input(name, value)
        self._session.run_with_iobinding(bound)
        for slot, tokens in zip(slots, unread, strict=True):
            slot.ids += tokens
        logits: np.ndarray = bound.get_outputs()[0].numpy()[0].copy()
        return logits


def _sums_overflow() -> bool:
    """On an x86 CPU without VNNI, the quickest 8-bit products saturate. The exact ones take twice as long with it."""
    probe = parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        probe (uint8[1, 4] x) => (int32[1, 1] y) <int8[4, 1] w = {127, 127, 127, 127}> { y = MatMulInteger(x, w) }""")
    [total] = onnx_session(probe.SerializeToString(), {}).run(None, {"x": np.full((1, 4), 255, np.uint8)})
    return bool(total.item() != 4 * 255 * 127)


def _shared(first: list[int], second: list[int]) -> int:
    length = min(len(first), len(second))
    return next((at for at in range(length) if first[at] != second[at]), length)
