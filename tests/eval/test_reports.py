import json
from dataclasses import replace

import pytest
from pydantic import ConfigDict, TypeAdapter

import demur
from demur import Risk, reports
from demur.eval.reports.tables import gap, losses_table
from demur.eval.reports.verdict import verdict
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import comparison, score

from endpoint import error
from scripted import Rational, Student, item, items, scripted

RISK = Risk(1, -8)


@pytest.mark.slow
def test_an_outage_in_a_hand_written_method_is_no_gain(cli, serve, data, monkeypatch):
    monkeypatch.setattr("demur.models.model.sleep", lambda seconds: None)

    def script(call):
        return error(503, "down") if call.labels == ["CHOICE"] and call.n % 3 == 0 else Rational()(call)

    report = cli("compile", "--risk", "1,-8", "--auto", "light", "--data", data, *serve(script).flags, "--json").json
    versus, failed = report["compiled_minus"]["chain"], report["methods"]["chain"]["failed"]
    assert (versus["mean"], versus["n"]) == (0, 40 - failed) and failed > 5
    assert "cannot tell whether it beats the hand-written chain" in report["verdict"]


def test_where_most_rows_failed_there_is_no_verdict():
    ours = [Result(row, "correct") for row in items(300)]
    theirs = [Result(row, "failed" if n >= 100 else "wrong") for n, row in enumerate(items(300))]
    versus = comparison([ours], [theirs], RISK)
    assert gap(versus) == "–" and "beats the hand" not in verdict(score(ours, RISK), versus, 0)


def test_the_verdict_leads_with_what_is_settled():
    ours = [Result(row, "correct" if n % 2 else "refused") for n, row in enumerate(items(200))]
    said = verdict(score(ours, RISK), comparison([ours], [[replace(r, outcome="refused") for r in ours[:8]]], RISK), 0)
    assert said.startswith("Settled: the program earns more than refusing everything. Of 200 held-out")
    assert "Still open" in said and said.endswith("on the 8 questions where both ran.")


@pytest.mark.parametrize(
    ("risk", "total", "words"), [(RISK, 5, "sum to 1 − S."), (Risk(0, -10, -3), 6.5, "less the mean payoff.")]
)
def test_the_losses_say_what_they_sum_to(risk, total, words):
    fields = score([Result(item(0), "wrong", "", False), Result(item(1), "refused", "", True)], risk)
    assert sum(fields["losses"].values()) == total and words in losses_table(["m"], [(["m"], fields)], "").caption


def fits(model, report):
    """Every field is declared, and has its declared type. The report is plain JSON all the same."""
    checked = TypeAdapter(list[model], config=ConfigDict(extra="forbid")).validate_python([report], strict=True)
    return checked == [report] == [json.loads(json.dumps(report))]


@pytest.mark.slow
def test_every_report_fits_its_model():
    lm, tickets = scripted(Student()), [{"text": f"item {n}", "label": "wxyz"[n % 4]} for n in range(40)]
    options = {"risk": "0,-9,-3", "model": lm, "auto": "light", "max_refusals": 0.5, "call_cost": 0.1}
    assert fits(reports.PlanReport, demur.compile(tickets, dry_run=True, **options).report)
    assert fits(reports.CompileReport, demur.compile(tickets, **options).report)
    assert fits(reports.CompareReport, demur.compare([items(4)], risks=RISK, models=[lm], wordings=2).report)
    assert fits(reports.GambleRow, demur.gamble(RISK, model=lm, limit=2)[0])
    assert fits(reports.ProofRunReport, demur.run_proofs(models=[lm], hops=[1], ontologies=["true"], count=2))
    assert fits(reports.PolicyReport, demur.calibrate([0.9, 0.2] * 99, [1, 0] * 99, RISK, 0.2).report)
