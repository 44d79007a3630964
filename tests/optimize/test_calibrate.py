import json
import warnings

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binom

import demur
from demur import InputError, Risk
from demur.eval.scoring.intervals import mean_interval, rows_to_settle
from demur.optimize.calibrate import answers, fit_policy
from demur.optimize.calibration.caps import fewest_answers
from demur.optimize.calibration.curve import fit_curve
from demur.optimize.calibration.diagnosis import ConfidenceWarning

from conftest import ROOT

RISK = Risk(1, -8)
pytestmark = pytest.mark.filterwarnings("ignore::demur.optimize.calibration.diagnosis.ConfidenceWarning")


def world(rows, seed=0):
    """An overconfident model: its confidence, its true chance of being right, and whether it was."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows)
    chance = expit(1.8 + 1.8 * z)
    return np.round(expit(3 + 2 * z), 4), chance, rng.random(rows) < chance


def log(rows=1500, seed=0):
    raw, _, right = world(rows, seed)
    return raw, right


def write(path, header, cells):
    path.write_text("\n".join([header, *cells]) + "\n", encoding="utf-8")
    return path


def test_the_curve_undoes_overconfidence():
    raw, chance, right = world(20_000)
    assert np.abs(fit_curve(raw, right).apply(raw) - chance).mean() < 0.01


def test_with_enough_labels_it_follows_a_shape_that_no_prior_expects():
    rng = np.random.default_rng(0)
    raw = rng.random(20_000)
    curve = fit_curve(raw, rng.random(20_000) < np.where(raw > 0.7, 0.98, 0.05))
    assert (curve.probability(0.5), curve.probability(0.9)) == pytest.approx((0.05, 0.98), abs=0.02)


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 0.5, 1 - 1e-12]) | st.floats(0, 1), st.booleans()), min_size=1),
    st.sampled_from([(None, None), (0.3, None), (None, 0.5), (0.3, 0.5)]),
)
def test_any_log_gives_a_rising_policy_that_decides_as_its_report_assumed(rows, caps):
    policy = demur.calibrate(*zip(*rows, strict=True), Risk(1, -1), *caps)
    grid = np.linspace(0, 1, 11).round(1)
    decisions = [policy.decide(confidence) for confidence in grid]
    assert np.diff([decision.confidence for decision in decisions]).min() > -1e-8
    assert [d.action == "answer" for d in decisions] == list(answers(policy.calibrator, policy.caps, policy.risk, grid))
    json.dumps(policy.report, allow_nan=False)


def test_the_report_predicts_new_questions():
    policy = demur.calibrate(*log(3000), RISK)
    raw, chance, _ = world(100_000, seed=1)
    answered = answers(policy.calibrator, None, RISK, raw)
    report = policy.report
    assert report["interval"][0] < np.mean(answered * (9 * chance - 8)) < report["interval"][1]
    assert report["error_interval"][0] < 1 - chance[answered].mean() < report["error_interval"][1]
    assert report["coverage"] == pytest.approx(answered.mean(), abs=0.03)
    assert (policy.decide(0.999).action, policy.decide(0.9).action) == ("answer", "refuse")
    assert policy.decide(0.9, risk="1,-1").action == "answer"


@pytest.mark.slow
def test_the_report_does_not_flatter_a_small_log():
    raw, chance, _ = world(20_000, seed=99)
    policies = [demur.calibrate(*log(60, seed), "1,-2") for seed in range(30)]
    real = [np.mean(answers(policy.calibrator, None, policy.risk, raw) * (3 * chance - 2)) for policy in policies]
    assert np.mean([policy.report["S"] for policy in policies]) < np.mean(real) + 0.02
    assert np.mean([p.report["interval"][0] < s for p, s in zip(policies, real, strict=True)]) > 0.9


@pytest.mark.parametrize(("streak", "action"), [(1, "refuse"), (10, "refuse"), (20, "refuse"), (60, "answer")])
def test_a_lucky_streak_is_no_licence(streak, action):
    policy = demur.calibrate(np.linspace(0.9, 0.99, streak), [True] * streak, RISK)
    assert policy.decide(0.99).action == action
    assert policy.decide(0.2).action == "refuse", "nothing so low was labelled"
    assert bool(policy.report["more_labels"]) == (action == "refuse")


def test_an_all_wrong_log_refuses():
    policy = demur.calibrate(np.linspace(0, 1, 50), ["no"] * 50, RISK)
    assert (policy.decide(1).action, policy.report["S"], policy.report["error_rate"]) == ("refuse", 0, None)
    assert "No threshold would have paid" in policy.report["verdict"]


def test_the_labels_that_it_asks_for_would_settle_the_verdict():
    points = [1.0] * 18 + [-8.0] + [0.0] * 21
    rows = len(points) + rows_to_settle(points, -8, 1)
    assert mean_interval(points, -8, 1, 1.1 * rows)[0] > 0 > mean_interval(points, -8, 1, 0.85 * rows)[0]
    assert rows_to_settle([0.0] * 10, -8, 1) is None
    report = demur.calibrate(*log(70), RISK).report
    assert f"About {report['more_labels']:,} more labels" in report["verdict"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda raw: 1 - raw, "wrong way"),
        (lambda raw: np.random.default_rng(1).permutation(raw), "no signal"),
        (lambda raw: np.full(len(raw), 0.9), "no signal"),
    ],
)
def test_it_warns_of_a_useless_confidence_and_does_not_act_on_it(change, words):
    raw, right = log()
    with pytest.warns(ConfidenceWarning, match=words):
        policy = demur.calibrate(change(raw), right, RISK)
    assert policy.report["coverage"] == 0 and words in policy.report["warnings"][0]


def test_a_useful_confidence_draws_no_warning():
    with warnings.catch_warnings(action="error"):
        assert demur.calibrate(*log(), RISK).report["auroc"] > 0.8


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Confidence (%),Is correct", lambda c, ok: f"{100 * c:.2f},{'Yes' if ok else 'no'}"),
        ("confidence,correct", lambda c, ok: f"{c:.2%},{str(ok).upper()}"),
        ("My export\n\nconfidence;correct", lambda c, ok: f"{c};{ok:d}".replace(".", ",")),
        ("p,id,probability,correct", lambda c, ok: f"x,y,{1.0000001 if c == 1 else c or -1e-9},{ok:d}.0"),
    ],
)
def test_a_log_as_people_save_it_gives_the_same_policy(cli, tmp_path, header, row):
    raw, right = log(300)
    raw[:6] = [0, 0, 1, 1, 1, 0.9]
    path = write(tmp_path / "log.csv", header, map(row, raw[::-1].tolist(), right[::-1].tolist()))
    clean = demur.calibrate(raw, right, RISK)
    assert cli("calibrate", path, "--risk", "1,-8", "--json").json == clean.report
    assert demur.load_policy("policy.json").calibrator == clean.calibrator


def test_it_takes_pandas_columns_and_generators():
    raw, right = log(200)
    table = pandas.DataFrame({"c": raw, "ok": right}, index=range(500, 300, -1))
    expected = demur.calibrate(raw, right, RISK)
    assert demur.calibrate(table.c, table.ok.map({True: "y", False: "n"}), RISK) == expected
    assert demur.calibrate(iter(raw), iter(right), RISK) == expected


def test_a_policy_from_percentages_does_not_take_one_percent_for_certainty():
    raw, right = log()
    policy = demur.calibrate(np.maximum(100 * raw, 2), right, RISK)
    assert [policy.decide(c).action for c in (100, 1.0, "100%", 1, "1%")] == ["answer"] * 3 + ["refuse"] * 2
    for logged in (np.maximum(100 * raw, 1), np.maximum(np.round(10 * raw**9), 2)):
        policy = demur.calibrate(logged, right, RISK)
        assert [policy.decide(c).action for c in (logged.max(), 1.0, 0.999)] == ["answer", "refuse", "refuse"]
    for bad in (97, -0.5, float("nan"), None, "high"):
        with pytest.raises(InputError, match="from 0 to 1"):
            demur.calibrate([0.5], [1], RISK).decide(bad)


@pytest.mark.parametrize(
    ("lines", "flags", "words"),
    [
        (["0.9,1", "0.8,maybe"], [], "line 3: `correct` is 'maybe'"),
        (["0.9,1", "0.8,2"], [], "line 3: `correct` is '2'"),
        (["0.9,1", ",0"], [], "line 3: The confidence is empty"),
        (["0.9,1", "0.8,1", "85,0"], [], "line 4: The confidence is '85'"),
        (["90,1", "80,1", "0.85,0"], [], "one scale"),
        (["-0.3,1"], [], "log-probabilities"),
        ([], [], "holds no rows"),
        (["0.9,1"], ["--correct-column", "ok"], "no column called 'ok'"),
        (["0.9,1"], ["--max-error", "5"], "such as 0.05"),
        (["0.9,1"], ["--max-refusals", "nan"], "such as 0.2"),
        (["0.9,1"], ["--out", "log.csv"], "would overwrite the log"),
        (["0.9,1"], ["--out", "."], "Cannot write"),
    ],
)
def test_bad_input_names_its_cause(cli, tmp_path, lines, flags, words):
    ran = cli("calibrate", write(tmp_path / "log.csv", "confidence,correct", lines), "--risk", "1,-8", *flags)
    assert ran.code == 2 and words in ran.err
    assert not (tmp_path / "policy.json").exists()


def test_a_log_of_several_models_is_warned_of_and_can_be_filtered(cli, tmp_path):
    path = write(tmp_path / "log.csv", "model,confidence,correct", ["a,0.9,1", "a,0.2,0", "b,0.9,0"])
    with pytest.warns(UserWarning, match="mixes 2 models"):
        demur.data.logs.read_log(path)
    assert cli("calibrate", path, "--risk", "0,-20,-3", "--where", "model=a", "--json").json["n"] == 2


def test_a_saved_policy_is_whole_and_guarded(tmp_path):
    policy = demur.calibrate(*log(), RISK, max_error=0.05, max_refusals=0.9)
    policy.save(path := tmp_path / "policy.json")
    assert demur.load_policy(path) == policy
    with pytest.raises(InputError, match="load_policy"):
        demur.load(path)
    path.write_text(path.read_text().replace('"max_error": 0.05', '"max_error": 0.01'))
    with pytest.raises(InputError, match="edited"):
        demur.load_policy(path)


def test_a_policy_of_format_1_decides_as_it_did():
    policy = demur.load_policy(ROOT / "tests/fixtures/policy-1/capped.json")
    expected = json.loads((ROOT / "tests/fixtures/policy-1/capped.expected.json").read_text())
    for confidence, risk, action, probability in expected:
        decision = policy.decide(confidence, risk)
        assert (decision.action, decision.confidence) == (action, pytest.approx(probability))


@pytest.mark.slow
@pytest.mark.parametrize("error_rate", [lambda raw: 0.101 + 0 * raw, lambda raw: 0.3 - 0.24 * raw])
def test_every_certified_threshold_keeps_the_error_cap_in_95_percent_of_fits(error_rate):
    rng, broken, certified = np.random.default_rng(0), 0, 0
    for _ in range(300):
        raw = rng.random(1500)
        caps = fit_policy(raw, rng.random(1500) > error_rate(raw), 0.1, None)[1]
        certified += bool(caps.certified)
        broken += any(error_rate((1 + one.threshold) / 2) > 0.1 for one in caps.certified)
    assert broken <= 15 and certified


@pytest.mark.slow
@pytest.mark.parametrize("rows", [71, 131, 357])
def test_the_split_of_a_log_never_hides_its_errors(rows):
    """With one confidence throughout, the chance of a false certificate can be added up exactly."""
    logs = {errors: [False] * errors + [True] * (rows - errors) for errors in range(rows // 20 + 1)}
    passed = [e for e, right in logs.items() if demur.calibrate([0.9] * rows, right, "1,-4", 0.05).caps.certified]
    assert passed and binom.pmf(passed, rows, 0.0501).sum() <= 0.05


@pytest.mark.parametrize(("rows", "sure"), [(300, 0.2), (200, 0.3), (790, 0.1), (5000, 0.02)])
def test_the_labels_that_a_cap_asks_for_would_certify_it(rows, sure):
    def caps(rows):
        is_sure = np.arange(rows) < sure * rows
        right = is_sure | (np.arange(rows) % 5 < 3)
        return demur.calibrate(np.where(is_sure, 0.99, 0.6), right, RISK, max_error=0.05).report["caps"]

    needed = caps(rows)["labels_needed"]
    assert rows < needed < 4 * 118 / sure and caps(needed)["certified"]


def test_leave_to_refuse_everything_is_no_cap_and_a_cap_is_a_number():
    assert demur.calibrate([1] * 50, [0, 1] * 25, RISK, max_refusals=1).decide(1).action == "refuse"
    with pytest.raises(InputError, match="is a share"):
        demur.calibrate([1], [1], RISK, max_error="0.05")


def test_the_cap_overrides_every_risk_and_uses_only_certified_thresholds():
    policy = demur.calibrate(*log(4000), RISK, max_error=0.05)
    raw, chance, _ = world(50_000, seed=1)
    thresholds = {one.threshold for one in policy.caps.certified}
    for risk in map(Risk.parse, ("1,0", "8,-1", "1,-8", "1,-30")):
        cut = policy.caps.cut(risk)
        assert cut in thresholds and 1 - chance[raw >= cut].mean() <= 0.05
        assert [policy.decide(cut + step, risk).action for step in (1e-6, -1e-6)] == ["answer", "refuse"]
    assert policy.caps.cut(Risk(1, -30)) > policy.caps.cut(Risk(1, 0))
    assert policy.decide(1, "1,-10000").action == "refuse"


def test_too_few_labels_refuse_everything_and_say_how_many_would_do():
    report = (policy := demur.calibrate([0.99] * 40, [True] * 40, "1,0", max_error=0.05)).report
    assert (policy.decide(1).action, report["coverage"], report["caps"]["certified"]) == ("refuse", 0, False)
    needed = report["caps"]["labels_needed"]
    assert fewest_answers(0.05) == 59 < needed < 120 and f"about {needed} labels" in report["notes"][0]
    assert demur.calibrate([0.99] * needed, [True] * needed, RISK, max_error=0.05).decide(0.99).action == "answer"


@pytest.mark.slow
def test_the_refusal_cap_holds_on_new_questions_and_its_cost_is_reported():
    new = world(20_000, seed=99)[0]
    shares = [np.mean(~answers(*fit_policy(*log(200, seed), None, 0.2), RISK, new)) for seed in range(100)]
    assert np.mean(np.array(shares) > 0.2) <= 0.08 and np.mean(shares) > 0.14
    policy = demur.calibrate(*log(), RISK, max_refusals=0.2)
    report = policy.report
    assert report["cost_of_caps"]["mean"] == pytest.approx(report["uncapped"]["S"] - report["S"])
    assert report["cost_of_caps"]["interval"][0] > 0
    assert "keep refusals under 20%" in policy.decide(0.9).reason


def test_where_the_caps_conflict_it_says_so_and_keeps_the_error_cap():
    torn, agreed = (demur.calibrate(*log(4000), "1,-40", 0.05, refusals) for refusals in (0.1, 0.7))
    assert torn.report["caps"]["conflict"] and "cannot both hold" in " ".join(torn.report["notes"])
    assert not agreed.report["caps"]["conflict"] and agreed.report["coverage"] > 0.3
    assert max(torn.report["error_rate"], agreed.report["error_rate"]) < 0.05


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


@pytest.mark.slow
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


def test_a_policy_splits_a_tie_at_the_refusal_cap_by_id():
    raw = np.repeat([0.5, 0.7, 0.99], [60, 340, 600])
    policy = demur.calibrate(raw, (raw > 0.9) | (np.arange(1000) % 2 > 0), RISK, max_refusals=0.2)
    assert np.mean([policy.decide(c).action == "refuse" for c in raw]) == 0.06
    assert 0.15 < np.mean([policy.decide(c, id=n).action == "refuse" for n, c in enumerate(raw)]) < 0.2
    assert "hand back a further 12%" in " ".join(policy.report["notes"])
