import asyncio
import json
import sys

import dspy
import mlflow
import pandas
import pytest

import demur

import modules
from modules import ADAPTERS, Shopkeeper, examples, is_right, lm_at

pytestmark = pytest.mark.slow
KNOWN, UNKNOWN = ({"context": "Shelf 1.", "question": f"What colour is item {n}?"} for n in (1001, 1009))


def guard(module, rows=None, metric=is_right, **options):
    optimizer = demur.RiskOptimizer("1,-8", metric, "answer", **{"auto": "light", "threads": 2} | options)
    return optimizer.compile(module, trainset=examples(150) if rows is None else rows)


@pytest.fixture
def endpoint(serve):
    endpoint = serve(Shopkeeper())
    with dspy.context(lm=lm_at(endpoint)):
        yield endpoint


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("make", [modules.predict, modules.chain_of_thought, modules.react, modules.TwoSteps])
def test_any_module_under_any_adapter_is_guarded_by_its_token_probability_at_no_further_call(endpoint, make, adapter):
    with dspy.context(adapter=ADAPTERS[adapter]()):
        guarded = guard(make(), examples(100))
        guarded.save("program.json")
        loaded = demur.load("program.json", module=make())
        endpoint.requests.clear()
        make()(**KNOWN)
        own = [json.loads(request)["messages"] for request in endpoint.requests]
        endpoint.requests.clear()
        decision = loaded(**KNOWN)
        assert [json.loads(request)["messages"] for request in endpoint.requests] == own
        assert loaded(**UNKNOWN).action == "refuse"
        assert loaded(**UNKNOWN, risk="1,0").action == "answer"
    assert (decision.action, decision.answer, decision.prediction.answer) == ("answer", "green", "green")
    assert decision.raw_confidence == pytest.approx(0.999)
    compiled, came = (guarded.report["methods"][name] for name in ("compiled", "module"))
    assert (compiled["wrong"], compiled["failed"], came["refused"]) == (0, 0, 0)
    assert compiled["refused"] == came["wrong"] > 0
    assert "beats the module as it came" in guarded.report["verdict"]


def test_demonstrations_come_from_right_traces_and_the_student_is_untouched(serve):
    student = modules.TwoSteps()
    student.pick.signature = student.pick.signature.with_instructions("Tuned before.")
    student.set_lm(lm := lm_at(serve(Shopkeeper(needs_demos=True))))
    before = student.dump_state()
    guarded = guard(student, examples(200))
    assert student.dump_state() == before and student.pick.lm is lm and not student.pick.config
    saved = guarded.dump_state()["answer"]["predictors"]["pick"]
    assert saved["signature"]["instructions"] == "Tuned before."
    assert saved["demos"] and all(modules.COLOURS[int(d["question"][20:-1]) % 4] == d["colour"] for d in saved["demos"])
    assert guarded.report["methods"]["compiled"]["S"] > 0.5
    assert "sk-dummy" not in json.dumps(guarded.dump_state()) and "127.0.0.1" not in json.dumps(guarded.dump_state())
    guarded.save("program.json")
    fresh = modules.TwoSteps()
    fresh.set_lm(lm)
    assert demur.load("program.json", module=fresh)(**KNOWN).answer == "green"


def test_a_tuned_module_keeps_its_demonstrations_and_is_not_tested_on_them(serve):
    rows, student = examples(150), modules.predict()
    student.demos, student._compiled = rows[:3], True
    guarded = guard(student, rows, model=lm_at(serve(Shopkeeper(needs_demos=True))))
    assert [demo["question"] for demo in guarded.chain.answer.module.demos] == [row.question for row in rows[:3]]
    assert sum(guarded.report["split"].values()) == 147


def test_a_given_validation_and_test_set_are_used_whole(endpoint):
    optimizer = demur.RiskOptimizer("1,-8", is_right, auto="light")
    guarded = optimizer.compile(
        modules.predict(), trainset=examples(10), valset=examples(60, 100), testset=examples(30, 200)
    )
    assert guarded.report["split"] == {"train": 10, "validation": 60, "test": 30}


def test_without_token_probabilities_the_search_goes_on_and_a_signal_sees_inputs_and_prediction(serve):
    lm = lm_at(serve(Shopkeeper(gives_logprobs=False)))
    stated = guard(modules.predict(), model=lm)
    assert stated.dump_state()["confidence"]["kind"] == "stated" and stated.report["methods"]["compiled"]["wrong"] == 0
    own = guard(modules.predict(), model=lm, signals=[modules.item_is_easy])
    assert (
        own(**KNOWN).signals == {"item_is_easy": 1.0} and own.report["methods"]["compiled"]["calls_per_decision"] == 1
    )


def test_compare_runs_a_guarded_module_on_its_own_inputs_and_metric(endpoint):
    guarded, rows = guard(modules.predict(), out="compiled"), examples(40, 1000)
    options = {"programs": ["compiled"], "risks": ["1,-8"], "methods": ["compiled"], "models": [lm_at(endpoint)]}
    [row] = demur.compare([rows], module=modules.predict(), metric=is_right, **options).rows
    assert row["correct"] == sum(one.action == "answer" for one in guarded.batch(rows)) > 0 == row["failed"]
    [row] = demur.compare([rows], module=modules.predict(), metric=lambda *_: False, **options).rows
    assert row["correct"] == 0 < row["wrong"]
    with pytest.raises(demur.InputError, match="--module"):
        demur.compare([rows], **options)


def test_an_async_module_is_compiled_and_awaited(endpoint):
    guarded = guard(modules.Awaited(), examples(100))
    assert asyncio.run(guarded.acall(**KNOWN)).answer == guarded(**KNOWN).answer == "green"


def test_batches_and_frames_take_the_inputs_and_leave_the_labels_out(endpoint):
    guarded = guard(modules.predict(), examples(100))
    assert [one.action for one in guarded.batch([examples(1, 1001)[0], UNKNOWN])] == ["answer", "refuse"]
    frame = guarded.decide(pandas.DataFrame([KNOWN, UNKNOWN], index=["a", "b"]))
    assert frame.action.to_dict() == {"a": "answer", "b": "refuse"}
    with pytest.raises(demur.InputError, match="'context' is missing"):
        guarded(question="What colour is item 3?")


def test_payoffs_by_label_and_an_error_cap_hold_for_a_module(endpoint):
    guarded = guard(dspy.Predict(modules.Classify), examples(400), refuse_labels=["red"], max_error=0.1)
    assert guarded.report["caps"]["certified"] and guarded(**KNOWN).answer == "green"
    assert "always goes to a person" in guarded(context="Shelf.", question="What colour is item 1000?").reason


class Brittle(modules.TwoSteps):
    def __init__(self, every):
        super().__init__()
        self.every = every

    def forward(self, context, question):
        if int(question[20:-1]) % self.every == 0:
            raise KeyError("no such shelf")
        return super().forward(context, question)


def test_an_exception_is_a_counted_failure_and_one_on_every_row_stops_the_run(endpoint):
    with pytest.raises(demur.ModelError, match=r"first 8 rows.*KeyError at test_risk_optimizer.py.*no such shelf"):
        guard(Brittle(1))
    assert not endpoint.requests
    guarded = guard(Brittle(9))
    assert guarded.report["methods"]["compiled"]["failed"] == guarded.report["methods"]["module"]["failed"] > 0
    assert "no such shelf" in guarded(context="", question="What colour is item 9?").error


def test_a_metric_with_fractions_needs_a_pass_mark(endpoint):
    def overlap(example, prediction, trace=None):
        return 0.9 if is_right(example, prediction) else 0.2

    with pytest.raises(demur.InputError, match="pass_mark"):
        guard(modules.predict(), metric=overlap)
    assert guard(modules.predict(), examples(100), overlap, pass_mark=0.8)(**KNOWN).action == "answer"


def test_loading_needs_a_module_of_the_same_shape(endpoint):
    guard(modules.predict(), examples(100)).save("program.json")
    with pytest.raises(demur.InputError, match="Hand it over"):
        demur.load("program.json")
    with pytest.raises(demur.InputError, match=r"self \(context, question -> answer\).*plan \(question -> plan\)"):
        demur.load("program.json", module=modules.TwoSteps())


def test_a_second_lm_of_the_module_is_metered_and_capped(endpoint, serve):
    planner, student = serve(Shopkeeper()), modules.TwoSteps()
    student.plan.lm = lm_at(planner, "openai/planner")
    report = guard(student, examples(100)).report
    assert {usage["model"]: usage["calls"] for usage in report["usage_by_model"]} == {
        "openai/scripted": len(endpoint.requests),
        "openai/planner": len(planner.requests),
    }
    assert report["methods"]["compiled"]["calls_per_decision"] == 2
    before = len(endpoint.requests) + len(planner.requests)
    guard(student, examples(100, 500), max_calls=150)
    assert len(endpoint.requests) + len(planner.requests) - before <= 150


def test_a_plain_dspy_module_as_a_part_names_the_remedy(data, serve):
    with pytest.raises(demur.InputError, match="RiskOptimizer"):
        demur.compile(data, risk="1,-8", model=lm_at(serve()), parts={"answer": modules.chain_of_thought()})


def test_the_commands_compile_ask_and_export_a_module_with_its_code(cli, serve, tmp_path, monkeypatch):
    endpoint = serve(Shopkeeper())
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "shop_fields.py").write_text('FIELDS = "context, question -> answer"\n')
    (tmp_path / "shop.py").write_text(
        "import dspy\nfrom shop_fields import FIELDS\ndef make(): return dspy.ChainOfThought(FIELDS)\n"
        "def length(inputs, prediction): return len(inputs.context)\n"
    )
    pandas.DataFrame([dict(row) for row in examples(100)]).rename(columns=str.title).to_csv("rows.csv", index=False)
    own = ["--module", "shop:make", "--signal", "shop:length"]
    report = cli(
        "compile", "--data", "rows.csv", "--risk", "1,-8", "--auto", "light", *own, *endpoint.flags, "--json"
    ).json
    assert report["module"] == "ChainOfThought" and report["methods"]["compiled"]["wrong"] == 0
    asking = ["ask", "--program", "compiled", "--api-base", endpoint.url, "--json"]
    assert cli(*asking, json.dumps(KNOWN), *own).json["prediction"]["answer"] == "green"
    assert sum(row["action"] == "answer" for row in cli(*asking, "--data", "rows.csv", *own).lines) == 70
    assert "--module" in cli(*asking, json.dumps(KNOWN)).err

    assert cli("export", "compiled", "--out", "model", *own).code == 0
    for name in ("shop", "shop_fields"):
        (tmp_path / f"{name}.py").unlink()
        del sys.modules[name]
    monkeypatch.setenv("DEMUR_API_BASE", endpoint.url)
    served = mlflow.pyfunc.load_model("model").predict(pandas.DataFrame([KNOWN, UNKNOWN]))
    assert [(row["action"], row["answer"]) for row in served] == [("answer", "green"), ("refuse", None)]
    assert "model/code" in sys.modules["shop_fields"].__file__


def test_a_modules_log_is_labelled_and_refits_it(endpoint):
    guard(modules.predict(), out="compiled")
    week = examples(200, 1000)
    demur.load("compiled", module=modules.predict(), log="log.jsonl").batch(week)
    demur.label("log.jsonl", "compiled", 120)
    options = {"from_program": "compiled", "module": modules.predict(), "metric": is_right, "out": "refitted"}
    with pytest.raises(demur.InputError, match="demur's own decisions"):
        demur.compile("to_label.csv", **options)
    sheet = pandas.read_csv("to_label.csv")
    sheet.assign(truth=sheet.question.map({row.question: row.answer for row in week})).to_csv("done.csv", index=False)
    checked = demur.check("log.jsonl", "compiled", "done.csv", match=lambda guess, accepted: guess in accepted)
    assert checked["measured"]["error_rate"] == pytest.approx(0, abs=0.01)
    report = demur.compile("done.csv", **options).report
    assert report["weighted"] and report["methods"]["compiled"]["S"] == pytest.approx(0.7, abs=0.2)
