import numpy as np
import pytest

from demur.released.logistic import fit_calibrator, out_of_fold


def test_the_calibrator_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(1, 1.5, 5000)
    truth, raw = 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(-2 * logits - 2))
    calibrator = fit_calibrator(raw.tolist(), (rng.random(5000) < truth).tolist())
    assert max(abs(calibrator.probability(r) - t) for r, t in zip(raw, truth, strict=True)) < 0.03


@pytest.mark.parametrize(
    ("confidences", "correct", "expected"),
    [
        ([1.0] * 6, [True] * 6, 7 / 8),
        ([0, 1], [False, False], 1 / 4),
        ([0.9, 0.1] * 5, [False, True] * 5, 0.5),
        ([], [], 0),
    ],
)
def test_thin_or_backward_evidence_gives_a_flat_cautious_calibrator(confidences, correct, expected):
    assert fit_calibrator(confidences, correct).probability(1.0) == pytest.approx(expected, abs=1e-6)


def test_a_rows_calibrator_never_sees_that_row_or_its_duplicates():
    groups = ["twin", *map(str, range(18)), "twin"]
    as_right, as_wrong = (out_of_fold([0.9] * 20, [ok, *[True] * 18, ok], groups) for ok in (True, False))
    assert as_right[0] == as_wrong[0] and as_right[1] != as_wrong[1]
