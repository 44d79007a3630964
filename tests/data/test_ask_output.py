"""The output of `ask` costs nobody their work, and holds what `check` needs."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

import demur
from demur.spreadsheet import write_workbook

from conftest import ROOT
from scripted import Reply

PROGRAM = ROOT / "tests/fixtures/format-1/one-call.json"


@pytest.fixture
def ask(cli, serve):
    url = serve(lambda call: Reply("ANSWER: billing", 0.9)).url
    Path("new.csv").write_text("text\nfirst\nsecond\n")
    return lambda *flags: cli("ask", "--program", PROGRAM, "--api-base", url, "--data", "new.csv", *flags)


def column(path, name):
    return [row.get(name) for row in csv.DictReader(Path(path).read_text().splitlines())]


def test_a_log_is_never_replaced(ask):
    for _ in range(2):  # these rows start with an id too
        assert ask("--log", "log.jsonl", "--out", "out.jsonl").code == 0
    logged = Path("log.jsonl").read_bytes()
    assert "already holds a decision log" in ask("--out", "log.jsonl").err
    assert Path("log.jsonl").read_bytes() == logged


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", None])
def test_a_label_file_is_never_replaced_filled_in_or_not(ask, encoding):
    out = Path("labelled.csv" if encoding else "labelled.xlsx")
    for truth, held in (("", "something else"), ("billing", "labels")):
        if encoding:
            out.write_text(f"log_row;Truth;question\n1;;café\n2;{truth};tea\n", encoding)
        else:
            write_workbook(out, [["log_row", "Truth", "question"], [1, "", "café"], [2, truth, "tea"]])
        before, ran = out.read_bytes(), ask("--out", out)
        assert f"already holds {held}" in ran.err and out.read_bytes() == before


def test_truths_that_the_input_holds_too_are_no_loss(ask):
    Path("new.csv").write_text("text,truth\nfirst,billing\nsecond,\n")
    assert [ask("--out", "out.csv").code for _ in range(2)] == [0, 0]


def test_each_row_states_a_risk_that_is_not_the_programs(ask):
    ask("--out", "own.csv", "--risk", str(demur.load(PROGRAM).risk))
    assert column("own.csv", "risk") == [None, None]
    Path("new.csv").write_text('text,Risk\nfirst,"1,-3"\nsecond,\n')
    ask("--out", "other.csv", "--risk", "0,-100,-3")
    assert (column("other.csv", "risk"), column("other.csv", "Risk")) == (["1,-3", "0,-100,-3"], [None, None])


@pytest.mark.slow
@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.xlsx"])
def test_check_expects_of_the_output_what_it_does_of_the_log(ask, out):
    assert ask("--out", out, "--log", "log.jsonl", "--risk=-1,-100,-3").code == 0
    assert demur.check(out, PROGRAM)["expected"] == pytest.approx(demur.check("log.jsonl", PROGRAM)["expected"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It has no limit on a file's size.")
def test_a_workbook_on_a_full_disk_fails_once():
    script = """
import gc, resource, openpyxl
from demur.spreadsheet import write_workbook
for limit, rows in ((100, 1), (100, 2000), (1500, 1), (3000, 1), (3000, 60), (20000, 2000)):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        write_workbook("out.xlsx", [["text"], *[["a ticket"]] * rows])
    except OSError:
        print("full")
    gc.collect()
"""
    ran = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True, check=True)
    assert (ran.stdout.split(), ran.stderr) == (["full"] * 6, "")
