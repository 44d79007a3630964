import json
import pickle
from pathlib import Path

import cloudpickle
import mlflow
import pandas
import pytest

import demur

from endpoint import error
from routing import LABELS, tickets, words
from scripted import Reply, Student, item, items, scripted, write_items

pytestmark = pytest.mark.slow
COSTS = {"small": 0.01, "big": 0.2}


class Knowing(Student):
    def __init__(self, tenths):
        self.tenths, self.is_down = tenths, False

    def knows(self, call):
        return call.n % 10 < self.tenths

    def __call__(self, call):
        return error(400, "out of order") if self.is_down else super().__call__(call)


def ask(program, n, **more):
    return program(item(n).question, item(n).choices, **more)


def compiled(small=6, big=9, **options):
    models = [scripted(Knowing(big), "x/big"), scripted(Knowing(small), "x/small")]
    defaults = {"risk": "1,-8", "auto": "light", "model_cost": COSTS, "threads": 1, "demos": False}
    return demur.compile(items(options.pop("rows", 250)), model=models, **defaults | options), models


def test_two_servers_become_one_program_that_loads_batches_exports_and_keeps_their_keys_apart(cli, serve, monkeypatch):
    small, big = serve(Knowing(6)), serve(Knowing(9))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-shared")
    monkeypatch.setenv("DEMUR_API_KEY_BIG", "dummy-big")
    models = ["--model", "big", "--api-base", big.url, "--model", "small", "--api-base", small.url]
    costs = ["--model-cost", "small=0.01", "--model-cost", "big=0.2"]
    data = write_items(Path("items.jsonl"), 250)
    job = ["compile", "--data", data, "--risk", "1,-8", "--auto", "light", "--no-demos", *models, *costs]
    planned = cli(*job, "--dry-run", "--json").json["estimate"]
    assert not small.requests and not big.requests
    assert "small → big (chosen)" in cli(*job).out
    report = json.loads(Path("compiled/report.json").read_bytes())
    assert report["calls"] == len(small.requests) + len(big.requests) <= planned["most_calls"]
    *singles, cascade = report["cascade"]["candidates"]
    ended = cascade["ended"]
    assert ended["small"] > 0.4 and ended["big"] > 0.2 and ended["a person"] == pytest.approx(0.1, abs=0.05)
    assert cascade["cost"] == pytest.approx(0.01 + 0.2 * (1 - ended["small"]))
    assert cascade["after_costs"] > max(single["after_costs"] for single in singles)
    runs = mlflow.search_runs(experiment_names=["demur"], filter_string="tags.kind = 'model'")
    assert {"small", "big", "small → big"} <= set(runs["tags.mlflow.runName"])
    assert "127.0.0.1" not in Path("compiled/program.json").read_text()

    for addresses in ({"small": small.url, "big": big.url}, [big.url, small.url]):
        program = demur.load("compiled", api_base=addresses)
        decisions = program.batch({"question": q.question, "choices": q.choices} for q in map(item, (1002, 1007, 1009)))
        assert [(one.action, one.model) for one in decisions] == [
            ("answer", "small"),
            ("answer", "big"),
            ("refuse", "big"),
        ]
    assert (small.last[1]["Authorization"], big.last[1]["Authorization"]) == (
        "Bearer no-key-needed",
        "Bearer dummy-big",
    )
    pickled = cloudpickle.dumps(program)  # as DSPy does: its signatures are classes made at run time
    assert b"dummy" not in pickled and ask(pickle.loads(pickled), 1007).model == "big"
    assert ask(program, 1007, risk="0.1,-0.1").model == "small"  # the big model now costs more than is at stake
    with pytest.raises(demur.InputError, match="DEMUR_API_BASE_BIG"):
        ask(demur.load("compiled", api_base={"small": small.url}), 1002)

    small.script.is_down = True
    assert (ask(program, 1002).model, list(ask(program, 1002).failures)) == ("big", ["small"])
    small.script.is_down, big.script.is_down = False, True
    assert "out of order" in ask(program, 1007).error and ask(program, 1002).error is None
    big.script.is_down = False

    named = ["--api-base", f"small={small.url}", "--api-base", f"big={big.url}"]
    assert {row["model"] for row in cli("ask", "--program", "compiled", "--data", data, *named, "--json").lines} == {
        "small",
        "big",
    }
    assert cli("export", "compiled", "--out", "model").code == 0
    monkeypatch.setenv("DEMUR_API_BASE_SMALL", small.url)
    monkeypatch.setenv("DEMUR_API_BASE_BIG", big.url)
    request = pandas.DataFrame([{"question": item(1007).question, "choices": list(item(1007).choices)}])
    assert mlflow.pyfunc.load_model("model").predict(request)[0]["model"] == "big"


def test_a_single_model_is_chosen_where_handing_up_gains_nothing():
    (program, report), (big, _) = vars((made := compiled(small=8, big=8))[0]).values(), made[1]
    assert report["cascade"]["chosen"] == ["x/small"] and "No cascade beat it" in report["notes"][0]
    calls = len(big.engine.calls)
    assert ask(program, 1009).model == "x/small" and len(big.engine.calls) == calls


def test_caps_hold_for_the_cascade_as_a_whole():
    result, _ = compiled(rows=600, risk="1,-1", max_error=0.08)
    assert result.report["caps"]["certified"] and result.report["cascade"]["chosen"] == ["x/small", "x/big"]
    assert result.report["methods"]["compiled"]["wrong"] == 0
    assert [ask(result.program, n, risk="1,0").action for n in (1007, 1009)] == ["answer", "refuse"]


def test_the_cap_on_calls_is_for_all_models_together():
    result, models = compiled(max_calls=300)
    assert result.report["calls"] == sum(len(model.engine.calls) for model in models) <= 300


def test_dollar_payoffs_are_charged_the_listed_prices_of_the_measured_tokens(monkeypatch):
    from demur.models.prices import Price

    monkeypatch.setattr("demur.models.costs.price_of", lambda card: Price(1e-3 if "big" in card.name else 1e-5, 1e-3))
    costs = compiled(model_cost="usd")[0].report["cascade"]["costs"]
    assert costs == pytest.approx({"x/big": 0.11, "x/small": 0.011})
    monkeypatch.undo()
    with pytest.raises(demur.InputError, match="price of x/big is not known"):
        compiled(model_cost="usd", dry_run=True)


def test_a_memory_is_the_free_first_stage():
    def expert(call):
        if call.labels != ["ANSWER"]:
            return Student()(call).text.replace("ANSWER: ", "ANSWER: billing\nX: ")
        return Reply(f"ANSWER: {LABELS[call.n % 4]}", 0.999)

    lm = scripted(expert)
    result = demur.compile(tickets(400), risk="1,-8", model=lm, model_cost={"model": 0.2}, embedder=words, auto="light")
    assert result.report["cascade"]["chosen"] == ["memory", "scripted/model"]
    result.program.save("program.json")
    program = demur.load("program.json", lm, embedder=words)
    decisions = program.batch(["item 1002 about fraud fraud-1", "item 1003 about something"])
    assert [(one.answer, one.model) for one in decisions] == [("fraud", "memory"), ("legal", "scripted/model")]


def test_a_refit_weighs_the_stages_anew():
    _, (big, small) = compiled()
    small.engine.script.tenths = 0
    options = {"from_program": "compiled", "model": [big, small], "auto": "light", "out": "refitted"}
    with pytest.raises(demur.InputError, match="--model-cost again"):
        demur.compile(items(250, 1000), **options)
    report = demur.compile(items(250, 1000), model_cost=COSTS, **options).report
    assert report["cascade"]["chosen"] == ["x/big"] and report["methods"]["previous"]["n"] == 100


def test_compare_runs_a_cascade_beside_each_of_its_models_and_charges_every_call():
    result, (big, small) = compiled()
    options = {"programs": ["compiled"], "risks": ["1,-8"], "methods": ["no-risk"], "wordings": 1}
    rows = demur.compare([items(60, 2000)], models=[big, small], **options).rows
    by_name = {(row["model"], row["method"]): row for row in rows}
    assert by_name["x/big", "compiled"]["S"] == by_name["x/small", "compiled"]["S"]
    assert 1 < by_name["x/big", "compiled"]["calls_per_decision"] < 2
    alone = by_name["x/big", "no-risk"]
    assert alone["S"] - alone["after_call_cost"] == pytest.approx(result.program.chain.handover.stages[-1].cost)
    with pytest.raises(demur.InputError, match="Give --model for each"):
        demur.compare([items(20, 2000)], models=[big], **options)
