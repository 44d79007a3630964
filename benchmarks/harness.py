"""What the speed benchmarks share: the tests' scripted endpoint in a process of its own, and a scratch folder."""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from endpoint import Endpoint
from scripted import Call, Reply, Student, item, items, scripted, write_items

__all__ = ["Student", "endpoint", "item", "items", "scratch", "scripted", "timed", "write_items"]


def _serve(delay: float, given: Callable | None, parent: Connection) -> None:
    def script(call: Call) -> Reply:
        time.sleep(delay)
        return Student()(call) if call.labels else Reply("<answer>B</answer>")  # the latter for a bare dspy.Predict

    parent.send(Endpoint(given or script, records=False).url)
    parent.recv()


@contextmanager
def endpoint(delay: float = 0, script: Callable | None = None) -> Iterator[str]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=(delay, script, theirs), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()


@contextmanager
def scratch(*, keep_cache: bool = False) -> Iterator[Path]:
    """An empty MLflow store and, unless the embedded model's weights are wanted, an empty cache."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(MLFLOW_TRACKING_URI=f"sqlite:///{folder}/mlflow.db")
        os.environ.update({} if keep_cache else {"DEMUR_CACHE_DIR": f"{folder}/cache"})
        yield Path(folder)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
