import numpy as np
import pandas
import pytest

import demur

COSTS = {"small": 0.002, "big": 0.15}


def logged(rows, seed=0, lead=2.0):
    """Each model's confidence is its true chance. The big one's log-odds are `lead` higher."""
    rng = np.random.default_rng(seed)
    ease = rng.normal(2, 2, rows)
    odds = {"small": ease, "big": ease + lead + rng.normal(0, 1, rows) * bool(lead)}
    chances = {name: 1 / (1 + np.exp(-values)) for name, values in odds.items()}
    luck = rng.random(rows)
    frames = (
        pandas.DataFrame({"id": range(rows), "model": name, "confidence": p, "correct": (luck < p).astype(int)})
        for name, p in chances.items()
    )
    return pandas.concat(frames)


def fitted(log, costs=COSTS, risk="1,-8", **caps):
    return demur.calibrate(log.confidence, log.correct, risk, ids=log.id, models=log.model, model_cost=costs, **caps)


def played(policy, log, risk=None):
    """For each question: the last decision, whether it was right, and what was spent."""
    by_id = log.pivot(index="id", columns="model")
    for raw, right in zip(by_id.confidence.to_dict("records"), by_id.correct.to_dict("records"), strict=True):
        seen = {}
        while (decision := policy.step(seen, risk)).action == "ask":
            seen[decision.model] = raw[decision.model]
        yield decision, right.get(decision.model), sum(COSTS[name] for name in seen)


@pytest.fixture(scope="module")
def policy():
    return fitted(logged(1000))


def test_a_question_goes_up_only_where_that_pays(policy):
    steps = [policy.step(given) for given in ({}, {"small": 0.999}, {"small": 0.8}, {"small": 0.8, "big": 0.995})]
    assert [(one.action, one.model) for one in steps] == [
        ("ask", "small"),
        ("answer", "small"),
        ("ask", "big"),
        ("answer", "big"),
    ]
    assert policy.step({"small": 0.01}).action == policy.step({"small": 0.6, "big": 0.6}).action == "refuse"


def test_a_request_brings_its_own_payoffs(policy):
    assert policy.step({"small": 0.8}, "0.1,-0.1").action == "answer"  # the call would cost more than is at stake
    assert policy.step({"small": 0.995}).action == "answer"
    assert policy.step({"small": 0.995}, "100,-800").action == "ask"


def test_a_failed_stage_goes_on_and_a_failed_last_one_is_no_prudent_refusal(policy):
    assert policy.step({"small": None}).model == "big"
    assert policy.step({"small": None, "big": 0.999}).action == "answer"
    assert "big" in policy.step({"small": 0.8, "big": None}).error


@pytest.mark.slow
def test_the_cascade_earns_what_its_report_says_and_more_than_either_model(policy):
    net = [(d.action == "answer") * (1 if right else -8) - spent for d, right, spent in played(policy, logged(3000, 1))]
    *singles, cascade = policy.report["cascade"]["candidates"]
    assert cascade["interval"][0] < np.mean(net) < cascade["interval"][1]
    assert np.mean(net) > max(single["after_costs"] for single in singles)
    assert sum(cascade["ended"].values()) == pytest.approx(1)


def test_a_model_that_adds_nothing_is_left_out_and_the_report_says_so():
    policy = fitted(logged(500, lead=0))
    assert (
        policy.report["cascade"]["chosen"] == ["small"] and "No cascade beat it" in policy.report["cascade"]["summary"]
    )
    assert policy.decide(0.999).action == "answer"


@pytest.mark.slow
def test_caps_hold_for_the_whole_cascade_at_any_payoffs():
    log, fresh = logged(4000), logged(2000, 1)
    rights = [
        right for d, right, _ in played(fitted(log, risk="1,-1", max_error=0.03), fresh, "1,0") if d.action == "answer"
    ]
    assert len(rights) > 1000 and 1 - np.mean(rights) < 0.03
    assert np.mean([d.action == "refuse" for d, *_ in played(fitted(log, max_refusals=0.1), fresh, "1,-99")]) < 0.1


@pytest.mark.slow
def test_the_command_gives_the_same_policy_however_the_log_is_sorted(cli, policy):
    logged(1000).sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    costs = ["--model-cost", "small=0.002", "--model-cost", "big=0.15"]
    ran = cli("calibrate", "log.csv", "--risk", "1,-8", "--model-column", "model", "--id-column", "id", *costs)
    assert "small → big (chosen)" in ran.out
    assert demur.load_policy("policy.json").handover == policy.handover


def test_agreement_counts_where_the_log_has_the_answers():
    log = logged(1000, lead=0.01).assign(confidence=0.9)
    rng = np.random.default_rng(0)
    log["correct"] = rng.random(len(log)) < 0.8
    answers = np.where(log.correct, "yes", rng.integers(9, size=len(log)).astype(str))
    policy = fitted(log, {"small": 0.001, "big": 0.002}, answers=answers)
    both = {"small": 0.9, "big": 0.9}
    assert policy.step(both, answers={"small": "a", "big": "A"}).action == "answer"
    assert policy.step(both, answers={"small": "a", "big": "b"}).action == "refuse"
    with pytest.raises(demur.InputError, match="answers="):
        policy.step(both)


def test_mistakes_are_named(policy):
    for wrong, message in (
        (lambda: policy.step({"tiny": 0.5}), "does not know 'tiny'"),
        (lambda: policy.decide(0.5), "step"),
        (lambda: fitted(logged(100), {"huge": 1}), "names 'huge'"),
        (lambda: fitted(logged(100), ["big=-1"]), "NAME=COST"),
        (lambda: fitted(logged(100).assign(id=range(200))), "a row for every model"),
    ):
        with pytest.raises(demur.InputError, match=message):
            wrong()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_decisive_second_opinion_is_asked_for_at_high_stakes(seed):
    rng = np.random.default_rng(seed)
    ease, ids = rng.random(400), np.arange(400)
    knows = {"small": ease < 0.6, "big": ease < 0.95}
    log = pandas.concat(
        pandas.DataFrame({"id": ids, "model": name, "confidence": np.where(right, 0.999, 0.5), "correct": right})
        for name, right in knows.items()
    )
    answers = np.where(log.correct, "right", log.model)
    policy = demur.calibrate(
        log.confidence, log.correct, "1,-8", ids=log.id, models=log.model, answers=answers, model_cost=COSTS
    )
    assert policy.step({"small": 0.5}, "1,-20", answers={"small": "x"}).action == "ask"
