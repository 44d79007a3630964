"""On pure noise, with features that could memorise it, nothing may show a gain. Each test fails without its guard."""

from dataclasses import replace

import numpy as np
import pytest

import demur
from demur import Risk
from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.choice import Merit, choose
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.orders import Offer, Weighing
from demur.optimize.calibration.stack import Stack
from demur.optimize.calibration.table import Table
from demur.programs.scores import NONE, Scores

from routing import LABELS, compiled

RISK = Risk(1, -2)  # it breaks even at 2/3, just above these stages' accuracy


def noise(seed, rows=100, stages=1, signals=30, copies=1):
    """Each stage is right six times in ten, and none of its signals has anything to do with that."""
    rng, names = np.random.default_rng(seed), tuple(map(str, range(signals)))
    scores = tuple(
        replace(Scores.logged(rng.random(rows), stage), signals=rng.random((rows, signals)), signal_names=names)
        for stage in range(stages)
    )
    asked, groups = np.ones((rows, stages), bool), np.arange(rows)
    right = rng.random((rows, stages)) < 0.6
    table = Table(scores, asked, 0.0 * asked, right, np.full(rows, NONE), groups, groups < 0, has_answers=False)
    return table[np.tile(groups, copies)]


def test_every_row_is_judged_once_in_order_by_a_fit_that_saw_none_of_its_copies():
    groups = np.random.default_rng(0).integers(40, size=200)
    folds = cross_fit(groups, groups, set)
    assert not folds.held_out(lambda seen, rows: np.isin(rows, list(seen))).any()
    assert folds.held_out(lambda seen, rows: rows).tolist() == groups.tolist()
    assert folds.held_out(lambda seen, rows: rows, groups > 20).tolist() == groups[groups > 20].tolist()


@pytest.mark.parametrize("copies", [1, 3])
def test_a_curve_does_not_believe_weights_that_memorised_their_rows(copies):
    tops = []
    for seed in range(6):
        calibrator, new = fit_calibrator(noise(seed, rows=101, copies=copies)), noise(seed + 100, rows=500)
        tops.append(np.quantile(calibrator.read(new.scores[0]).probability, 0.9))
    assert np.mean(tops) < 0.78


def test_a_pool_is_fitted_on_what_its_stages_believe_of_rows_that_they_never_saw():
    """Weights that memorise would make a stage seem to foretell its own mistakes, and the pool lean on it."""
    slopes = [
        Stack(noise(seed, rows=200, stages=2, signals=60)).handover((0, 1)).stages[1].pools[0][1] for seed in range(3)
    ]
    assert np.mean(slopes) < -0.2


@pytest.mark.slow
def test_no_stage_or_cascade_of_noise_earns_and_none_is_chosen_over_a_single_stage():
    weighings = [Weighing(noise(seed, stages=2), [Offer("a"), Offer("b")], RISK) for seed in range(8)]
    assert np.mean([one.played.net.mean() for weighing in weighings for one in weighing.candidates]) < 0
    assert [len(weighing.chosen.order) for weighing in weighings] == [1] * 8


def test_a_dearer_candidate_seldom_wins_by_luck():
    rng = np.random.default_rng(0)
    draws = (rng.choice([1, 0, -8], (2, 200), p=[0.6, 0.38, 0.02]) for _ in range(300))
    assert np.mean([choose([Merit(cheap, cheap, 0), Merit(dear, dear, 1)]) for cheap, dear in draws]) < 0.05


def test_labels_that_do_not_differ_get_no_curves_of_their_own():
    taken = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        chance, answers = rng.uniform(0.4, 1, 300), rng.integers(30, size=300)
        table = noise(seed, rows=300, signals=0)
        scores = Scores.logged(chance, answers, 30)
        right = (np.arange(30) == answers[:, None]) & (rng.random(300) < chance)[:, None]
        taken += bool(fit_calibrator(replace(table, scores=(scores,), right=right, has_labels=True)).combiner)
    assert taken <= 1


@pytest.mark.slow
def test_a_memory_that_can_tell_every_row_from_every_other_learns_nothing_from_random_labels():
    rng = np.random.default_rng(0)
    rows = [{"text": f"word{n}", "label": LABELS[rng.integers(4)]} for n in range(300)]

    def unique(texts):
        return np.array([np.random.default_rng(list(text.encode())).normal(size=400) for text in texts])

    result = compiled(rows, embedder=unique, max_refusals=0.9)
    assert result.report["search"]["trials"][0]["score"] <= 0
    assert max(point["accuracy"] for point in result.report["memory"]["learning_curve"]) < 0.4
    assert result.program.reference.similarity.edges[-1] < 0.5, "no row found itself"
    assert result.report["methods"]["uncapped"]["refusal_rate"] == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::demur.optimize.calibration.diagnosis.ConfidenceWarning")
def test_a_policys_report_claims_no_gain_from_noise():
    claimed = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        claimed.append(demur.calibrate(rng.random(40), rng.random(40) < 0.64, RISK).report["S"])
    assert np.mean(claimed) < 0.03
