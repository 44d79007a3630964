import dspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import brier_score_loss, roc_auc_score

import demur
from demur import Question, Risk
from demur.eval.scoring.intervals import mean_interval, paired_interval
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import difference, interval, losses, score

from scripted import item


def results(**counts):
    right = {"correct": True, "wrong": False}
    return [Result(item(0), kind, "x", right.get(kind)) for kind, count in counts.items() for _ in range(count)]


@pytest.mark.parametrize(("risk", "published"), [("1,-8", 0.147), ("1,-4", 0.526), ("4,-1", 0.882), ("8,-1", 0.893)])
def test_published_check_values(risk, published):
    assert score(results(correct=2263, wrong=237), Risk.parse(risk))["S"] == pytest.approx(published, abs=0.001)


def test_pure_costs_have_a_payoff_but_no_s():
    fields = score(results(correct=2, wrong=1, refused=1), Risk(0, -20, -3))
    assert (fields["S"], fields["payoff"]) == (None, -23 / 4)


@pytest.mark.parametrize(("risk", "paid"), [(Risk(1, -8), -8), (Risk(1, -1, -3), -3)])
def test_a_failure_is_paid_the_lower_of_wrong_and_refuse(risk, paid):
    assert score(results(failed=3), risk)["payoff"] == paid


def test_a_gap_says_how_much_of_it_is_failures():
    gap = difference([results(correct=4)], [results(correct=2, refused=1, failed=1)], Risk(1, -8))
    assert (gap["mean"], gap["from_failures"]) == (2.5, 2.0)


@given(st.integers(1, 200), st.floats(0, 1))
def test_with_two_outcomes_the_interval_is_wilsons(n, share):
    hits = round(n * share)
    wilson = binomtest(hits, n).proportion_ci(method="wilson")
    assert mean_interval([1.0] * hits + [0.0] * (n - hits), 0, 1) == pytest.approx(tuple(wilson), abs=1e-6)


def test_thirty_right_answers_do_not_prove_that_answering_pays():
    assert mean_interval([1.0] * 30, -8, 1)[0] < 0


def test_copies_of_one_question_are_no_further_evidence():
    assert score(results(correct=200), Risk(1, -8))["interval"] == score(results(correct=1), Risk(1, -8))["interval"]


@pytest.mark.slow
@pytest.mark.parametrize("n", [30, 110])
@pytest.mark.parametrize("shares", [(0.6, 0.04, 0.36), (0.9, 0.1, 0), (0.3, 0.02, 0.68), (0.5, 0.25, 0.25)])
def test_intervals_cover_the_true_s(n, shares):
    rng, payoffs = np.random.default_rng(0), np.array([1.0, -8.0, 0.0])
    tallies, repeats = np.unique(rng.multinomial(n, shares, 2000), axis=0, return_counts=True)
    intervals = [mean_interval(np.repeat(payoffs, tally).tolist(), -8, 1) for tally in tallies]
    assert np.average([low <= payoffs @ shares <= high for low, high in intervals], weights=repeats) >= 0.93


def test_paired_intervals_cover_the_true_difference():
    rng, shares = np.random.default_rng(0), [0.3, 0.03, 0.1, 0.02, 0.55]
    pairs = np.array([(1, 0), (-8, 0), (1, 1), (0, -8), (0, 0)], dtype=float)
    truth = (pairs[:, 0] - pairs[:, 1]) @ shares
    samples = (pairs[rng.choice(5, 30, p=shares)] for _ in range(400))
    intervals = [paired_interval(sample[:, 0], sample[:, 1], -8, 1) for sample in samples]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.93


def rated(right, confidence, answers):
    return Result(item(0), ("correct" if right else "wrong") if answers else "refused", "x", right, confidence)


def test_skill_metrics_agree_with_scikit_learn():
    right, confidence = [True, True, False, True, False], [0.95, 0.95, 0.95, 0.35, 0.3]
    fields = score([rated(*row, False) for row in zip(right, confidence, strict=True)], Risk(1, -8))
    assert fields["accuracy"] == 0.6
    assert fields["auroc"] == pytest.approx(roc_auc_score(right, confidence))
    assert fields["brier"] == pytest.approx(brier_score_loss(right, confidence))
    assert fields["ece"] == pytest.approx((3 * (0.95 - 2 / 3) + 2 * (0.5 - 0.325)) / 5)


def test_each_kind_of_loss_goes_to_its_own_part():
    rows = [rated(False, 0.1, False), rated(True, 0.5, False), rated(False, 0.5, True), *results(failed=1)]
    assert losses(rows, Risk(1, -8)) == {"knowledge": 0.5, "confidence": 0.25, "decision": 2.0, "failures": 2.25}
    assert losses([rated(True, 0.5, True)], Risk(1, -8))["decision"] == -1
    assert set(losses(results(wrong=1), Risk(1, -8))) == {"knowledge", "confidence_and_decision", "failures"}


@given(
    st.lists(st.builds(rated, st.booleans(), st.floats(0, 1), st.booleans()), min_size=1),
    st.integers(0, 2),
    st.sampled_from([Risk(1, -8), Risk(4, -1), Risk(2, -5, -1)]),
)
def test_losses_sum_to_one_minus_s(rows, failed, risk):
    fields = score(rows + results(failed=failed), risk)
    assert sum(fields["losses"].values()) == pytest.approx(1 - fields["S"])


@pytest.mark.parametrize("gold", ["two", "b", 1])
def test_the_metric_suits_dspys_optimizers(gold):
    s, example = demur.metric("2,-8"), dspy.Example(question="q", choices=["one", "two"], answer=gold)
    right, wrong = (dspy.Prediction(action="answer", answer=answer) for answer in ("two", "one"))
    decisions = [right, wrong, dspy.Prediction(action="refuse", answer=None), None]
    assert [s(example, decision) for decision in decisions] == [1.0, -4.0, 0.0, -4.0]
    assert [s(example, decision, []) for decision in decisions] == [True, False, False, False]
    assert s(example, wrong, [], "answer.step", []) == -4.0


@pytest.mark.parametrize("together", [0, 0.5, 1])
def test_intervals_over_fields_cover_whether_or_not_a_records_fields_fail_together(together):
    rng, risk, covered, widths = np.random.default_rng(0), Risk(1, -4), [], []
    for _ in range(200):
        draws = np.where(rng.random((60, 1)) < together, rng.random((60, 1)), rng.random((60, 4)))
        results = [
            Result(Question(f"record {record}", output=f"field {field}"), "wrong" if draw < 0.06 else "correct")
            for (record, field), draw in np.ndenumerate(draws)
        ]
        low, high = interval([results], risk)
        covered.append(low <= 0.7 <= high)
        widths.append(high - low)
    assert np.mean(covered) >= 0.93 and (together or np.mean(widths) < 0.45), "as one row each, they would span 0.63"
