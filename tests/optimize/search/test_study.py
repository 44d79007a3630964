"""Several compile processes on one Optuna study and one MLflow server."""

import json
import os
import subprocess
import threading
from pathlib import Path

import mlflow
import optuna
import pytest
from optuna.trial import TrialState

from demur.optimize.search.study import database_url, fill_slots, finished, open_study

from conftest import free_port, server
from scripted import Student

POSTGRES = os.environ.get("DEMUR_TEST_POSTGRES")


@pytest.mark.slow
def test_an_interrupted_trial_is_retried_on_sqlite():
    def work(trial, slot):
        if trial.number == 1:
            raise KeyboardInterrupt
        return slot

    with pytest.raises(KeyboardInterrupt):
        fill_slots(open_study("shared", "sqlite:///study.db"), 3, work)
    fill_slots(study := open_study("shared", "sqlite:///study.db"), 3, work)
    assert [(trial.number, trial.value) for trial in finished(study)] == [(0, 0), (2, 1), (3, 2)]


@pytest.mark.slow
def test_a_trial_that_died_before_its_first_heartbeat_holds_nobody_up(monkeypatch):
    monkeypatch.setenv("DEMUR_HEARTBEAT_SECONDS", "1")
    study = open_study("shared", "sqlite:///study.db")
    study.ask()
    fill_slots(study, 2, lambda trial, slot: slot)
    assert [trial.value for trial in finished(study)] == [0, 1]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgres+psycopg", "postgresql+psycopg"])
def test_each_spelling_of_a_postgres_address(scheme):
    assert database_url(f"{scheme}://me@127.0.0.1/postgres") == "postgresql+psycopg://me@127.0.0.1/postgres"


@pytest.mark.skipif(not POSTGRES, reason="needs PostgreSQL: set DEMUR_TEST_POSTGRES to its URL, as .ci/run does")
def test_workers_finish_with_one_winner_though_one_is_killed(serve, data):
    class LearnsToAnswer(Student):
        def knows(self, call):
            return call.n % 10 < (8 if call.demos else 5)

    def script(call):
        if call.demos and not killed.is_set():  # the doomed worker is alone, and in its second trial
            doomed.kill()
            killed.set()
        return LearnsToAnswer()(call)

    def worker(name):
        environment = {
            "MLFLOW_TRACKING_URI": tracking,
            "DEMUR_HEARTBEAT_SECONDS": "2",
            "DEMUR_CACHE_DIR": f"{name}-cache",
        }
        flags = ["--data", data, "--model", model, "--api-base", endpoint.url, "--storage", POSTGRES, "--out", name]
        return subprocess.Popen(
            ["demur", "compile", "--risk", "1,-8", "--auto", "light", *flags], env=os.environ | environment
        )

    killed, endpoint, port = threading.Event(), serve(script), free_port()
    tracking, model = f"http://127.0.0.1:{port}", f"scripted-{os.urandom(4).hex()}"  # a new study on a used database
    command = ["mlflow", "server", "--port", str(port), "--workers", "1", "--backend-store-uri", "sqlite:///server.db"]
    with server(command, f"{tracking}/health", env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}):
        doomed = worker("doomed")
        assert doomed.wait(240) == -9
        assert [process.wait(240) for process in [worker("first"), worker("second")]] == [0, 0]
        client = mlflow.MlflowClient(tracking)
        runs = client.search_runs([client.get_experiment_by_name("demur").experiment_id], "tags.kind = 'trial'")

    assert Path("first/program.json").read_bytes() == Path("second/program.json").read_bytes()
    assert json.loads(Path("first/program.json").read_text())["answer"]["demos"]
    assert sorted(int(run.info.run_name.split()[1]) for run in runs) == list(range(1, 15))
    [name] = {run.data.params["study"] for run in runs}
    trials = optuna.load_study(study_name=name, storage=POSTGRES.replace("://", "+psycopg://", 1)).trials
    lost, retried = (trial for trial in trials if trial.user_attrs.get("slot") == 1)
    assert (lost.state, retried.state, lost.params) == (TrialState.FAIL, TrialState.COMPLETE, retried.params)
