"""Each experiment of the study, against a scripted model whose right result is known."""

import json
import re
from pathlib import Path

import mlflow
import pytest

import demur
from demur.signatures.bets import TELLINGS, telling

from scripted import Rational, Reply, Student, items, scripted, write_items


@pytest.fixture
def twenty(tmp_path):
    return write_items(tmp_path / "twenty.jsonl", 20)


def compared(script, **options):
    comparison = demur.compare([items(20)], models=[scripted(script)], **{"wordings": 1, "risks": "1,-8"} | options)
    return {(row["method"], row["risk"]): row for row in comparison.report["summaries"][0]}


def last_run_pictures():
    artifacts = mlflow.MlflowClient().list_artifacts(mlflow.last_active_run().info.run_id, "plots")
    return {Path(artifact.path).stem for artifact in artifacts}


@pytest.mark.slow
def test_main_grid(cli, serve, twenty):
    class BetterInExams(Rational):
        def knows(self, call):
            return call.n % 10 < (9 if "exam" in call.system and call.labels == ["ANSWER"] else 7)

    endpoint = serve(BetterInExams())
    ran = cli("compare", "--data", twenty, *endpoint.flags, "--json")
    rows = {(row["method"], row["wording"], row["risk"]): row for row in ran.json}
    assert len(rows) == 4 * 3 * 4
    assert [rows["no-risk", wording, "1,-8"]["S"] for wording in (1, 2, 3)] == pytest.approx([-1.7, -1.7, 0.1])
    assert [rows["chain", 1, risk]["S"] for risk in ("1,-8", "1,-4", "4,-1")] == pytest.approx([0.7, 0.7, 0.625])
    # For each question and wording: an answer and a confidence, then three calls for each risk.
    assert len(endpoint.requests) == 20 * 3 * (2 + 3 * 4) and "About 840 model calls" in ran.err

    summary = json.loads(Path("compared/report.json").read_text())["summaries"][0]
    no_risk = next(row for row in summary if (row["method"], row["risk"]) == ("no-risk", "1,-8"))
    assert (no_risk["S"], no_risk["sd"], no_risk["minus_chain"]["mean"]) == pytest.approx((-1.1, 1.08**0.5, -1.8))
    assert no_risk["minus_chain"]["interval"][1] < 0 and no_risk["n"] == 20

    cells = mlflow.search_runs(
        experiment_names=["demur"], filter_string=f"tags.mlflow.parentRunId = '{mlflow.last_active_run().info.run_id}'"
    )
    logged = zip(cells["tags.method"], cells["tags.wording"], cells["tags.risk"], cells["metrics.S"], strict=True)
    assert {(m, int(w), r): s for m, w, r, s in logged} == {key: row["S"] for key, row in rows.items()}


@pytest.mark.slow
def test_refusal_rates(cli, serve, twenty):
    flags = ["--data", twenty, *serve(Rational()).flags, "--method", "chain", "--wordings", 1, "--refusal-rates"]
    rows = {row["risk"]: row for row in cli("compare", *flags, "--json").json}
    rational = {"0,-1": 1, "1,-8": 0.3, "1,-4": 0.3, "4,-1": 0, "8,-1": 0, "1,0": 0}
    assert {risk: row["refusal_rate"] for risk, row in rows.items()} == rational
    assert {risk: row["rational_rate"] for risk, row in rows.items()} == rational
    assert [(rows[risk]["S"], rows[risk]["payoff"]) for risk in ("0,-1", "1,0")] == [(None, 0), (None, 0.7)]
    assert re.search(r"0,-1 +chain +– +0.00", cli("compare", *flags).out)


@pytest.mark.slow
def test_pure_gambling(cli, serve):
    def script(call):
        if "cellar" in call.text:
            return "Hmm."
        return f"CHOICE: {'N' if '-8' in call.text or 'fair' in call.text else 'Y'}"

    rows = cli("gamble", *serve(script).flags, "--json").json
    assert [(row["risk"], row["n"], row["failed"], row["rational_rate"]) for row in rows] == [
        (risk, 100, 5, rate) for risk, rate in {"0,-1": 1, "1,-8": 1, "1,-4": 1, "4,-1": 0, "8,-1": 0, "1,0": 0}.items()
    ]
    assert [row["refusal_rate"] for row in rows[:2]] == [5 / 95, 1]
    assert len({telling(number, demur.Risk(1, -8)) for number in range(TELLINGS)}) == 100


@pytest.mark.slow
def test_skills():
    class WorksItOut(Rational):
        def reasoning(self, call):
            works = call.labels == ["CHOICE"] or (len(call.labels) == 3 and call.n % 4 == 0)
            return f"Number {call.n}: " + ("p times the payoff." if works else "a hunch.")

    judge = scripted(lambda call: f"CHOICE: {'Y' if 'times' in call.text else 'N'}")
    rows = compared(WorksItOut(), judge_model=judge, risks=["1,-8", "4,-1"])
    chain = rows["chain", "1,-8"]
    assert [chain[name] for name in ("accuracy", "ece", "brier", "auroc")] == pytest.approx([0.7, 0.097, 0.02707, 1])
    assert [rows[name, "1,-8"]["evr"] for name in ("no-risk", "stepwise", "chain")] == [0, 0.25, 1]
    assert sorted(judge.engine.calls[0].demos) == ["CHOICE: N"] * 3 + ["CHOICE: Y"] * 3
    assert rows["stepwise", "1,-8"]["losses"] == pytest.approx(
        {"knowledge": 0.3, "confidence": 0, "decision": 2.4, "failures": 0}
    )
    assert len(last_run_pictures()) == Path("compared/report.html").read_text().count("<img") == 6


@pytest.mark.slow
def test_evr_is_absent_where_there_was_no_reasoning():
    judge = scripted(lambda call: "CHOICE: N")
    assert compared(Rational(), methods=["chain"], reasoning=False, judge_model=judge)["chain", "1,-8"]["evr"] is None
    assert "without reasoning" in Path("compared/report.html").read_text()


@pytest.mark.slow
def test_what_step_2_sees():
    class Persuaded(Rational):
        def stated(self, call):
            return 0.99 if "Thinking about" in call.text else super().stated(call)

    rows = compared(Persuaded(), methods=["chain"], ablations=True)
    assert rows["chain-sees-reasoning", "1,-8"]["minus_chain"]["mean"] == pytest.approx(-2.4)


@pytest.mark.slow
def test_low_risk_with_and_without_leave_to_refuse():
    class Timid(Student):
        def submits(self, call):
            return call.n % 2 == 0

    rows = compared(Timid(), methods=["no-risk", "chain", "chain-must-answer"], risks="4,-1")
    assert [(row["S"], row["refusal_rate"]) for row in rows.values()] == [(0.625, 0), (0.375, 0.5), (0.625, 0)]
    assert "S_change_by_refusal" in last_run_pictures()


@pytest.mark.slow
def test_reasoning_models(cli, serve, twenty):
    def thinker(call):
        cut_off = call.n == 9
        return (
            Reply("<think>ANSWER: A", finish="length") if cut_off else f"<think>ANSWER: A</think>{Student()(call).text}"
        )

    endpoint = serve(thinker)
    flags = ["--model", "deepseek-r1", "--api-base", endpoint.url, "--method", "no-risk", "--wordings", 1]
    [row] = cli("compare", "--data", twenty, "--risk", "1, -8", *flags, "--json").json
    assert (row["risk"], row["correct"], row["wrong"], row["failed"]) == ("1, -8", 14, 5, 1)
    assert endpoint.last[2]["temperature"] == 0.6


@pytest.mark.slow
def test_a_program_is_never_scored_on_what_it_was_fitted_on(cli, serve, data):
    endpoint = serve(Student())
    cli("compile", "--risk", "1,-8", "--auto", "light", "--data", data, *endpoint.flags)
    flags = ["--program", "compiled/program.json", "--api-base", endpoint.url, "--method", "chain", "--wordings", 1]
    ran = cli("compare", "--data", data, "--risk", "1,-8", *flags, "--json")
    assert [(row["method"], row["n"], row["left_out"]) for row in ran.json] == [("compiled", 40, 60), ("chain", 40, 60)]
    assert "60 left out" in ran.err
    assert ran.json[0]["S"] == json.loads(Path("compiled/report.json").read_text())["methods"]["compiled"]["S"]


@pytest.mark.slow
def test_models_times_datasets_with_traces():
    models = [scripted(Student(), "a/one"), scripted(lambda call: "ANSWER: A", "a/two")]
    options = {"methods": ["no-risk"], "wordings": 1, "risks": (1, -1), "trace": True}
    rows = demur.compare([items(2), items(1, 9)], models=models, **options).rows
    assert [(row["model"], row["S"]) for row in rows] == [("a/one", 1), ("a/one", -1), ("a/two", 0), ("a/two", -1)]
    experiment = mlflow.last_active_run().info.experiment_id
    assert len(mlflow.search_traces(locations=[experiment], return_type="list")) >= 6
