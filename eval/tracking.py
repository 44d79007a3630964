"""MLflow runs: a parent for each command, and a child for each trial, method or cell."""

import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param
from mlflow.environment_variables import MLFLOW_EXPERIMENT_NAME, MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT
from mlflow.exceptions import MlflowException
from mlflow.utils.time import get_current_time_millis

from demur.errors import DemurError, InputError
from demur.files import cache_folder
from demur.models.failures import cause_of

EXPERIMENT = "demur"


class Tracker:
    def __init__(self, run: mlflow.ActiveRun) -> None:
        self.run_id: str = run.info.run_id
        self._experiment_id: str = run.info.experiment_id
        self._client = mlflow.MlflowClient()

    def log(self, params: Mapping[str, Any], metrics: Mapping[str, Any], run_id: str | None = None) -> None:
        now = get_current_time_millis()
        self._client.log_batch(
            run_id or self.run_id,
            metrics=[Metric(name, value, now, 0) for name, value in _numbers(metrics)],
            params=[Param(name, str(value)) for name, value in params.items() if value is not None],
        )

    def child(self, name: str, kind: str, params: Mapping[str, Any], metrics: Mapping[str, Any]) -> None:
        """The main parameters are tags as well, which MLflow's table can filter and group by."""
        tags = {key: str(params[key]) for key in ("method", "model", "data", "risk", "wording") if params.get(key)}
        tags |= {"kind": kind, "mlflow.parentRunId": self.run_id}
        run_id = self._client.create_run(self._experiment_id, tags=tags, run_name=name).info.run_id
        self.log(params, metrics, run_id)
        self._client.set_terminated(run_id)

    def attach(self, paths: Iterable[Path], folder: str | None = None) -> None:
        for path in paths:
            self._client.log_artifact(self.run_id, str(path), folder)

    def attach_pictures(self, pictures: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for name, png in pictures.items():
                Path(scratch, f"{name}.png").write_bytes(png)
            self.attach(Path(scratch).iterdir(), "plots")


@contextmanager
def tracked(name: str, kind: str, params: Mapping[str, Any], *, trace: bool = False) -> Iterator[Tracker]:
    """Open the parent run, in MLflow's default store or at MLFLOW_TRACKING_URI."""
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT.set(True)
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # its own 7 take minutes to report a wrong address
    try:
        with FileLock(cache_folder() / "mlflow.lock"):  # two first runs would both create the database
            experiment = _experiment_id(MLFLOW_EXPERIMENT_NAME.get() or EXPERIMENT)
        nested = mlflow.active_run() is not None
        run = mlflow.start_run(experiment_id=experiment, run_name=name, nested=nested, tags={"kind": kind})
    except MlflowException as error:
        raise InputError(
            f"MLflow cannot record this run. Check MLFLOW_TRACKING_URI, or unset it. ({cause_of(error)})"
        ) from None
    with run:
        tracker = Tracker(run)
        tracker.log(params, {})
        if trace:
            mlflow.set_experiment(experiment_id=experiment)  # traces from worker threads have no run to go by
            mlflow.dspy.autolog(log_traces=True, silent=True)
        try:
            yield tracker
        except MlflowException as error:
            raise DemurError(
                f"MLflow failed: {cause_of(error)} Calls are cached, so the same command resumes."
            ) from None
        finally:
            if trace:
                mlflow.dspy.autolog(disable=True, silent=True)
                mlflow.flush_trace_async_logging()


def _experiment_id(name: str) -> str:
    client = mlflow.MlflowClient()
    try:
        found = client.get_experiment_by_name(name)
        return str(found.experiment_id if found else client.create_experiment(name))
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        return _experiment_id(name)  # a worker on another machine was first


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
