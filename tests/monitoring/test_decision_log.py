import json
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pandas
import pytest

import demur
from demur.monitoring.logs import LogFile
from demur.monitoring.shipped import open_shipped
from demur.programs import decision_log
from demur.programs.decision_log import LogWarning

from conftest import ROOT
from scripted import Student, item, scripted, write_items

RELEASED = ROOT / "tests/fixtures/format-1/three-call.json"
REQUESTS = [{"question": item(n).question, "choices": item(n).choices} for n in range(40)]
WRITER = f"""
import itertools, sys, warnings
sys.path.append({str(ROOT / "tests")!r})
import demur
from scripted import Student, scripted
warnings.simplefilter("ignore")
program = demur.load({str(RELEASED)!r}, scripted(Student()), log="log.jsonl")
for decision in program.stream(itertools.repeat({{"question": "item 1 " * 2000, "choices": ["a", "b"]}}), threads=4):
    print(decision.id, flush=True)
"""


def logging(log="log.jsonl", **options):
    with warnings.catch_warnings(action="ignore"):  # it is another model
        return demur.load(RELEASED, scripted(Student()), log=log, **options)


def rows():
    return [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]


def test_each_decision_is_a_row_that_its_id_names():
    decisions = logging().batch([request | {"risk": "1,-2"} for request in REQUESTS])
    by_id = {row["id"]: row for row in rows()}
    assert len(by_id) == 40 and {row["program"] for row in rows()} == {json.loads(RELEASED.read_bytes())["checksum"]}
    for request, decision in zip(REQUESTS, decisions, strict=True):
        row = by_id[decision.id]
        assert (row["question"], row["risk"]) == (request["question"], "1,-2") and row["time"]
        assert all(row[name] == decision[name] for name in ("action", "confidence", "raw_confidence", "best_guess"))


def test_a_log_is_opt_in_and_can_keep_no_text():
    assert logging(None)(**REQUESTS[0]).id is None and not Path("log.jsonl").exists()
    logging(log_text=False).batch(REQUESTS)
    assert len(rows()) == 40 and "item" not in str(rows()) and "thing" not in str(rows())


def test_another_file_is_never_appended_to():
    Path("log.jsonl").write_text("id,text\n1,precious\n")
    with pytest.raises(demur.InputError, match="other than a decision log"):
        logging()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_warns_once_and_the_decisions_go_on():
    program = logging()
    program.log.path = "/dev/full"
    with pytest.warns(LogWarning, match="No space") as caught:
        assert len(program.batch(REQUESTS, 1)) == 40
    program.log.path = "log.jsonl"
    program(**REQUESTS[0])
    assert len(caught) == 1 and len(list(LogFile(Path("log.jsonl"), open_shipped(RELEASED)[0]).decisions())) == 1


def test_a_row_that_was_cut_short_costs_only_itself():
    logging().batch(REQUESTS[:3])
    os.truncate("log.jsonl", Path("log.jsonl").stat().st_size - 30)
    logging().batch(REQUESTS[:3])
    log = LogFile(Path("log.jsonl"), open_shipped(RELEASED)[0])
    assert (len(list(log.decisions())), log.torn) == (5, 1)


@pytest.mark.slow
def test_processes_that_are_killed_lose_no_decision_that_they_returned():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    returned = {writer.stdout.readline().strip() for writer in writers for _ in range(50)}
    time.sleep(0.2)
    for writer in writers:
        writer.send_signal(signal.SIGKILL)
        returned |= set(writer.communicate()[0].split())
    assert returned <= {row.id for row in LogFile(Path("log.jsonl"), open_shipped(RELEASED)[0]).decisions()}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_ask_and_a_served_model_share_a_log_that_check_reads(cli, serve, monkeypatch):
    endpoint, job = serve(Student()), ["--program", shutil.copy(RELEASED, "program.json"), "--log", "log.jsonl"]
    data = write_items(Path("items.jsonl"), 5)
    asked = cli("ask", *job, *endpoint.flags, "--data", data, "--json").lines
    assert [row["id"] for row in asked] == list("01234")
    assert {row["log_id"] for row in asked} == {row["id"] for row in rows()}
    assert "would overwrite" in cli("ask", *job, "--data", data, "--out", "log.jsonl").err

    for name, value in {"DEMUR_LOG": "log.jsonl", "DEMUR_API_BASE": endpoint.url, "DEMUR_MODEL": "any"}.items():
        monkeypatch.setenv(name, value)
    served = mlflow.pyfunc.load_model(str(demur.export("program.json", "served")))
    [decision] = served.predict(pandas.DataFrame([{"question": "item 1", "choices": ["a", "b"]}]))
    assert decision["id"] == rows()[-1]["id"]
    report = cli("check", "log.jsonl", "--program", "program.json", "--json").json
    assert (report["status"], report["rows"]) == ("unknown", 6)


def test_no_row_is_lost_where_appends_are_not_atomic(monkeypatch):
    """As on Windows, which seeks to the end and then writes. Separate processes share no lock but the file's."""

    def seek_then_write(file, line):
        os.lseek(file, 0, os.SEEK_END)
        time.sleep(0.001)
        return os.write(file, line)

    monkeypatch.setattr(decision_log, "_APPEND", os.O_WRONLY | os.O_CREAT)
    monkeypatch.setattr(decision_log, "_LOCK_ENDING", ".lock")
    monkeypatch.setattr(decision_log, "_appending", nullcontext())
    monkeypatch.setattr(decision_log, "os", SimpleNamespace(**vars(os) | {"write": seek_then_write}))
    log, risk = decision_log.DecisionLog("log.jsonl", "checksum", labels=True), demur.Risk(1, -8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: log.add(demur.Decision.of(False, "", risk), str(n), None, risk), range(80)))
    rows = map(json.loads, Path("log.jsonl").read_text().splitlines())
    assert sorted(int(row["question"]) for row in rows) == list(range(80))
