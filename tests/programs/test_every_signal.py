"""The checks that every registered signal must pass. A new signal gets them by being registered."""

import json
import math
from dataclasses import replace

import dspy
import pytest

import demur
from demur import Risk, Task
from demur.eval.scoring.runner import Runner
from demur.models.connect import connect
from demur.optimize.calibration.chain import fitted, raw_results
from demur.optimize.search.candidates import Recipe, Space
from demur.optimize.search.demos import Demonstrations
from demur.programs.decision import Belief
from demur.programs.program import Program
from demur.programs.signals import registry
from demur.programs.signals.registry import Setting, Signal, registered
from demur.programs.skills.answer import Answer

from conftest import ROOT
from scripted import Reply, Student, item, items, scripted

RISK = Risk(1, -8)
each_signal = pytest.mark.parametrize("signal", registered().values(), ids=registered())


def script(call):
    return Reply("CORRECT: Yes", 0.9) if "CORRECT:" in call.system else Student()(call)


def read(signal, lm, **changes):
    asked, answer = item(1), Answer(logprobs=True, states_confidence=signal.name == "same-reply")
    with dspy.context(lm=lm):
        guess = replace(answer(asked.question, list(asked.choices)), **changes)
        return signal.made(Setting(Task(), answer))(question=asked.question, choices=list(asked.choices), guess=guess)


@each_signal
def test_it_gives_a_number_for_the_calls_that_it_states(signal):
    belief = read(signal, lm := scripted(script))
    assert isinstance(belief, Belief) and 0 <= belief.probability <= 1 and math.isfinite(belief.score or 0)
    assert len(lm.engine.calls) == 1 + signal.calls and signal.__doc__


@each_signal
def test_it_fails_without_token_probabilities_exactly_if_it_says_that_it_needs_them(signal):
    lm = scripted(lambda call: replace(script(call), probability=None))
    if "token probabilities" in signal.needs:
        with pytest.raises(dspy.DSPyError, match="token probabilities"):
            read(signal, lm)
    else:
        assert isinstance(read(signal, lm), Belief)


@each_signal
def test_the_search_offers_it_only_where_its_needs_are_met(signal):
    space = Space(Task(free_text=True), RISK, 0, False, False, asked_for=[signal.name], most_calls=6)
    if {"token probabilities", "options", "several outputs"} & set(signal.needs):
        with pytest.raises(demur.InputError, match=f"--signal {signal.name} cannot be used"):
            space.check()
    else:
        assert signal.name in space.planned(4, space.cheapest, thorough=False).signals


def survives_saving(name, path):
    runner = Runner(connect(scripted(script)))
    demos = Demonstrations(items(8), Task(), RISK, runner, 0, reasoning=False)
    chain = Space(Task(), RISK, 1, True, False, asked_for=[name]).build(Recipe(signal=name, confidence_demos=1), demos)
    chain = fitted(chain, raw_results(chain, items(10, 100), runner))
    Program(chain, runner.model.card).save(path)
    loaded = demur.load(path, runner.model)
    assert loaded.dump_state() == json.loads(path.read_bytes()) and f'"kind": "{name}"' in path.read_text()
    before, after = (runner.run(program, items(3, 6), RISK) for program in (chain, loaded))
    assert before == after and not any(result.error for result in after)


@each_signal
def test_a_saved_program_reads_it_as_before(signal, tmp_path):
    survives_saving(signal.name, tmp_path / "program.json")


def test_the_signal_in_contributing_needs_no_other_change(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_registered", dict(registered()))
    page = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    before = set(registered())
    exec(page.partition("```python")[2].partition("```")[0], {})
    [name] = set(registered()) - before
    survives_saving(name, tmp_path / "program.json")
    with pytest.raises(ValueError, match="Two signals"):
        registry.register(type("Twin", (Signal,), {"name": name}))
