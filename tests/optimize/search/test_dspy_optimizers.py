import json
import re

import dspy
import pytest

import demur
from demur.eval.scoring.runner import Runner
from demur.models.connect import connect
from demur.optimize.search.dspy_optimizers import OPTIMIZERS, tune
from demur.programs.baselines import hand_written_chain

from scripted import Student, item, items, scripted

HINT = "Mind the last digit."


def with_proposals(student):
    """Also plays the model that DSPy's optimizers ask for new instructions."""

    def script(call):
        if call.labels:
            return student(call)
        wanted = re.findall(r"`(\w+)`", call.system.partition("output fields")[2].partition("All interactions")[0])
        if "JSON" in call.text:
            return json.dumps(dict.fromkeys(wanted, HINT))
        advice = json.dumps(dict.fromkeys(("answer.step", "confidence.step", "expected_value.step"), HINT))
        return "\n".join(f"<{name}>{advice if name == 'module_advice' else HINT}</{name}>" for name in wanted)

    return script


def tuned(name, student):
    runner = Runner(connect(scripted(with_proposals(student))))
    return tune(name, hand_written_chain(risk=demur.Risk(1, -8)), items(16), items(10, 100), runner, trials=4, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_no_optimizer_takes_a_wrong_answer_as_a_demonstration(name):
    class MostlyWrong(Student):
        """Its best try at a question is often a wrong guess that it refused."""

        def knows(self, call):
            return call.n % 4 == 0

        def submits(self, call):
            return self.knows(call) or call.n % 2 == 0

    demos = tuned(name, MostlyWrong()).answer.step.demos
    assert [demo.answer for demo in demos] == [item(int(re.search(r"\d+", d.question)[0])).answer for d in demos]
    assert demos or name != "bootstrap"


@pytest.mark.parametrize("name", ["random-search", "mipro", "gepa", "simba"])
def test_no_optimizer_prefers_a_crashed_candidate(name, monkeypatch):
    """Every changed candidate raises; the unchanged one works, though its S is far below 0."""
    original = [step.signature.instructions for step in hand_written_chain().predictors()]

    def is_changed(chain):
        steps = chain.predictors()
        return any(step.demos for step in steps) or [step.signature.instructions for step in steps] != original

    chain_type = type(hand_written_chain())
    decide = chain_type.decide
    monkeypatch.setattr(chain_type, "decide", lambda self, *args: 1 / 0 if is_changed(self) else decide(self, *args))
    assert not is_changed(tuned(name, Student()))


@pytest.mark.slow
def test_learnt_instructions_survive_saving():
    class NeedsTheHint(Student):
        def knows(self, call):
            return HINT in call.system or call.n % 10 < 3

    lm = scripted(with_proposals(NeedsTheHint()))
    report = demur.compile(items(100), risk="1,-8", model=lm, optimizer="gepa", auto="light", reasoning=False).report
    assert report["methods"]["compiled"]["S"] == 1
    with dspy.context(lm=None):
        assert demur.load("compiled", lm)(item(9).question, item(9).choices).answer == item(9).answer
