"""Ctrl-C, a full disk and a broken store cost neither the program nor the replies that were paid for."""

import errno
import os
import signal
import sqlite3
import subprocess
import threading
import time
from pathlib import Path

import mlflow
import pytest
from mlflow.store.db import utils as mlflow_database

from demur import Risk
from demur.eval.scoring.runner import Runner
from demur.eval.tracking import run_name, tracked
from demur.models.connect import connect, for_run
from demur.programs.baselines import hand_written

from endpoint import error
from scripted import Student, items

RISK = Risk(1, -8)
BETS = ["gamble", "--risk", "1,-8", "--limit", "12"]


@pytest.mark.slow
def test_one_ctrl_c_stops_retries_and_hung_calls_and_keeps_the_rest(cli, serve):
    stuck, released, turns = threading.Event(), threading.Event(), iter(range(100))

    def script(call):
        if (turn := next(turns)) < 4:
            return Student()(call)
        if turn == 11:
            stuck.set()
            return time.sleep(0.3) or Student()(call)  # in flight, and soon done
        return error(429, "busy", Retry_After=60) if turn % 2 else released.wait(60)

    endpoint = serve(script)
    process = subprocess.Popen(
        ["demur", *BETS, *endpoint.flags],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        assert stuck.wait(120)
        process.send_signal(signal.SIGINT)
        started = time.monotonic()
        said = next(line for line in process.stderr if "Stopped" in line or "Traceback" in line)
        assert "Stopped" in said and time.monotonic() - started < 2 and process.wait(10) == 130
    finally:
        process.kill()
        released.set()
    endpoint.script = Student()
    assert cli(*BETS, *endpoint.flags).code == 0 and len(endpoint.requests) == 12 + 7


def answered(model, count):
    return [result.best_guess for result in Runner(model).run(hand_written("no-risk"), items(count), RISK)]


@pytest.mark.parametrize("trouble", ["PRAGMA query_only = ON", "PRAGMA max_page_count = 1", "DROP TABLE replies"])
def test_a_cache_that_fails_in_mid_run_costs_one_warning(serve, capsys, trouble):
    endpoint = serve(lambda call: "Hm. " * 2000 + "\nANSWER: A")
    model = for_run(connect("m", endpoint.url))
    model.run._cache._db.execute(trouble)
    assert answered(model, 4) == answered(model, 4) == [f"thing {n}a" for n in range(4)]
    assert len(endpoint.requests) == 4 and capsys.readouterr().err.count("cannot be written") == 1


def test_a_damaged_entry_is_asked_for_again(serve):
    endpoint = serve()
    before = answered(connect("m", endpoint.url), 2)
    with sqlite3.connect("cache/replies.sqlite") as cache:
        cache.execute("UPDATE replies SET reply = substr(reply, 1, 9) WHERE rowid = 1")
    assert answered(connect("m", endpoint.url), 2) == before and len(endpoint.requests) == 3


@pytest.mark.parametrize(("file", "remedy"), [("cache", "DEMUR_CACHE_DIR"), ("cache/replies.sqlite", "Delete it")])
def test_an_unusable_cache_is_named_before_any_call(cli, serve, file, remedy):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("This is neither a folder nor a database.")
    ran = cli(*BETS, *(endpoint := serve()).flags)
    assert (ran.code, endpoint.requests) == (2, []) and remedy in ran.err


@pytest.mark.slow
@pytest.mark.parametrize(("code", "remedy"), [(errno.ENOSPC, "Free some space"), (errno.EROFS, "--out")])
def test_a_disk_that_fails_gives_one_message_that_names_the_file(cli, serve, data, monkeypatch, code, remedy):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    command = ["compare", "--data", data, "--limit", 4, "--method", "no-risk", "--risk", "1,-8", *serve().flags]
    monkeypatch.setattr(Path, "write_text", fail)
    ran = cli(*command)
    [said] = [line for line in ran.err.splitlines() if line.startswith("Error")]
    assert ran.code == 1 and said.startswith(f"Error: {os.strerror(code)}: compared/") and remedy in said


def record():
    with tracked("run", "test", {"seed": 0}) as tracker:
        tracker.child("child", "test", {}, {"S": 1})
        tracker.attach_pictures({"plot": b""})
    return tracker.run_id


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    return tmp_path / "mlflow.db"


@pytest.mark.slow
def test_a_store_whose_making_was_interrupted_is_made_again(store, monkeypatch):
    def interrupt(engine):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mlflow_database, "_upgrade_db", interrupt)
        record()
    assert not list(store.parent.glob("*mlflow.db*"))
    with sqlite3.connect(store) as half_made:  # as an earlier version left it
        half_made.execute("CREATE TABLE experiments (experiment_id INTEGER)")
    assert mlflow.get_run(record()).info.status == "FINISHED"


def test_a_deleted_experiment_stays_deleted_and_the_run_goes_in_the_next(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "binned")
    mlflow.delete_experiment(mlflow.get_run(record()).info.experiment_id)
    assert mlflow.get_experiment(mlflow.get_run(record()).info.experiment_id).name == "binned-2"


def test_a_damaged_store_costs_one_warning(store, capsys):
    store.write_text("This is no database, and it is not demur's to delete.")
    assert record() is None and capsys.readouterr().err.count("goes on without it") == 1
    assert store.read_text().startswith("This is no")


def test_a_store_that_fails_in_mid_run_costs_one_warning(capsys):
    with tracked("run", "test", {}) as tracker:
        mlflow.delete_run(tracker.run_id)
        for _ in range(2):
            tracker.log({}, {"S": 1})
    assert (tracker.run_id, mlflow.active_run()) == (None, None)
    assert capsys.readouterr().err.count("goes on without it") == 1


def test_runs_are_named_by_data_model_and_risk():
    assert run_name("compile", "data/tickets.csv", "openai/gpt-4o", RISK) == "compile tickets.csv · gpt-4o · 1,-8"
    assert run_name("gamble", None, ["a", "a", "b"], list("123456")) == "gamble a b · 1 2 3 4 +2"
