"""No command replaces a file of another kind."""

import json
import shutil
from pathlib import Path

import pytest

from demur import kinds

from conftest import ROOT

FIXTURES = ROOT / "tests/fixtures"
PROGRAM = FIXTURES / "format-1/one-call.json"
WORK = {
    "a program": PROGRAM.read_text(),
    "labels": "id,text,truth\n1,Paid twice,billing\n",
    "notes": "Monday: call the supplier.\n",
    "settings": '{"format": "wide", "rows": 3}',
}


@pytest.fixture
def commands(serve):
    Path("log.csv").write_text("confidence,correct\n" + "0.99,1\n0.4,0\n" * 40)
    Path("rows.csv").write_text("text\nPaid twice\n")
    Path("teams.csv").write_text("label\nbilling\nreturns\n")
    return {
        "calibrate": ["calibrate", "log.csv", "--risk", "1,-2"],
        "ask": ["ask", "--program", PROGRAM, "--data", "rows.csv", "--api-base", serve().url],
        "label": ["label", "rows.csv", "--labels", "teams.csv", "--embedder", "none"],
        "review": ["review", "rows.csv", "--labels", "teams.csv", "--embedder", "none"],
        "export": ["export", PROGRAM],
    }


@pytest.mark.parametrize("command", ["calibrate", "ask", "label", "review", "export"])
@pytest.mark.parametrize("work", WORK)
def test_a_file_of_another_kind_stays(cli, commands, command, work):
    if (command, work) == ("review", "labels"):  # which it goes on from
        work = "notes"
    Path("mine.csv").write_text(WORK[work])
    ran = cli(*commands[command], "--out", "mine.csv")
    assert ran.code == 2 and "mine.csv" in ran.err and Path("mine.csv").read_text() == WORK[work]


@pytest.mark.parametrize(
    ("command", "out"), [("calibrate", "p.json"), ("ask", "d.csv"), ("ask", "d.jsonl"), ("ask", "d.xlsx")]
)
def test_an_empty_file_and_a_commands_own_output_are_replaced(cli, commands, command, out):
    Path(out).touch()
    assert [cli(*commands[command], "--out", out).code for _ in range(2)] == [0, 0] and Path(out).stat().st_size


@pytest.mark.parametrize("name", ["program.json", "report.json", "report.html", "predictions.csv"])
def test_a_compile_stops_before_any_call_at_a_file_of_the_users(cli, serve, name):
    Path(name).write_text(WORK["settings"])
    endpoint = serve()
    ran = cli("compile", "--risk", "1,-8", *endpoint.flags, "--out", ".")
    assert (ran.code, endpoint.requests) == (2, []) and f"{name} already holds something else" in ran.err


def test_a_comparison_leaves_a_compiles_report(cli, serve):
    Path("compiled").mkdir()
    shutil.copy(next(FIXTURES.rglob("report.json")), "compiled")
    ran = cli("compare", *serve().flags, "--limit", 2, "--out", "compiled")
    assert ran.code == 2 and kinds.COMPILE in ran.err


def test_every_released_file_is_known_for_what_it_is():
    files = {path: json.loads(path.read_bytes()) for path in FIXTURES.rglob("*.json")}
    sealed = {path: state for path, state in files.items() if isinstance(state, dict) and "checksum" in state}
    expected = {path: kinds.POLICY if state.get("kind") else kinds.PROGRAM for path, state in sealed.items()}
    expected |= dict.fromkeys(FIXTURES.rglob("check.json"), kinds.CHECK)
    expected |= dict.fromkeys(FIXTURES.rglob("report.json"), kinds.COMPILE)
    assert {path: kinds.kind_of(path) for path in expected} == expected and len(set(expected.values())) == 4
