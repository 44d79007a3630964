"""Files of program format 3 and policy format 2 open, send the same prompts and decide as they did."""

import json
import math

import pytest

import demur
from demur.models.model import Model, ModelCard

from conftest import ROOT
from routing import words
from scripted import Reply, scripted

FIXTURES = ROOT / "tests/fixtures"


class OneLetter(Reply):
    def as_completion(self, call):
        completion = super().as_completion(call)
        tops = [{"token": token, "logprob": math.log(p)} for token, p in ((" B", 0.97), (" A", 0.02))]
        completion["choices"][0]["logprobs"] = {"content": [tops[0] | {"top_logprobs": tops}]}
        return completion


def observed(name):
    path = FIXTURES / name
    if name.startswith("policy"):
        return [
            demur.load_policy(path).decide(confidence, id=n).action for confidence in (0.5, 0.7, 1) for n in range(8)
        ]
    lm = scripted(lambda call: OneLetter(" B") if "sheet" in name else Reply("ANSWER: fraud", 0.9))
    program = demur.load(path, Model(lm, ModelCard(**json.loads(path.read_bytes())["model"])), embedder=words)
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


@pytest.mark.parametrize("name", ["format-3/sheet.json", "format-3/memory.json", "policy-2/tied.json"])
def test_a_stored_file_behaves_as_it_did(name):
    assert observed(name) == json.loads((FIXTURES / name).with_suffix(".expected.json").read_bytes())
