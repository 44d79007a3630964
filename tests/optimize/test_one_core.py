"""Features work together, since stages only give scores and the rest is the same arithmetic."""

import json
from pathlib import Path

import dspy
import numpy as np
import pandas
import pytest

import demur

from routing import LABELS, compiled, tickets, words
from scripted import Reply, Student, item, items, scripted

pytestmark = pytest.mark.slow
NEW = [row["text"] for row in tickets(80, 5000, vague=0.4)]


def expert(labels=LABELS, sure=0.999, errs=lambda n: False, name="scripted/model"):
    def script(call):
        lines = {"ANSWER": labels[(call.n + errs(call.n)) % len(labels)], "CONFIDENCE": "90%", "CHOICE": "Y"}
        text = "\n".join(f"{label}: {lines[label]}" for label in call.labels)
        return Reply(text, sure if call.labels == ["ANSWER"] else None)

    return scripted(script, name)


def test_the_same_payoffs_given_three_ways_make_the_same_decisions():
    lm, table = expert(), [{"label": "*", "action": "*", "payoff": -20}]
    ways = [("1,-20", None, None), ("1,-3", table, None), ("1,-3", None, "1,-20")]
    decided = []
    for risk, payoffs, asked in ways:
        options = {
            "risk": risk,
            "payoffs": payoffs,
            "model_cost": {"model": 0.3},
            "validation_rows": 100,
            "test_rows": 20,
        }
        program = compiled(tickets(400, vague=0.4), model=lm, **options).program
        decisions = program.batch({"question": text, "risk": asked} for text in NEW)
        decided.append([(one.action, one.best_guess, one.model) for one in decisions])
    assert decided[0] == decided[1] == decided[2]
    assert {model for _, _, model in decided[0]} == {"memory", "scripted/model"}


def test_a_model_with_no_confidence_is_evidence_even_for_a_label_off_the_shortlist():
    labels = [f"topic{n}x" for n in range(20)]
    lm = expert(labels, sure=None, errs=lambda n: n % 7 == 0)
    result = compiled(tickets(600, labels=labels, vague=0.5), model=lm, risk="1,-2")
    methods = result.report["methods"]
    assert result.report["memory"]["use"] == "advised" and methods["compiled"]["failed"] == 0
    assert methods["compiled"]["accuracy"] > 0.88 and methods["compiled"]["S"] > methods["memory"]["S"] + 0.1


def test_a_memory_has_one_distribution_and_its_guess_is_the_top():
    decisions = compiled(tickets(200, vague=0.7)).program.batch(row["text"] for row in tickets(300, 5000, vague=0.9))
    for decision in decisions:
        assert max(decision.probabilities, key=decision.probabilities.get) == decision.best_guess
        assert decision.probabilities[decision.best_guess] == pytest.approx(decision.confidence)
        assert sum(decision.probabilities.values()) == pytest.approx(1)


def test_every_headline_is_after_costs():
    lm = expert(errs=lambda n: n % 10 == 7, name="x/big")
    report = compiled(tickets(200), model=lm, memory=False, risk="0,-10,-3", model_cost={"big": 2.8}).report
    fields = report["methods"]["compiled"]
    assert fields["payoff"] > -1.6 and fields["after_call_cost"] == pytest.approx(fields["payoff"] - 2.8)
    assert report["routing"]["saving"] == pytest.approx(1000 * (fields["after_call_cost"] + 3))
    assert report["routing"]["saving"] < 0 and "more than refusing" not in report["verdict"]


def test_a_verdict_names_only_what_was_weighed_and_a_refit_can_add_models():
    compiled(tickets(300, vague=0.5), out="alone")
    models = [expert(errs=lambda n: n % 3 == 0, name="x/small"), expert(name="x/big")]
    options = {"from_program": "alone", "embedder": words, "model_cost": {"small": 0.01, "big": 0.1}, "auto": "light"}
    report = demur.compile(tickets(300, 1000, vague=0.5), model=models, **options).report
    cascade = report["cascade"]
    assert cascade["chosen"][0] == "memory" and "x/big" in cascade["chosen"]
    assert "beat memory alone" in cascade["summary"] and "not alone: x/" in cascade["summary"]
    assert report["compiled_minus"]["previous"]["interval"][0] > 0


def test_a_refit_adds_a_second_model_to_a_program_of_one():
    class Knowing(Student):
        def __init__(self, tenths):
            self.knows = lambda call: call.n % 10 < tenths

    small, big = scripted(Knowing(6), "x/small"), scripted(Knowing(9), "x/big")
    demur.compile(items(60), risk="1,-8", model=small, auto="light", demos=False)
    costs = {"small": 0.01, "big": 0.2}
    program = demur.compile(items(250, 1000), from_program="compiled", model=[small, big], model_cost=costs).program
    models = {n: program(item(n).question, item(n).choices).model for n in range(5000, 5020)}
    assert {models[n] for n in (5006, 5007, 5008, 5016, 5017, 5018)} == {"x/big"}, "only it knows these"
    assert list(models.values()).count("x/small") >= 6


def test_an_embedder_that_would_not_be_used_is_never_passed_over_in_silence(capsys):
    with pytest.raises(demur.InputError, match="--embedder is for a memory"):
        compiled(model=expert(), module=dspy.Predict("question -> answer"))
    compiled(model=expert(), memory=False, dry_run=True)
    assert "--embedder is not used" in capsys.readouterr().err


def uneven(rows, seed=0):
    """A confidence of 0.7 is nearly sure for one label, and a toss-up for the other."""
    rng = np.random.default_rng(seed)
    answer, ease = rng.choice(["polite", "rude"], rows), rng.random(rows)
    right = rng.random(rows) < np.where(answer == "polite", 0.8 + 0.2 * ease, 0.3 + 0.5 * ease)
    truth = np.where(right, answer, np.where(answer == "polite", "rude", "polite"))
    confidence = np.where(answer == "polite", 0.5 + 0.3 * ease, 0.6 + 0.4 * ease)
    return pandas.DataFrame({"confidence": confidence, "correct": right, "answer": answer, "label": truth})


def earned(policy, log, payoff=lambda row: 1 if row.correct else -4):
    decisions = (policy.decide(row.confidence, answer=row.answer) for row in log.itertuples())
    return np.mean(
        [payoff(row) * (one.action == "answer") for row, one in zip(log.itertuples(), decisions, strict=True)]
    )


@pytest.mark.filterwarnings("ignore::demur.optimize.calibration.diagnosis.ConfidenceWarning")
def test_each_guessed_label_may_have_its_own_curve(cli):
    log, new = uneven(1000), uneven(1000, 1)
    log.to_csv("log.csv", index=False)
    report = cli("calibrate", "log.csv", "--risk", "1,-4", "--answer-column", "answer", "--json").json
    policy, blind = demur.load_policy("policy.json"), demur.calibrate(log.confidence, log.correct, "1,-4")
    assert report["S"] > 0.15 and earned(policy, new) > 0.2
    assert earned(blind, new) < 0.05
    assert policy.decide(0.7, answer="Polite").answer == "polite" and policy.decide(0.7, answer="rude").answer is None
    with pytest.raises(demur.InputError, match="answer="):
        policy.decide(0.7)
    shuffled = log.sample(frac=1, random_state=0)
    assert (
        demur.calibrate(shuffled.confidence, shuffled.label, "1,-4", answers=shuffled.answer).calibrator
        == policy.calibrator
    )


def test_a_cap_holds_with_a_curve_for_each_label():
    log, new = uneven(3000), uneven(1500, 1)
    policy = demur.calibrate(log.confidence, log.correct, "1,-1", max_error=0.12, answers=log.answer)
    answered = [row.correct for row in new.itertuples() if policy.decide(row.confidence, answer=row.answer).answer]
    assert len(answered) > 300 and 1 - np.mean(answered) < 0.12


def test_in_a_compile_too_each_guessed_label_may_have_its_own_curve():
    def script(call):
        """It is right whenever it says billing, though less sure than when it says anything else."""
        is_right = call.n % 4 == 0 or call.n % 3 == 0
        answer = LABELS[call.n % 4] if is_right else LABELS[1 + call.n % 4 % 3]
        lines = {"ANSWER": answer, "CONFIDENCE": "60%" if answer == "billing" else "90%", "CHOICE": "Y"}
        return "\n".join(f"{label}: {lines[label]}" for label in call.labels)

    fields = compiled(tickets(400), model=scripted(script), memory=False, embedder=None, demos=False, risk="1,-4")
    assert fields.report["methods"]["compiled"]["S"] == pytest.approx(0.25, abs=0.01)


def test_a_policy_takes_a_table_and_check_follows_it(cli):
    log, table = uneven(1000), [{"label": "rude", "action": "polite", "payoff": -40}]
    policy = demur.calibrate(log.confidence, log.label, "1,-1", answers=log.answer, payoffs=table)
    policy.save("policy.json")
    policy = demur.load_policy("policy.json")
    assert (
        policy.decide(0.6, answer="polite").action == "refuse" and policy.decide(0.95, answer="rude").answer == "rude"
    )
    uneven(300, 1).rename_axis("id").to_csv("log.csv")
    assert demur.check("log.csv", "policy.json")["status"] == "ok"
    with pytest.raises(demur.InputError, match="both caps and payoffs"):
        demur.calibrate(log.confidence, log.label, "1,-1", 0.1, answers=log.answer, payoffs=table)


def test_check_and_label_read_the_log_of_a_cascades_policy():
    def logged(rows, seed, decay=0.0):
        rng = np.random.default_rng(seed)
        ease, luck = rng.normal(2, 2, rows), rng.random(rows)
        chances = {"small": 1 / (1 + np.exp(-ease)), "big": 1 / (1 + np.exp(-ease - 2 - rng.normal(0, 1, rows)))}
        return pandas.concat(
            pandas.DataFrame({"id": range(rows), "model": name, "confidence": p, "correct": luck < p - decay})
            for name, p in chances.items()
        )

    log, costs = logged(1000, 0), {"small": 0.002, "big": 0.15}
    demur.calibrate(log.confidence, log.correct, "1,-8", ids=log.id, models=log.model, model_cost=costs).save("p.json")
    assert json.loads(Path("p.json").read_text())["report"]["cascade"]["chosen"] == ["small", "big"]
    for decay, status in ((0, "ok"), (0.3, "broken")):
        logged(600, 1, decay).to_csv("log.csv", index=False)
        picked = pandas.read_csv(demur.label("log.csv", "p.json", 300, f"{status}.csv").path)
        picked.assign(truth=picked.correct.astype(int)).to_csv(f"{status}.csv", index=False)
        assert picked.id.is_unique and demur.check("log.csv", "p.json", f"{status}.csv")["status"] == status


def test_a_few_errors_at_the_very_top_do_not_bar_an_error_cap():
    rng = np.random.default_rng(0)
    confidence = np.sort(rng.uniform(0.3, 1, 1200))[::-1]
    right = np.where(confidence > 0.5, True, rng.random(1200) < 0.5)
    right[4:200:20] = False
    policy = demur.calibrate(confidence, right, "1,-2", max_error=0.05)
    answered = np.array([policy.decide(raw).action == "answer" for raw in confidence])
    assert 0.62 < answered.mean() < 0.8 and 1 - right[answered].mean() < 0.05
