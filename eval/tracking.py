"""MLflow runs: a parent for each command, and a child for each trial, method or cell."""

import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import dspy
import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param
from mlflow.environment_variables import (
    MLFLOW_EXPERIMENT_ID,
    MLFLOW_EXPERIMENT_NAME,
    MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT,
)
from mlflow.exceptions import MlflowException
from mlflow.tracking import fluent
from mlflow.tracking.default_experiment import registry as defaults
from mlflow.utils.databricks_utils import get_databricks_host_creds
from mlflow.utils.rest_utils import http_request_safe
from mlflow.utils.time import get_current_time_millis
from mlflow.utils.uri import is_databricks_uri

from demur.console import say
from demur.files import cache_folder, replacing
from demur.models.failures import cause_of

EXPERIMENT = "demur"
NAMED = 4  # of each kind of thing in a run's name
LONGEST_NAME = 250


class Tracker:
    """It never raises: at the first trouble it warns, and records nothing more. `run_id` is then None."""

    def __init__(self, run: mlflow.ActiveRun | None = None) -> None:
        self.run_id: str | None = run.info.run_id if run else None
        self._experiment_id: str = run.info.experiment_id if run else ""
        self._has_warned = False
        self._children: dict[tuple[str, str | None], str] = {}  # each one's id, by its name and its model

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """For anything that writes to MLflow."""
        try:
            yield
        except Exception as error:  # each kind of store has its own errors
            if not self._has_warned:
                say(
                    f"Warning: MLflow cannot record this run, which goes on without it ({cause_of(error)}). "
                    "Check MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME, or move a damaged mlflow.db away."
                )
            self.run_id, self._has_warned = None, True

    def log(self, params: Mapping[str, Any], metrics: Mapping[str, Any], run_id: str | None = None) -> None:
        if not self.run_id:
            return
        now = get_current_time_millis()
        with self.guarded():
            mlflow.MlflowClient().log_batch(
                run_id or self.run_id,
                metrics=[Metric(name, value, now, 0) for name, value in _numbers(metrics)],
                params=[Param(name, str(value)) for name, value in params.items() if value is not None],
            )

    def child(self, name: str, kind: str, params: Mapping[str, Any], metrics: Mapping[str, Any]) -> None:
        """The main parameters are tags as well, which MLflow's table can filter and group by."""
        if not self.run_id:
            return
        tags = {key: str(params[key]) for key in ("method", "model", "data", "risk", "wording") if params.get(key)}
        tags |= {"kind": kind, "mlflow.parentRunId": self.run_id}
        with self.guarded():
            client = mlflow.MlflowClient()
            run_id = client.create_run(self._experiment_id, tags=tags, run_name=name).info.run_id
            self.log(params, metrics, run_id)
            client.set_terminated(run_id)
            self._children[name, tags.get("model")] = run_id

    def mark_chosen(self, name: str, model: str) -> None:
        """The child of that name, if this worker ran it."""
        if not self.run_id or (name, model) not in self._children:
            return
        with self.guarded():
            mlflow.MlflowClient().set_tag(self._children[name, model], "chosen", "true")
            mlflow.MlflowClient().update_run(self._children[name, model], name=f"{name} (chosen)")

    def attach_text(self, name: str, text: str) -> None:
        with self.guarded():
            if self.run_id and text:
                mlflow.MlflowClient().log_text(self.run_id, text, name)

    def attach(self, paths: Iterable[Path], folder: str | None = None) -> None:
        with self.guarded():
            for path in paths if self.run_id else ():
                mlflow.MlflowClient().log_artifact(self.run_id, str(path), folder)

    def attach_pictures(self, pictures: Mapping[str, bytes]) -> None:
        with self.guarded(), tempfile.TemporaryDirectory() as scratch:
            for name, png in pictures.items():
                Path(scratch, f"{name}.png").write_bytes(png)
            self.attach(Path(scratch).iterdir(), "plots")


def run_name(kind: str, data: object, model: object, risk: object) -> str:
    """Such as "compile tickets.csv · gpt-4o-mini · 1,-8". Each part may be a list, or None."""

    def short(names: object) -> str:
        listed = names if isinstance(names, list) else [names]
        distinct = list(dict.fromkeys(Path(str(name)).name for name in listed if name))
        return " ".join(distinct[:NAMED]) + (f" +{len(distinct) - NAMED}" if len(distinct) > NAMED else "")

    return f"{kind} {' · '.join(filter(None, map(short, (data, model, risk))))}"[:LONGEST_NAME].strip()


@contextmanager
def tracked(name: str, kind: str, params: Mapping[str, Any], *, trace: bool = False) -> Iterator[Tracker]:
    """Open the parent run, in MLflow's default store or at MLFLOW_TRACKING_URI."""
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT.set(True)
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # its own 7 take minutes to report a wrong address
    tracker, run, status, tracks_usage = Tracker(), None, "FAILED", dspy.settings.track_usage
    active, in_environment = fluent._active_experiment_id, MLFLOW_EXPERIMENT_ID.get()
    try:
        with tracker.guarded():
            with FileLock(cache_folder() / "mlflow.lock"):  # two first runs would both create the database
                _prepare_database(mlflow.get_tracking_uri())
                experiment = _chosen_experiment() or _experiment_id(MLFLOW_EXPERIMENT_NAME.get() or _usual_name())
            nested = mlflow.active_run() is not None
            run = mlflow.start_run(experiment_id=experiment, run_name=name, nested=nested, tags={"kind": kind})
            tracker = Tracker(run)
        tracker.log(params, {})
        if trace and tracker.run_id:
            with tracker.guarded():
                mlflow.set_experiment(experiment_id=experiment)  # traces from worker threads have no run to go by
                mlflow.dspy.autolog(log_traces=True, silent=True)
        yield tracker
        status = "FINISHED"
    finally:
        if run and trace:
            with tracker.guarded():
                mlflow.dspy.autolog(disable=True, silent=True)
                dspy.configure(track_usage=tracks_usage)  # autolog turns it on, and leaves it on
                mlflow.flush_trace_async_logging()
            fluent._active_experiment_id = active  # or the next run would take it for the user's choice
            MLFLOW_EXPERIMENT_ID.set(in_environment) if in_environment else MLFLOW_EXPERIMENT_ID.unset()
        if run:
            with tracker.guarded():
                mlflow.end_run(status)


def _prepare_database(uri: str) -> None:
    """MLflow builds a database in many steps, and cannot go on from half of them. So it is built aside."""
    if not uri.startswith("sqlite:///") or "?" in uri or uri.endswith(":memory:"):
        return
    path = Path(unquote(uri.removeprefix("sqlite:///")))
    if path.exists():
        if _has_experiments(path) or path.name != "mlflow.db":  # another file may be more than MLflow's
            return
        path.replace(path.with_name("mlflow.db.unfinished"))
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(path) as scratch:
        scratch.touch()  # MLflow would retry for minutes in a read-only folder
        SqlAlchemyStore(f"sqlite:///{quote(str(scratch), safe='/:')}", "./mlruns").engine.dispose()


def _has_experiments(path: Path) -> bool:
    """The last step of building adds the experiment "Default"."""
    with closing(sqlite3.connect(path, timeout=60)) as database:
        has_table = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone()
        return bool(has_table and database.execute("SELECT 1 FROM experiments").fetchone())


def _chosen_experiment() -> str | None:
    """The user's: an open run's, that of `mlflow.set_experiment` or of the environment, or a notebook's."""
    if run := mlflow.active_run():
        return str(run.info.experiment_id)
    if fluent._active_experiment_id or MLFLOW_EXPERIMENT_NAME.get():
        return fluent._active_experiment_id
    is_databricks = is_databricks_uri(mlflow.get_tracking_uri())
    return MLFLOW_EXPERIMENT_ID.get() or (defaults.get_experiment_id() if is_databricks else None)


def _usual_name() -> str:
    """On Databricks a name is a path. A run may hold the user's rows, so it goes into their folder and not /Shared."""
    if not is_databricks_uri(uri := mlflow.get_tracking_uri()):
        return EXPERIMENT
    user = http_request_safe(get_databricks_host_creds(uri), "/api/2.0/preview/scim/v2/Me", "GET").json()
    return f"/Users/{user['userName']}/{EXPERIMENT}"


def _experiment_id(name: str, turn: int = 1) -> str:
    """A deleted experiment keeps its name. Restoring it would bring back its runs, so the next is `demur-2`."""
    client, numbered = mlflow.MlflowClient(), name if turn == 1 else f"{name}-{turn}"
    if not (found := client.get_experiment_by_name(numbered)):
        try:
            return str(client.create_experiment(numbered))
        except MlflowException:
            if not (found := client.get_experiment_by_name(numbered)):  # else a worker on another machine was first
                raise
    return _experiment_id(name, turn + 1) if found.lifecycle_stage == "deleted" else str(found.experiment_id)


def _numbers(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Nested fields as flat metrics. What is undefined is left out, never logged as 0."""
    for field, value in fields.items():
        name = prefix + re.sub(r"[^\w.-]", "_", field)
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{name}.")
        elif field.endswith("interval") and value:
            yield from ((f"{name}_low", value[0]), (f"{name}_high", value[1]))
        elif isinstance(value, int | float):
            yield name, float(value)
