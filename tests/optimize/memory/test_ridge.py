import numpy as np
import pytest

from demur import Question, Risk, Task
from demur.models.embedder import connect_embedder
from demur.optimize.memory import ridge
from demur.optimize.memory.insights import doubtful_labels, on_its_own_rows
from demur.optimize.memory.learn import learn
from demur.programs.index import kernel

from routing import LABELS, compiled, tickets, words

TASK = Task(labels=dict.fromkeys(LABELS, ""))


def questions(rows):
    return [Question(row["text"], LABELS, row["label"], row["id"]) for row in rows]


def learnt(rows, copies=()):
    return learn(questions(rows), TASK, connect_embedder(words), copies)


def test_holding_a_row_out_in_closed_form_is_the_same_as_fitting_without_it():
    data = learnt(tickets(40)).data
    index, readings, _ = ridge.fit_index(data)
    for row in (0, 17):
        others = np.array(index.ids) != f"T{row}"
        vectors, [own] = index.vectors[others], index.vectors[~others]
        system = kernel(vectors @ vectors.T) + ridge.RIDGE * np.eye(len(vectors))
        scores = kernel(vectors @ own) @ np.linalg.solve(system, np.eye(4)[index.answers[others]])
        assert readings.scores[row] == pytest.approx(scores, abs=5e-3)


def test_a_row_finds_neither_itself_nor_does_its_copy():
    rows = tickets(60)
    copy = Question(rows[0]["text"].upper(), LABELS, rows[0]["label"])
    made = learnt(rows, [copy])
    for text in (rows[0]["text"], copy.question):
        assert "T0" not in [row["id"] for row in made.held_out[text].nearest]
    assert made.memory(copy.question, []).nearest[0]["id"] == "T0", "in use, it does know that row"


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
