"""Figures that users act on, against their right values."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from dspy.lm15 import TokenLogprob
from scipy.special import expit

import demur
from demur import Risk
from demur.eval.results import Result, Runner
from demur.eval.score import comparison, score
from demur.eval.tables import gap, losses_table
from demur.eval.verdict import verdict
from demur.models.connect import connect
from demur.optimize.calibrate import answers
from demur.optimize.fitting import fitted, raw_results, reread
from demur.optimize.weights import fit_bias, fit_runners_up
from demur.programs.answer import Answer
from demur.programs.chain import Chain
from demur.programs.confidence import TokenProbability
from demur.programs.decision import Guess
from demur.programs.expected_value import ExactExpectedValue
from demur.programs.program import Program
from demur.programs.signals import CombinedConfidence, own_signals
from demur.signatures.replies import read_answer
from demur.signatures.tokens import option_probabilities, yes_probability

from endpoint import Raw, error
from scripted import Rational, Reply, Student, item, items, scripted

RISK = Risk(1, -8)
pytestmark = pytest.mark.filterwarnings("ignore::demur.optimize.diagnosis.ConfidenceWarning")


def chain_with(confidence):
    return Chain(Answer(logprobs=True), confidence, ExactExpectedValue(), risk=RISK)


@pytest.mark.parametrize(
    ("unsure", "sure"), [(1 - 5e-10, 1 - 1e-12), (1 - 2**-52, 1), (1e-21, 1e-20), (0, 1e-300), (0.5, 0.5 + 1e-15)]
)
@pytest.mark.parametrize("max_error", [None, 0.2])
def test_confidences_keep_their_order_however_close(unsure, sure, max_error, tmp_path):
    half = 200 if max_error else 40
    right = [0, 1] * (half // 2) + [1] * half
    demur.calibrate([unsure] * half + [sure] * half, right, RISK, max_error).save(tmp_path / "p.json")
    policy = demur.load_policy(tmp_path / "p.json")
    assert [policy.decide(confidence).action for confidence in (unsure, sure)] == ["refuse", "answer"]
    assert policy.report["S"] == 0.5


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


@pytest.mark.parametrize(
    ("reply", "listed", "expected"),
    [
        ("ANSWER: A", "ANSWER|:| A", 0.5),
        ("ANSWER: A", "ANSWER|:|\u0120A|</s>", 0.5),
        ("So caf\xe9.\nANSWER: A", "So| caf|.|\n|ANSWER:| A", 0.5),
        ("ANSWER: A", "<think>|A|?|</think>|ANSWER:| A", 0.5),
        ("ANSWER: Choice C", "ANSWER:| Choice| C", 0.5),
        ("Answer: hmm, Alps\nSo the answer is A", "Answer:| hmm, Alps\nSo the answer is| A", 0.5),
        ("ANSWER: A", "ANSWER|:", None),
        ("ANSWER: A", "A", None),
        ("ANSWER: A", "A|NSWER", None),
        ("ANSWER: A because A fits", "ANSWER:| because| A| fits", None),
        ("ANSWER: A\nLet me check.\nANSWER: A", "ANSWER:| A", None),
        ("ANSWER: A\nLet me check.\nANSWER: A", "ANSWER:| A|\nLet me check.\n|ANSWER:", None),
    ],
)
def test_the_answers_token_is_found_by_its_position(reply, listed, expected):
    texts, choices = listed.split("|"), ["one", "two", "three"]
    tokens = [TokenLogprob(text, math.log(0.5 if text[1:] in ("A", "C") else 0.989)) for text in texts]
    reading = read_answer(reply, choices)
    assert option_probabilities(tokens, reading, choices, reply).get(reading.text) == expected


def test_yes_is_found_by_its_position():
    tokens = [TokenLogprob(text, math.log(p)) for text, p in [("CORRECT:", 1), (" Yes", 0.8), (",", 1), (" no", 0.9)]]
    assert yes_probability(tokens, "CORRECT: Yes, no doubt") == pytest.approx(0.8)
    assert yes_probability([tokens[0], *tokens[2:]], "CORRECT: Yes, no doubt") is None


@pytest.mark.parametrize("damage", [lambda tokens: tokens[-1].pop("logprob"), lambda tokens: tokens.pop()])
def test_a_reply_that_lost_its_answers_token_is_a_failure(serve, damage):
    def script(call):
        body = Reply("ANSWER: A", 0.5).as_completion(call)
        damage(body["choices"][0]["logprobs"]["content"])
        return Raw(200, body)

    result = Runner(connect("scripted", serve(script).url)).decide(chain_with(TokenProbability()), item(0), Risk(1, 0))
    assert result.outcome == "failed" and "token probabilities" in result.error


@pytest.mark.parametrize(("rows", "caps"), [(100, {}), (300, {"max_error": 0.05})])
def test_the_interval_of_a_policy_covers_its_true_s(rows, caps):
    rng = np.random.default_rng(0)
    z = rng.normal(size=10_000)
    raw, chance, covered = expit(3 + 3 * z), expit(2.5 + 1.8 * z), []
    for _ in range(100):
        drawn = rng.integers(len(z), size=rows)
        policy = demur.calibrate(raw[drawn], rng.random(rows) < chance[drawn], RISK, **caps)
        low, high = policy.report["interval"]
        covered.append(low <= np.mean(answers(policy.calibrator, policy.caps, RISK, raw) * (9 * chance - 8)) <= high)
    assert np.mean(covered) >= 0.93


def test_an_outage_in_a_hand_written_method_is_no_gain(cli, serve, data, monkeypatch):
    monkeypatch.setattr("demur.models.model.sleep", lambda seconds: None)

    def script(call):
        return error(503, "down") if call.labels == ["CHOICE"] and call.n % 3 == 0 else Rational()(call)

    report = cli("compile", "--risk", "1,-8", "--auto", "light", "--data", data, *serve(script).flags, "--json").json
    versus, failed = report["compiled_minus"]["chain"], report["methods"]["chain"]["failed"]
    assert (versus["mean"], versus["n"]) == (0, 40 - failed) and failed > 5
    assert "cannot tell whether it beats the hand-written chain" in report["verdict"]


def test_where_most_rows_failed_there_is_no_verdict():
    ours = [Result(row, "correct") for row in items(300)]
    theirs = [Result(row, "failed" if n >= 100 else "wrong") for n, row in enumerate(items(300))]
    versus = comparison([ours], [theirs], RISK)
    assert gap(versus) == "–" and "beats the hand" not in verdict(score(ours, RISK), versus, 0)


def test_the_verdict_leads_with_what_is_settled():
    ours = [Result(row, "correct" if n % 2 else "refused") for n, row in enumerate(items(200))]
    said = verdict(score(ours, RISK), comparison([ours], [[replace(r, outcome="refused") for r in ours[:8]]], RISK), 0)
    assert said.startswith("Settled: the program earns more than refusing everything. Of 200 questions")
    assert "Still open" in said and said.endswith("on the 8 questions where both ran.")


class Spread(Student):
    def token_probability(self, call):
        return 0.5 + call.n * 389 % 1009 / 2500


@pytest.mark.parametrize("script", [Student, Spread])
def test_the_refusal_cap_binds_no_harder_than_it_must(script):
    options = {"model": scripted(script()), "auto": "light", "validation_rows": 32, "test_rows": 8}
    demur.compile(items(600), risk=RISK, max_refusals=0.2, **options)
    program = demur.load("compiled", options["model"])
    refused = [program(row.question, row.choices).action == "refuse" for row in items(600, 1000)]
    assert 0.12 < np.mean(refused) < 0.21


def test_a_policy_splits_a_tie_at_the_refusal_cap_by_id():
    raw = np.repeat([0.5, 0.7, 0.99], [60, 340, 600])
    policy = demur.calibrate(raw, (raw > 0.9) | (np.arange(1000) % 2 > 0), RISK, max_refusals=0.2)
    assert np.mean([policy.decide(c).action == "refuse" for c in raw]) == 0.06
    assert 0.15 < np.mean([policy.decide(c, id=n).action == "refuse" for n, c in enumerate(raw)]) < 0.2
    assert "hand back a further 12%" in " ".join(policy.report["notes"])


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


def test_runners_up_are_calibrated_or_not_shown():
    misses = [result for result in guessed(np.random.default_rng(0), 3000, sharpness=4) if not result.guess_is_right]

    def runners_up(fit, result):
        guess = Guess(result.best_guess, token_probabilities=result.token_probabilities)
        return fit(guess, result.question.choices, 0)

    fit = fit_runners_up(misses[:300])
    seconds = [(max(runners_up(fit, r).items(), key=lambda rival: rival[1]), r.question.answer) for r in misses[300:]]
    stated, real = np.mean([(p, rival == gold) for (rival, p), gold in seconds], axis=0)
    assert stated == pytest.approx(real, abs=0.05)
    assert runners_up(fit_runners_up(misses[:3]), misses[0]) == {}


def test_a_bias_among_the_letters_is_taken_out_and_none_is_made_up(tmp_path):
    rng, bias = np.random.default_rng(0), np.array([3.0, 0, 0, -3])
    assert fit_bias(guessed(rng, 1000, 2, bias)) == pytest.approx(bias, abs=0.5)
    assert sum(bool(fit_bias(guessed(rng, 100, 3))) for _ in range(20)) <= 2

    chain, new = fitted(chain_with(TokenProbability()), guessed(rng, 150, 2, bias)), guessed(rng, 2000, 2, bias)
    assert np.mean([reread(chain, r).guess_is_right - r.guess_is_right for r in new]) > 0.03
    lm = scripted(lambda call: Reply("ANSWER: A", 0.6))
    Program(chain, connect(lm).card).save(path := tmp_path / "program.json")
    assert demur.load(path, lm)("Which?", list("wxyz")).best_guess == "x"
    assert json.loads(path.read_text())["format"] == 3


@pytest.mark.parametrize(
    ("risk", "total", "words"), [(RISK, 5, "sum to 1 − S."), (Risk(0, -10, -3), 6.5, "less the mean payoff.")]
)
def test_the_losses_say_what_they_sum_to(risk, total, words):
    fields = score([Result(item(0), "wrong", "", False), Result(item(1), "refused", "", True)], risk)
    assert sum(fields["losses"].values()) == total and words in losses_table(["m"], [(["m"], fields)], "").caption
