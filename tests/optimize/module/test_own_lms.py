"""Modules that are nested, that choose their own LM, or that are judged by a model."""

import logging
import shlex
import sys
from collections import Counter
from pathlib import Path

import dspy
import pandas
import pytest

import demur

import modules
from modules import Shopkeeper, examples, is_right, lm_at

pytestmark = pytest.mark.slow
KNOWN = {"context": "Shelf 1.", "question": "What colour is item 1001?"}


def guard(module, metric=is_right, rows=None, **options):
    optimizer = demur.RiskOptimizer("1,-8", metric, **{"auto": "light", "threads": 1} | options)
    return optimizer.compile(module, trainset=rows or examples(60))


@pytest.fixture
def configured(serve):
    endpoint = serve(Shopkeeper())
    with dspy.context(lm=lm_at(endpoint)):
        yield endpoint


class Holder(dspy.Module):
    def __init__(self, inner):
        self.inner = inner

    def forward(self, context, question):
        return self.inner(context=context, question=question)


def tuned(module):
    for predictor in module.predictors():
        predictor.demos, predictor.signature = examples(2, 5000), predictor.signature.with_instructions("Tuned.")
    module._compiled = True
    return module


class Choosing(Holder):
    def __init__(self, lm, name="lm"):
        self.inner, self.name = modules.predict(), name
        setattr(self, name, lm)

    def forward(self, context, question):
        with dspy.context(lm=getattr(self, self.name)):
            return super().forward(context, question)


def test_a_tuned_part_is_saved_and_its_shape_is_checked(configured):
    student = Holder(tuned(modules.chain_of_thought()))
    guard(student).save("program.json")
    assert student.inner._compiled
    [loaded] = demur.load("program.json", module=Holder(modules.chain_of_thought())).chain.answer.predictors()
    assert loaded.signature.instructions == "Tuned." and loaded.demos == [dict(row) for row in examples(2, 5000)]
    with pytest.raises(demur.InputError, match="this module has"):
        demur.load("program.json", module=Holder(tuned(modules.TwoSteps())))


def test_the_lm_that_a_module_holds_is_its_model(configured, serve):
    own = serve(Shopkeeper())
    student = Choosing(lm := lm_at(own, "openai/mine"))
    guarded = guard(student)
    assert (guarded.card.name, guarded.report["calls"]) == ("openai/mine", len(own.requests))
    assert "usage_by_model" not in guarded.report and not configured.requests and student.lm is lm
    guarded.save("program.json")
    decision = demur.load("program.json", module=student)(**KNOWN)
    assert (decision.model, decision.answer, decision.raw_confidence) == ("openai/mine", "green", pytest.approx(0.999))


@pytest.mark.parametrize("name", ["lm", "writer"])
def test_a_named_model_takes_the_place_of_the_held_one(serve, name):
    own, named = serve(Shopkeeper()), serve(Shopkeeper())
    student = Choosing(lm_at(own, "openai/mine"), name)
    guard(student, model=(lm := lm_at(named, "openai/named"))).save("program.json")
    assert demur.load("program.json", lm, module=student)(**KNOWN).answer == "green"
    assert named.requests and not own.requests


def test_each_step_keeps_its_own_lm_beside_a_bound_writer(configured, serve):
    class Planned(modules.TwoSteps):
        def forward(self, context, question):
            with dspy.context(lm=self.planner):
                self.plan(question=question)
            return super().forward(context, question)

    writer, planner, student = serve(Shopkeeper()), serve(Shopkeeper()), Planned()
    student.pick.lm, student.planner = lm_at(writer, "openai/writer"), lm_at(planner, "openai/planner")
    assert {usage["model"]: usage["calls"] for usage in guard(student).report["usage_by_model"]} == {
        "openai/writer": len(writer.requests),
        "openai/planner": len(planner.requests),
        "openai/scripted": len(configured.requests),
    }
    assert len(planner.requests) == len(configured.requests)


def test_a_module_that_never_calls_the_main_model_gets_a_warning(configured, serve, capsys):
    guard(Choosing(lm_at(serve(Shopkeeper()), "openai/mine"), "writer"))
    assert "called openai/mine by itself, and never openai/scripted" in capsys.readouterr().err


def test_a_judge_scores_each_prediction_once_and_counts_towards_the_cap_alone(configured, serve):
    judge, judged = serve(Shopkeeper()), Counter()

    def metric(example, prediction, trace=None):
        judged[example.question, prediction.answer] += 1
        modules.predict()(**example.inputs(), lm=lm_at(judge, "openai/judge"))
        return is_right(example, prediction)

    report = guard(modules.predict(), metric, cache=False).report
    assert set(judged.values()) == {1} and report["methods"]["compiled"]["calls_per_decision"] == 1
    assert report["calls"] == (before := len(configured.requests) + len(judge.requests))
    guard(modules.predict(), metric, examples(150), cache=False, max_calls=150)
    assert len(configured.requests) + len(judge.requests) - before <= 150


def test_the_output_is_answer_where_the_examples_have_one_and_none_is_a_plain_failure(configured):
    class Sometimes(modules.TwoSteps):
        def forward(self, context, question):
            return super().forward(context, question) if context else dspy.Prediction(answer=None)

    guarded = guard(Sometimes(), metric=None)
    assert guarded(**KNOWN).answer == "green"
    assert "'answer' is None" in guarded(**KNOWN | {"context": ""}).error


def test_tracking_usage_draws_no_complaint_from_dspy(configured, data, serve, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dspy"), "propagate", True)
    with dspy.context(track_usage=True):
        assert guard(modules.predict())(**KNOWN).get_lm_usage() is not None
        demur.compile(data, risk="1,-8", auto="light", model=lm_at(serve()))
    assert "Failed to set LM usage" not in caplog.text


def test_the_suggested_command_runs_with_the_users_own_code(cli, serve, monkeypatch):
    endpoint = serve(Shopkeeper())
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_step.py").write_text(
        "from demur.programs.skills.expected_value import ExactExpectedValue\nclass Last(ExactExpectedValue): ...\n"
    )
    pandas.DataFrame([dict(row) for row in examples(60)]).to_csv("rows.csv", index=False)
    own = ["--module", "modules:predict", "--signal", "modules:item_is_easy", "--part", "expected_value=own_step:Last"]
    ran = cli("compile", "--data", "rows.csv", "--risk", "1,-8", "--auto", "light", *own, *endpoint.flags)
    [line] = [line for line in ran.out.splitlines() if "demur ask" in line]
    assert shlex.join(own) in line
    command = shlex.split(line.replace("URL", endpoint.url).replace("FILE", "rows.csv"))[1:]
    decisions = cli(*command, "--json").lines
    assert Counter(decision["action"] for decision in decisions) == {"answer": 42, "refuse": 18}, decisions[0]
