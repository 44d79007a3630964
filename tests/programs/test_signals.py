import json
import math
import re
from dataclasses import replace

import dspy
import numpy as np
import pytest

import demur
from demur import InputError, Question, Risk, Task
from demur.eval.scoring.runner import Runner
from demur.models.connect import connect
from demur.optimize.search.assess import Assessment, choose
from demur.optimize.search.optimizer import RiskSearch
from demur.programs.baselines import hand_written_chain
from demur.programs.decision import Belief, Guess
from demur.programs.program import Program
from demur.programs.signals.margin import TokenMargin
from demur.programs.signals.option_order import OrderAgreement
from demur.programs.signals.own import own_signals
from demur.programs.signals.samples import SampleAgreement
from demur.programs.skills.answer import Answer
from demur.programs.skills.confidence import CombinedConfidence

from conftest import ROOT
from scripted import LETTERS, Reply, Student, item, items, scripted

RISK = Risk(1, -8)


class Bluffer(Student):
    """Its token probability says nothing. It follows the right option wherever that stands, or else says A."""

    def token_probability(self, call):
        return 0.99

    def letter(self, call):
        right = re.search(rf"^(\w)\. {item(call.n).answer}$", call.text, re.MULTILINE)[1]
        return right if self.knows(call) else "AB"[call.n % 4 == 0]

    def __call__(self, call):
        return Reply("CORRECT: Yes", 0.9) if "CORRECT:" in call.system else super().__call__(call)


class KnowsWhenAsked(Student):
    def token_probability(self, call):
        return 0.99

    def __call__(self, call):
        if "CORRECT:" in call.system:
            return Reply("CORRECT: Yes", 0.99 if self.knows(call) else 0.6)
        return super().__call__(call)


class Wavers(Student):
    samples = 0

    def token_probability(self, call):
        return 0.99

    def letter(self, call):
        self.samples += bool(call.temperature)
        return LETTERS[self.samples % 4] if call.temperature and not self.knows(call) else super().letter(call)


def is_known(question, reply):
    return 40 * (int(re.search(r"\d+", question)[0]) % 10 < 7) - 3


class OwnModule(dspy.Module):
    def forward(self, question, choices, guess):
        return Belief(0.9 if is_known(question, "") > 0 else 0.2)


def search(script, asked_for=(), trials=4, **options):
    runner = Runner(connect(scripted(script)))
    options = {"demo_sets": 1, "has_logprobs": True, "most_calls": 6, "signals": asked_for} | options
    found = RiskSearch(runner, trials=trials, **options).search(
        hand_written_chain(risk=RISK), items(12), items(90, 100)
    )
    return found, runner


def earns(program, runner):
    return np.mean([RISK.payoff(result.outcome) for result in runner.run(program, items(40, 300), RISK)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "signal", "name"),
    [
        (KnowsWhenAsked, "yes-probability", "yes-probability"),
        (Bluffer, "option-order", "option-order"),
        (Wavers, "samples", "samples"),
        (Bluffer, is_known, "is_known"),
        (Bluffer, OwnModule(), "OwnModule"),
    ],
)
def test_the_search_takes_up_the_signal_that_tells_and_the_program_keeps_it(script, signal, name, tmp_path):
    found, runner = search(script(), [signal])
    assert name in found.winner.confidence.signals and earns(found.baseline, runner) == 0
    Program(found.winner, runner.model.card).save(path := tmp_path / "program.json")
    own = [] if isinstance(signal, str) else [signal]
    assert earns(demur.load(path, runner.model, signals=own), runner) == pytest.approx(0.7)
    if own:
        with pytest.raises(InputError, match=f"your own signal {name}"):
            demur.load(path)


@pytest.mark.slow
def test_a_thorough_search_tries_each_signal_unasked():
    found, _ = search(KnowsWhenAsked(), trials=8)
    assert "yes-probability" in found.winner.confidence.signals


@pytest.mark.slow
@pytest.mark.parametrize(("call_cost", "calls"), [(0.1, 2), (0.8, 1)])
def test_a_signal_must_earn_its_calls(call_cost, calls):
    found, runner = search(KnowsWhenAsked(), ["yes-probability"], call_cost=call_cost)
    assert runner.decide(found.winner, item(1), RISK).spend.calls == calls


def test_the_charge_comes_off_the_score():
    sure = Assessment([1.0] * 100, 1, 0, 3, 0)
    idle = Assessment([0.0] * 100, 0, 0, 1, 0)
    assert (choose([idle, sure]), choose([idle, replace(sure, charge=1.5)])) == (1, 0)


def test_the_margin_looks_at_the_nearest_rival():
    guess = Guess("a", token_probabilities={"a": 0.6, "b": 0.2, "c": 0.1})
    assert TokenMargin()("q", ["a", "b", "c"], guess).probability == pytest.approx(0.75)


def test_fixed_labels_are_rotated_in_the_instructions_and_the_demonstrations():
    task = Task(labels={"1": "low", "2": "high"})
    answer = Answer(task)
    answer.step.demos = [dspy.Example(question="Fire!", choices=["1", "2"], answer="2")]
    lm = scripted(lambda call: "ANSWER: A")
    with dspy.context(lm=lm):
        belief = OrderAgreement(answer)("Smoke", ["1", "2"], Guess("1"))
    [call] = lm.engine.calls
    assert "A. 2: high" in call.system and call.demos == ["ANSWER: A"] and belief.probability == 0
    assert list(answer.step.task.labels) == ["1", "2"]


@pytest.mark.parametrize("checker", [lambda question, reply: 1 / 0, lambda q, r: math.nan, lambda q, r: None])
def test_a_checker_that_gives_no_number_is_a_failure_and_not_an_answer(checker):
    chain = hand_written_chain(risk=RISK)
    chain.confidence = CombinedConfidence(own_signals([checker]))
    result = Runner(connect(scripted(Student()))).decide(chain, item(1), Risk(1, 0))
    assert result.outcome == "failed" and "<lambda>" in result.error


@pytest.mark.slow
def test_a_checker_is_named_on_the_command_line(cli, serve, data, tmp_path):
    (tmp_path / "my_checks.py").write_text(
        "def knows(question, reply):\n    assert 'ANSWER: thing' in reply\n    return int(question[-2]) < 7\n"
    )
    model = ["--api-base", serve(Bluffer()).url, "--signal", "my_checks:knows"]
    flags = ["--risk", "1,-4", "--data", data, "--auto", "light", "--model", "m", "--call-cost", "0.01", "--json"]
    compiled = cli("compile", *flags, *model).json["methods"]["compiled"]
    assert compiled["S"] > 0.5 and compiled["after_call_cost"] == pytest.approx(compiled["S"] - 0.01)
    assert cli("ask", "--program", "compiled", "--data", data, "--json", *model).lines[9]["action"] == "refuse"
    grid = ["--program", "compiled", "--data", data, "--method", "compiled", "--risk", "1,-4", "--json"]
    assert cli("compare", *grid, *model).json[0]["S"] == pytest.approx(compiled["S"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"signals": ["vibes"]}, "not 'vibes'"),
        ({"signals": ["margin"], "optimizer": "mipro"}, "default optimizer"),
        ({"call_cost": -1}, "--call-cost"),
        ({"max_error": 0}, "--max-error"),
        ({"max_error": 0.1, "parts": {"expected_value": OwnModule()}}, "certified threshold"),
        ({"test_rows": 1}, "at least 4"),
    ],
)
def test_bad_options_stop_before_any_call(options, words):
    lm = scripted(Student())
    with pytest.raises(InputError, match=words):
        demur.compile(items(50), risk=RISK, model=lm, **options)
    assert not lm.engine.calls


@pytest.mark.slow
def test_under_an_error_cap_a_signal_earns_its_place_even_where_a_blind_guess_gains():
    runner = Runner(connect(scripted(KnowsWhenAsked())))
    options = {"trials": 3, "demo_sets": 1, "has_logprobs": True, "signals": ["yes-probability"]}
    for cap, calls in ((None, 1), (0.1, 2)):
        student = hand_written_chain(risk=Risk(4, -1))
        winner = RiskSearch(runner, max_error=cap, **options).search(student, items(12), items(90, 100)).winner
        assert runner.decide(winner, item(1), RISK).spend.calls == calls


@pytest.mark.slow
def test_a_signal_that_always_fails_is_reported():
    options = {"risk": RISK, "model": scripted(Student()), "auto": "light", "test_rows": 4, "validation_rows": 8}
    report = demur.compile(items(50), signals=[lambda reply: 1], **options).report
    assert any("failed on most questions" in note and "<lambda>" in note for note in report["notes"])


def test_an_unreadable_sample_counts_against_the_guess():
    replies = iter(["ANSWER: A", "I am not sure.", "ANSWER: A"])
    with dspy.context(lm=scripted(lambda call: next(replies))):
        assert SampleAgreement(Answer())("q", ["a", "b"], Guess("a")).probability == 2.5 / 4


def test_a_program_of_format_2_sends_the_same_prompts_and_decides_as_it_did():
    folder = ROOT / "tests/fixtures/format-2"
    expected = json.loads((folder / "every-signal.expected.json").read_text())
    lm = scripted(Bluffer())
    asked = Question(**expected["question"])
    decision = demur.load(folder / "every-signal.json", lm)(asked.question, asked.choices)
    assert [call.messages for call in lm.engine.calls] == expected["prompts"]
    assert (decision.action, decision.confidence) == (expected["action"], pytest.approx(expected["confidence"]))
