import numpy as np
import pytest

from demur import Question, Risk, Task
from demur.data.split import Split
from demur.models.embedder import connect_embedder
from demur.optimize.memory import ridge
from demur.optimize.memory.insights import doubtful_labels, on_its_own_rows
from demur.optimize.memory.learn import learn

from routing import LABELS, compiled, tickets, words

TASK = Task(labels=dict.fromkeys(LABELS, ""))


def learnt(rows):
    known = [Question(row["text"], LABELS, row["label"], row["id"], group=row.get("group", "")) for row in rows]
    return learn(Split([], [], [], known=known), TASK, connect_embedder(words))[""]


def test_holding_a_group_out_in_closed_form_is_the_same_as_fitting_without_it():
    rng = np.random.default_rng(0)
    points, answers, groups = rng.normal(size=(40, 9)), rng.integers(4, size=40), rng.integers(25, size=40)
    kernel = (points @ points.T / 9).astype(np.float32)
    held_out = ridge.Solution(kernel.copy(), np.eye(4)[answers], 0.2).held_out(np.arange(40), groups)
    for row in range(40):
        others = groups != groups[row]
        weights = np.linalg.solve(kernel[others][:, others] + 0.2 * np.eye(others.sum()), np.eye(4)[answers[others]])
        assert held_out[row] == pytest.approx(kernel[row, others] @ weights, abs=1e-3)


@pytest.mark.parametrize("most_rows", [12_000, 30])
def test_a_row_finds_neither_itself_nor_its_group_whether_or_not_rows_are_merged(monkeypatch, most_rows):
    monkeypatch.setattr(ridge, "MOST_ROWS", most_rows)
    rows = [row | {"group": f"g{n % 12}"} for n, row in enumerate(tickets(60))]
    made = learnt(rows)
    for n, row in enumerate(rows):
        nearest = made.held_out[TASK.digest(Question(row["text"].upper()))].nearest
        assert nearest and n % 12 not in [int(one["id"][1:]) % 12 for one in nearest]
    assert made.memory(rows[0]["text"], []).nearest[0]["id"] == "T0" or most_rows < 60, "in use, it does know that row"


def test_labels_that_are_pure_noise_earn_no_confidence():
    program = compiled(tickets(400, vague=1), test_data=tickets(10, 900)).program
    assert np.mean([one.confidence for one in program.batch(row["text"] for row in tickets(200, 1000, vague=1))]) < 0.35


@pytest.mark.parametrize("most_rows", [12_000, 150])
def test_every_labels_probability_is_calibrated_whether_or_not_rows_are_merged(monkeypatch, most_rows):
    monkeypatch.setattr(ridge, "MOST_ROWS", most_rows)
    monkeypatch.setattr(ridge, "MOST_HELD_OUT", 300)
    program = compiled(tickets(700), test_data=tickets(10, 900), validation_rows=50).program
    new = tickets(800, 5000)
    assert len(program.chain.answer.index.texts) == 4 + min(700, most_rows // 4 * 4)
    stated = np.array([list(one.probabilities.values()) for one in program.batch(row["text"] for row in new)])
    real = np.array([[row["label"] == label for label in LABELS] for row in new])
    assert stated.sum(axis=1) == pytest.approx(1) and np.mean(stated.max(axis=1) > 0.9) > 0.6
    for low, high in ((0, 0.1), (0.1, 0.5), (0.9, 1)):
        within = (stated > low) & (stated <= high)
        assert stated[within].mean() == pytest.approx(real[within].mean(), abs=0.05)


def test_a_mislabelled_row_is_pointed_out():
    rows = tickets(200, vague=0)
    rows[5]["label"] = "legal"
    made = learnt(rows)
    doubted = doubtful_labels(made, on_its_own_rows(made, Risk(1, -8)))
    assert [(row["id"], row["likelier"]) for row in doubted] == [("T5", "delivery")]
