import json
import math
from dataclasses import replace

import numpy as np
import pytest

import demur
from demur import Risk
from demur.eval.scoring.runner import Result, Runner
from demur.models.connect import connect
from demur.optimize.calibration.calibrator import fit_bias, fit_calibrator, fit_combiner
from demur.optimize.calibration.chain import evidence, fitted, raw_results
from demur.optimize.calibration.table import Table
from demur.programs.chain import Chain
from demur.programs.program import Program
from demur.programs.signals.own import own_signals
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.answer import Answer
from demur.programs.skills.confidence import CombinedConfidence
from demur.programs.skills.expected_value import ExactExpectedValue

from scripted import Reply, Student, item, items, scripted


def table_of(results):
    return Table.of_results([results], demur.Task())[0]


def test_the_combiner_uses_two_signals_and_ignores_noise_and_backward_ones():
    rng = np.random.default_rng(0)
    odds = rng.normal(size=(3000, 4))
    right = rng.random(3000) < 1 / (1 + np.exp(-odds @ [2, 1, 0, -1]))
    readings = [dict(zip("abcd", 1 / (1 + np.exp(-row)), strict=True)) for row in odds]
    results = [Result(item(n), "refused", "", right[n], 0.5, signals=row) for n, row in enumerate(readings)]
    weights = [weight.weight for weight in fit_combiner(table_of(results)).weights.values()]
    assert weights == pytest.approx([1.7, 0.85, 0, 0], abs=0.2) and min(weights) > 0


RISK = Risk(1, -8)


def chain_with(confidence):
    return Chain(Answer(logprobs=True), confidence, ExactExpectedValue(), risk=RISK)


@pytest.mark.slow
def test_token_probabilities_near_1_keep_their_order_in_a_compile():
    class NearlySure(Student):
        def token_probability(self, call):
            return 1 - (1e-13 if self.knows(call) else 1e-10)

    fields = demur.compile(items(150), risk=RISK, model=scripted(NearlySure()), auto="light").report["methods"]
    assert fields["compiled"]["S"] == fields["compiled"]["accuracy"] > 0.5


def test_any_rising_rescaling_of_a_signal_gives_the_same_decisions(tmp_path):
    runner, decided = Runner(connect(scripted(Student()))), []
    for rescale in (float, lambda x: x * 1e-20, lambda x: x * 1e20, lambda x: x + 1e10, lambda x: -math.exp(-9 * x)):

        def signal(question, reply, rescale=rescale):
            return rescale(10 - int(question[-2]))

        chain = chain_with(CombinedConfidence(own_signals([signal])))
        Program(fitted(chain, raw_results(chain, items(100), runner)), runner.model.card).save(tmp_path / "p.json")
        results = runner.run(demur.load(tmp_path / "p.json", runner.model, signals=[signal]), items(10, 500), RISK)
        decided.append([(result.outcome, result.confidence) for result in results])
    assert all(each == decided[0] for each in decided)
    assert [outcome for outcome, _ in decided[0]][:5] == ["correct"] * 5 and decided[0][-1][0] == "refused"


def test_many_useless_signals_do_not_look_telling_to_the_calibrator():
    rng, tops = np.random.default_rng(0), []
    chain = chain_with(CombinedConfidence({str(n): TokenProbability() for n in range(20)}))
    for _ in range(8):
        readings = [dict(zip(chain.confidence.signals, row, strict=True)) for row in rng.random((80, 20))]
        results = [Result(item(n), "refused", "", n % 10 < 6, 0.5, signals=row) for n, row in enumerate(readings)]
        tops.append(max(fitted(chain, results).calibrator.probabilities))
    assert np.mean(tops) < 0.75


def guessed(rng, count, sharpness=1.0, bias=0.0):
    """Results of a model whose true chances are known, and whose token probabilities distort them."""
    results = []
    for row, scores in zip(items(count), rng.normal(0, 2, (count, 4)), strict=True):
        true, tokens = (np.exp(s) / np.exp(s).sum() for s in (scores, sharpness * scores + bias))
        asked, guess = replace(row, answer=str(rng.choice(row.choices, p=true))), row.choices[tokens.argmax()]
        shares = dict(zip(row.choices, tokens.tolist(), strict=True))
        results.append(
            Result(asked, "refused", guess, guess == asked.answer, shares[guess], token_probabilities=shares)
        )
    return results


def test_runners_up_are_calibrated_or_not_shown_and_never_pass_the_guess():
    table = table_of(guessed(np.random.default_rng(0), 3000, sharpness=4))
    new = table[1000:]
    beliefs = fit_calibrator(table[:1000]).read(new.scores[0])
    second = beliefs.rivals.argmax(axis=1)
    assert beliefs.chance_of(second).mean() == pytest.approx(new.is_right(second).mean(), abs=0.02)
    assert (beliefs.distribution().argmax(axis=1) == beliefs.guess).all()
    assert beliefs.distribution().sum(axis=1) == pytest.approx(1)
    assert not fit_calibrator(table[:6]).read(new.scores[0]).rivals.any()


def test_a_bias_among_the_letters_is_taken_out_and_none_is_made_up(tmp_path):
    rng, bias = np.random.default_rng(0), np.array([3.0, 0, 0, -3])
    assert fit_bias(table_of(guessed(rng, 1000, 2, bias))) == pytest.approx(bias, abs=0.5)
    assert sum(bool(fit_bias(table_of(guessed(rng, 100, 3)))) for _ in range(20)) <= 2

    chain, new = fitted(chain_with(TokenProbability()), guessed(rng, 150, 2, bias)), guessed(rng, 2000, 2, bias)
    assert evidence(chain, new)[1].mean() - np.mean([r.guess_is_right for r in new]) > 0.03
    lm = scripted(lambda call: Reply("ANSWER: A", 0.6))
    Program(chain, connect(lm).card).save(path := tmp_path / "program.json")
    assert demur.load(path, lm)("Which?", list("wxyz")).best_guess == "x"
    assert json.loads(path.read_text())["format"] == 4
