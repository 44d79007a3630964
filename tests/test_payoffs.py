import pytest

from demur import InputError, Question, Risk, Task
from demur.data.payoffs import by_label
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import over_refusing, score
from demur.programs.decision import Belief, Guess
from demur.programs.skills.expected_value import by_table

TASK = Task(labels=dict.fromkeys(("fraud", "password", "legal"), ""))


def table(*rows, refuse=()):
    cells = [dict(zip(("label", "action", "payoff"), row, strict=True)) for row in rows]
    return by_label(Risk(0, -10, -3), TASK, cells or None, refuse)


def test_the_more_specific_row_wins_and_the_risk_fills_the_rest():
    risk = table(
        ("fraud", "password", -70), ("fraud", "*", -50), ("*", "*", -9), ("*", "refuse", -2), ("legal", "refuse", 0)
    )
    assert risk.matrix.tolist() == [[0, -70, -50, -2], [-9, 0, -9, -2], [-9, -9, 0, 0]]
    assert table(("fraud", "*", -50)).given(Risk(1, -4)).matrix.tolist() == [
        [1, -50, -50, 0],
        [-4, 1, -4, 0],
        [-4, -4, 1, 0],
    ]


def test_any_label_includes_the_right_one_and_it_says_so():
    with pytest.warns(UserWarning, match="also prices a right fraud"):
        assert table(("*", "fraud", -1)).matrix[:, 0].tolist() == [-1, -1, -1]


@pytest.mark.parametrize(
    ("fraud", "action", "answer"), [(0.01, "answer", "password"), (0.1, "refuse", None), (0.45, "answer", "fraud")]
)
def test_the_best_action_need_not_be_the_likeliest_label(fraud, action, answer):
    risk = table(("fraud", "*", -100), ("password", "fraud", -4))
    decision = by_table(risk, Belief(1 - fraud, {"fraud": fraud, "legal": 0}), Guess("password"))
    assert (decision.action, decision.answer) == (action, answer)
    assert decision.confidence == pytest.approx(fraud if answer == "fraud" else 1 - fraud)


def test_a_refuse_label_is_never_the_answer():
    risk = table(refuse=["Legal"]).given(Risk(1, 0, -5))
    assert by_table(risk, Belief(0.99, {"fraud": 0.01}), Guess("legal")).action == "refuse"
    assert by_table(risk, Belief(0.4, {"legal": 0.5}), Guess("fraud")).answer == "fraud"


def test_scores_go_by_the_table_and_intervals_allow_for_its_worst_cell():
    risk = table(("fraud", "*", -100), ("fraud", "refuse", -5))
    fraud, password = (Question(label, tuple(TASK.labels), label) for label in ("fraud", "password"))
    results = [
        Result(fraud, "wrong", "password", False, 0.9),
        Result(fraud, "refused", "fraud", True, 0.5),
        Result(fraud, "failed"),
        Result(password, "correct", "password", True, 0.9),
    ]
    fields = score(results, risk)
    assert fields["payoff"] == -205 / 4 == -sum(fields["losses"].values())
    assert over_refusing(results, risk)["mean"] == (-205 + 18) / 4
    assert score(results[3:], risk)["interval"][0] < -70


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("fraud,pasword,-5", "line 2: There is no label 'pasword'. The nearest is 'password'"),
        ("fraud,refus,-5", "The nearest is 'refuse'"),
        ("fraud,*,lots", "must be a number"),
        ("fraud,*,nan", "must be a number"),
        ('fraud,*,"-1,000"', "thousands or decimals"),
        ("fraud,*,-1.200", "thousands or decimals"),
        ("fraud,*,-5\nFraud,*,-6", "line 3: An earlier row"),
        ("", "no rows"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, text, words):
    (path := tmp_path / "payoffs.csv").write_text(f"label,action,payoff\n{text}\n")
    with pytest.raises(InputError, match=words):
        by_label(Risk(1, -8), TASK, path)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    (path := tmp_path / "payoffs.csv").write_text(
        "\ufeffOur costs\r\n\r\nLabel;Action;Payoff\r\n FRAUD ;Refuse;−2,5\r\n"
    )
    assert by_label(Risk(1, -8), TASK, path).table == (("fraud", None, -2.5),)
