"""Files of program format 3 and policy format 2 open, send the same prompts and decide as they did."""

import json
import math
from contextlib import closing

import dspy
import pytest

import demur
from demur.models.model import Model, ModelCard

import modules
from conftest import ROOT
from endpoint import Endpoint
from routing import stored_words
from scripted import Reply, item, scripted

FIXTURES = ROOT / "tests/fixtures"


class OneLetter(Reply):
    def as_completion(self, call):
        completion = super().as_completion(call)
        tops = [{"token": token, "logprob": math.log(p)} for token, p in ((" B", 0.97), (" A", 0.02))]
        completion["choices"][0]["logprobs"] = {"content": [tops[0] | {"top_logprobs": tops}]}
        return completion


def of_a_cascade(path):
    small = scripted(lambda call: Reply("ANSWER: A", 0.9999 if call.n == 1 else 0.5), "x/small")
    big = scripted(lambda call: Reply("ANSWER: B", 0.9999 if call.n == 2 else 0.5), "x/big")
    program = demur.load(path, lm={"x/small": small, "x/big": big})
    decisions = [program(item(n).question, item(n).choices) for n in (1, 2, 3)]
    return {
        "prompts": [call.messages for lm in (small, big) for call in lm.engine.calls],
        "decisions": [[d.action, d.model, d.best_guess, round(d.confidence, 3)] for d in decisions],
    }


def of_a_logged_cascade(path):
    seen = [{}, {"small": 0.999}, {"small": 0.8}, {"small": 0.8, "big": 0.995}, {"small": 0.6, "big": 0.6}]
    return [[step.action, step.model] for step in map(demur.load_policy(path).step, seen)]


def of_a_module(path):
    """DSPy writes a module's prompts, so only what goes into them is pinned."""
    with closing(Endpoint(modules.Shopkeeper(needs_demos=True))) as server, dspy.context(lm=modules.lm_at(server)):
        program = demur.load(path, module=modules.TwoSteps())
        decisions = [program(context="Shelf 1.", question=f"What colour is item {n}?") for n in (1001, 1009)]
    return {
        "demos": [demo["question"] for demo in program.chain.answer.module.pick.demos],
        "decisions": [[d.action, d.best_guess, round(d.confidence, 3)] for d in decisions],
    }


OTHER_KINDS = {
    "format-3/cascade.json": of_a_cascade,
    "format-3/module.json": of_a_module,
    "policy-2/cascade.json": of_a_logged_cascade,
}


def observed(name):
    path = FIXTURES / name
    if name in OTHER_KINDS:
        return OTHER_KINDS[name](path)
    if name.startswith("policy"):
        return [
            demur.load_policy(path).decide(confidence, id=n).action for confidence in (0.5, 0.7, 1) for n in range(8)
        ]
    lm = scripted(lambda call: OneLetter(" B") if "sheet" in name else Reply("ANSWER: fraud", 0.9))
    program = demur.load(path, Model(lm, ModelCard(**json.loads(path.read_bytes())["model"])), embedder=stored_words)
    asked = (
        [("Which is red?", ["Sky", "Blood", "Grass"])]
        if "sheet" in name
        else [("item 9 about something",), ("item 8 about legal legal-1",)]
    )
    decisions = [program(*request) for request in asked]
    return {
        "prompts": [call.messages for call in lm.engine.calls],
        "decisions": [[d.action, d.best_guess, [round(p, 3) for p in d.probabilities.values()]] for d in decisions],
    }


@pytest.mark.parametrize("name", ["format-3/sheet.json", "format-3/memory.json", "policy-2/tied.json", *OTHER_KINDS])
def test_a_stored_file_behaves_as_it_did(name):
    assert observed(name) == json.loads((FIXTURES / name).with_suffix(".expected.json").read_bytes())
