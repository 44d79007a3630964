from dataclasses import replace

import dspy
import pytest
from dspy.teleprompt import Teleprompter

from demur import Risk
from demur.eval.scoring.runner import Runner
from demur.eval.scoring.score import score
from demur.models.connect import connect
from demur.optimize.search.assess import Assessment, assess, choose, choose_set
from demur.optimize.search.demos import Demonstrations
from demur.optimize.search.optimizer import RiskSearch
from demur.programs.baselines import hand_written_chain
from demur.programs.chain import Chain
from demur.programs.program import Program, load
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.answer import Answer
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.question import Task
from demur.signatures.prompts import user_text

from scripted import Rational, Student, item, items, scripted

RISK = Risk(1, -8)
TRAIN, VALIDATION, TEST = items(20), items(90, 100), items(50, 300)


def search(script, *, has_logprobs=False, risk=RISK, trials=7, demo_sets=2, **options):
    lm = scripted(script)
    runner = Runner(connect(lm))
    optimizer = RiskSearch(runner, trials=trials, demo_sets=demo_sets, has_logprobs=has_logprobs, **options)
    found = optimizer.search(hand_written_chain(risk=risk), TRAIN, VALIDATION)
    return found, score(runner.run(found.winner, TEST, risk), risk), lm.engine.calls


@pytest.mark.slow
def test_it_finds_answer_demonstrations_that_help():
    class LearnsToAnswer(Student):
        def knows(self, call):
            return call.n % 10 < (9 if call.demos else 4)

    found, held_out, _ = search(LearnsToAnswer(), has_logprobs=True)
    assert found.winner.answer.step.demos
    assert held_out["S"] == pytest.approx(0.9)


@pytest.mark.slow
def test_it_finds_confidence_demonstrations_that_help():
    class LearnsDoubt(Student):
        def stated(self, call):
            has_seen_doubt = any(int(demo.split()[-1].rstrip("%")) < 50 for demo in call.demos)
            return 0.2 if has_seen_doubt and call.labels == ["CONFIDENCE"] and not self.knows(call) else 0.95

    found, held_out, _ = search(LearnsDoubt())
    assert found.winner.confidence.step.demos
    assert held_out["S"] == pytest.approx(0.7)


@pytest.mark.slow
def test_it_finds_expected_value_demonstrations_that_help():
    class LearnsToRefuse(Student):
        def submits(self, call):
            return self.knows(call) or "CHOICE: N" not in call.demos

    found, held_out, _ = search(LearnsToRefuse())
    assert found.winner.expected_value.step.demos
    assert held_out["S"] == pytest.approx(0.7)


@pytest.mark.slow
def test_where_nothing_helps_the_cheapest_chain_wins():
    found, held_out, calls = search(Rational(), has_logprobs=True, trials=9, reasoning=True)
    assert found.chosen == 0 and isinstance(found.winner.confidence, TokenProbability)
    assert (held_out["S"], held_out["calls_per_decision"]) == (pytest.approx(0.7), 1)
    assert len(set(map(repr, calls))) == len(calls), "a call was made twice"


@pytest.mark.slow
def test_a_confident_guesser_is_compiled_into_refusal_unless_a_blind_guess_gains():
    class Guesser(Student):
        def letter(self, call):
            return "A"

        def token_probability(self, call):
            return 0.999

    assert search(Guesser(), has_logprobs=True)[1]["refused"] == len(TEST)
    assert search(Guesser(), has_logprobs=True, risk=Risk(4, -1), trials=1)[1]["refused"] == 0


@pytest.mark.slow
def test_the_hand_written_chain_is_a_candidate_and_hopeless_trials_are_pruned():
    found, _, _ = search(Student(), has_logprobs=True, trials=4)
    [hand_written] = [trial for trial in found.trials if not trial.settings["calibrated"]]
    assert hand_written.pruned and len(hand_written.assessment.points) == 25


@pytest.mark.slow
def test_the_seed_fixes_the_search():
    first, again, other = (search(Student(), has_logprobs=True, trials=7, seed=seed) for seed in (1, 1, 2))
    assert first[0].trials == again[0].trials and first[2] == again[2] != other[2]


def test_it_is_a_teleprompter_that_leaves_the_student_alone():
    optimizer, student = RiskSearch(Runner(connect(scripted(Rational()))), trials=2), hand_written_chain(risk=RISK)
    assert isinstance(optimizer, Teleprompter)
    train = [dspy.Example(question=q.question, choices=list(q.choices), answer=q.answer) for q in TRAIN]
    assert optimizer.compile(student, trainset=train, valset=VALIDATION).calibrator and not student.calibrator


@pytest.mark.parametrize("reasoning", [False, True])
def test_demonstrations_show_right_answers_and_both_sides_of_doubt(reasoning):
    demos = Demonstrations(TRAIN, Task(), RISK, Runner(connect(scripted(Student()))), 0, reasoning=True)
    gold = {row.question: row.answer for row in TRAIN}
    answers = demos.for_answer(1, reasoning=reasoning)
    assert [demo.answer for demo in answers] == [gold[demo.question] for demo in answers]
    assert len({demo.choices.index(demo.answer) for demo in answers}) == 4
    assert {(d.confidence > 0.5, d.guess == gold[d.question]) for d in demos.for_confidence(1)} == {(1, 1), (0, 0)}
    assert {(d.choice, d.probability > RISK.threshold) for d in demos.for_expected_value(1)} == {(1, 1), (0, 0)}


def test_a_costlier_chain_must_win_by_more_than_noise():
    def answering(count, cost):
        return Assessment([1.0] * count + [0.0] * (100 - count), count / 100, 0.1, cost, 0)

    assert choose([answering(50, 1), answering(52, 3)]) == 0
    assert choose([answering(50, 1), answering(70, 3)]) == 1
    assert choose([answering(50, 1), answering(52, 1)]) == 1


def test_a_row_is_judged_by_a_calibrator_that_saw_neither_it_nor_its_copies():
    runner = Runner(connect(scripted(Student())))
    chain = Chain(Answer(logprobs=True), TokenProbability(), ExactExpectedValue(), risk=RISK)
    twin = replace(item(0), answer=item(0).choices[1])  # the model is sure of it, and wrong
    assessment, fitted = assess(chain, [*[twin] * 30, *items(150, 1)], runner)
    assert assessment.points[:30] == [-8] * 30 and runner.decide(fitted, twin, RISK).outcome == "refused"


@pytest.mark.slow
def test_the_race_finds_the_one_sharp_set_and_drops_most_others_early():
    class Sharpened(Student):
        """Every set gives the same answers and the same S. One of them makes the model surer where it is right."""

        def token_probability(self, call):
            is_sharp = [message["content"] for message in call.messages[1:-1:2]] == sharp
            return (0.999 if is_sharp else 0.7) if self.knows(call) else 0.5

    demos = Demonstrations(TRAIN, Task(), RISK, Runner(connect(scripted(Student()))), 0, reasoning=False)
    sharp = [user_text(demo.toDict(), Task()) for demo in demos.for_answer(6, reasoning=False)]
    found, _, calls = search(Sharpened(), has_logprobs=True, trials=9, demo_sets=8)
    assert found.trials[found.chosen].settings["answer_demos"] == 6
    assert sum(trial.pruned for trial in found.trials) >= 4 and len(calls) < 0.7 * 9 * len(VALIDATION)


def test_demonstrations_win_no_draw_and_no_log_loss_outweighs_a_clear_gap_in_s():
    def trial(answers, losses, demos):
        return Assessment([1.0] * answers + [0.0] * (100 - answers), 0.5, 0.1, 1, demos, losses=losses * 50)

    none = trial(50, [0.5, 0.5], 0)
    assert choose_set([none, trial(50, [0.5, 0.5], 4)]) == 0
    assert choose_set([none, trial(50, [0.0, 0.98], 4)]) == 0  # sharper, but within noise
    assert choose_set([none, trial(51, [0.0, 0.98], 4)]) == 1  # and it earns more
    assert choose_set([none, trial(51, [0.0, 1.02], 4)]) == 0
    assert choose_set([none, trial(50, [0.4, 0.45], 4), trial(49, [0.3, 0.35], 4)]) == 2
    assert choose_set([none, trial(20, [0.3, 0.35], 4)]) == 0


@pytest.mark.slow
def test_a_model_with_no_token_probabilities_answers_and_states_its_confidence_in_one_call(tmp_path):
    found, held_out, _ = search(Rational())
    assert (held_out["S"], held_out["calls_per_decision"]) == (pytest.approx(0.7), 1)
    lm = scripted(Rational())
    Program(found.winner, connect(lm).card).save(tmp_path / "program.json")
    decision = load(tmp_path / "program.json", lm)(item(301).question, item(301).choices)
    assert decision.action == "answer" and [call.labels for call in lm.engine.calls] == [["ANSWER", "CONFIDENCE"]]


def test_one_call_demonstrations_show_doubt_where_the_model_did_not_know():
    demos = Demonstrations(TRAIN, Task(), RISK, Runner(connect(scripted(Student()))), 0, reasoning=False)
    shown = [demo for number in (1, 2, 3) for demo in demos.for_answer_with_confidence(number, reasoning=False)]
    knows = {row.question: int(row.id) % 10 < 7 for row in TRAIN}
    assert {(knows[demo.question], demo.confidence > 0.9) for demo in shown} == {(True, True), (False, False)}
