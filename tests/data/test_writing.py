"""What `ask` writes, and what it must leave alone."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

from demur import InputError, Layout, Risk, spreadsheet
from demur.cli.decisions import check_out, report
from demur.data.requests import Request
from demur.data.sources import read_source
from demur.programs.decision import Decision, Guess
from demur.progress import Ticker

RISK = Risk(1, -8)
DECISION = Decision.of(True, "Sure.", RISK, Guess("007")).as_dict() | {"model": "small"}
TEXTS = ["=1+1", "007", "#N/A", "bell \x07 and café"]


def decide(out, decided=None):
    requests = [Request("1", text, [], RISK, {"text": text, "model": "theirs"}, "'text'") for text in TEXTS]
    decided = decided or [(request, DECISION) for request in requests]
    report(decided, ["text", "model"], Ticker(quiet=True), as_json=False, out=out and Path(out), further=["model"])


@pytest.mark.parametrize("name", ["out.xlsx", "out.jsonl", "new/OUT.XLSX"])
def test_decisions_read_back_as_they_were(name):
    decide(name)
    rows = [record.cells for record in read_source(name, Layout())[0]]
    assert [row["text"] for row in rows] == TEXTS
    assert {(row["answer"], row["model"], row["input_model"]) for row in rows} == {("007", "small", "theirs")}


def test_further_fields_are_the_last_columns():
    decide("out.csv")
    assert next(csv.reader(Path("out.csv").read_text("utf-8").splitlines()))[-3:] == ["text", "input_model", "model"]


def test_a_workbook_holds_no_formula_and_every_row(monkeypatch):
    monkeypatch.setattr(spreadsheet, "EXCEL_ROWS", 3)
    spreadsheet.write_workbook(Path("out.xlsx"), [["text"], ["=1+1"], [0.5], [2**60]])
    sheets = [[(cell.value, cell.data_type) for [cell] in sheet.rows] for sheet in openpyxl.load_workbook("out.xlsx")]
    assert sheets == [[("text", "s"), ("=1+1", "s"), (0.5, "n")], [("text", "s"), (str(2**60), "s")]]


def test_a_person_sees_the_column_once_and_the_model_each_time(capsys):
    decide(None)
    out, err = capsys.readouterr()
    assert (out.count("Settled by: small"), err.count("Reading the questions from 'text'.")) == (len(TEXTS), 1)


def test_a_run_that_is_stopped_leaves_nothing_and_replaces_nothing():
    def stopped():
        yield Request("1", "a", [], RISK), DECISION
        assert list(Path().iterdir()) == [Path("out.csv")]  # as a kill would find it
        raise KeyboardInterrupt

    Path("out.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        decide("out.csv", stopped())
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("out", "message"),
    [
        *((out, "would overwrite") for out in ("new.csv", "link.csv", "parts/../new.csv", "parts/a.csv", "log.jsonl")),
        ("compiled/program.json", "would overwrite"),
        ("parts", "is a folder"),
        *((out, r"must end in one of \.csv, \.jsonl, \.xlsx") for out in ("out.parquet", "out.xls", "out.json")),
    ],
)
def test_out_is_no_input_and_has_a_format(out, message):
    for name in ("new.csv", "parts/a.csv", "compiled/program.json"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(json.dumps(name))
    Path("compiled/decided.csv").write_text("id,action,threshold,reason\n1,refuse,0.9,unsure\n")
    Path("link.csv").symlink_to("new.csv")
    inputs = ("new.csv", "parts", Path("compiled"), None, "log.jsonl", "owner/name")
    check_out(Path("compiled/decided.csv"), *inputs)
    with pytest.raises(InputError, match=message):
        check_out(Path(out), *inputs)


@pytest.mark.slow
def test_a_program_reads_the_columns_that_it_was_compiled_from(cli, serve):
    endpoint = serve(lambda call: "ANSWER: billing\nCONFIDENCE: 90%")
    rows = "".join(f"{n},Charge {n},Paid {n} times,{'billing' if n % 9 else 'other'}\n" for n in range(100, 140))
    Path("old.csv").write_text(f"Ticket,Subject,Details,label\n{rows}")
    columns = ["--question-column", "Subject", "--question-column", "Details"]
    compiled = cli(
        "compile", "--risk", "1,-1", "--auto", "light", "--data", "old.csv", "--no-memory", *columns, *endpoint.flags
    )
    assert compiled.code == 0, compiled.err
    Path("new.csv").write_text("Ticket,Details,Subject\n48211,Twice,Charged\n")
    ran = cli("ask", "--program", "compiled", "--data", "new.csv", "--out", "out.xlsx", *endpoint.flags)
    assert ran.err.count("Reading the questions from 'Subject' and 'Details'.") == 1
    assert rb"Subject: Charged\n\nDetails: Twice" in endpoint.requests[-1]
    assert "demur's own decisions" in cli("compile", "--risk", "1,-1", "--data", "out.xlsx", *columns, "--dry-run").err
