import json
from pathlib import Path

import dspy
import mlflow
import numpy as np
import pandas
import pytest
import refunds
from refunds import agent, amount_of, clerk, is_right, knows, stakes

import demur
from demur import InputError, Question, Risk
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import interval
from demur.stakes import RowRisk

from routing import compiled, tickets
from scripted import Student, scripted

CHEAP, DEAR = "0,-1,-3", "0,-5000,-3"


def priced(rows):
    return [row | {"risk": DEAR if number % 3 == 0 else CHEAP} for number, row in enumerate(rows)]


def by_urgency(inputs, prediction):
    return DEAR if int(inputs["text"].split()[1]) % 3 == 0 else CHEAP


@pytest.mark.slow
def test_a_risk_column_and_a_function_that_says_the_same_decide_and_score_each_row_at_its_own_stakes():
    by_column = compiled(priced(tickets(300)), risk=None).report
    rows = pandas.read_csv("compiled/predictions.csv")
    is_dear = rows.id.str[1:].astype(int) % 3 == 0
    assert (rows.action == "refuse").equals(is_dear)
    earned = np.where(is_dear, -3, -1.0 * (rows.outcome == "wrong"))
    assert by_column["methods"]["compiled"]["payoff"] == pytest.approx(earned.mean())
    assert by_column["methods"]["compiled"]["S"] is None and by_column["stakes"] == "the column risk"
    by_function = compiled(tickets(300), risk=by_urgency).report
    assert by_function["methods"]["compiled"]["payoff"] == pytest.approx(earned.mean())


@pytest.mark.slow
def test_a_column_scores_what_a_mistaken_function_decides():
    report = compiled(priced(tickets(300)), risk=lambda inputs, prediction: CHEAP).report
    assert report["methods"]["compiled"]["refused"] == 0 and report["methods"]["compiled"]["payoff"] < -50


@pytest.mark.parametrize(
    ("cell", "risk", "message"), [("", None, "Row T7 has no risk"), ("1,two", "1,-8", "must be a finite number")]
)
def test_a_row_with_no_usable_risk_is_named(cell, risk, message):
    rows = priced(tickets(40))
    rows[7]["risk"] = cell
    with pytest.raises(InputError, match=message):
        compiled(rows, risk=risk, dry_run=True)


def test_a_column_of_words_is_about_something_else():
    with pytest.warns(UserWarning, match="holds no payoffs"):
        assert "stakes" not in compiled([row | {"risk": "high"} for row in tickets(40)], dry_run=True).report


def test_a_function_that_never_gives_payoffs_stops_the_compile_with_its_cause():
    with pytest.raises(InputError, match=r"could be priced.*KeyError\('amount'\)"):
        compiled(tickets(40), risk=stakes)


@pytest.mark.slow
def test_a_cascade_asks_the_model_only_where_the_stakes_pay_for_it():
    rows = [row | {"risk": "0,-50,-20" if n % 2 else "0,-0.02,-0.01"} for n, row in enumerate(tickets(400))]
    lm = scripted(lambda call: f"ANSWER: {tickets(1, call.n)[0]['label']}\nCONFIDENCE: 90%\nCHOICE: Y")
    program = compiled(rows, model=lm, risk=None, model_cost={"scripted/model": 1}, reasoning=False).program
    vague = next(row["text"] for row in tickets(20, 1000) if "something" in row["text"])
    assert program(vague, risk=lambda *_: "0,-50,-20").model == "scripted/model"
    assert program(vague, risk=lambda *_: "0,-0.02,-0.01").model == "memory"


@pytest.mark.slow
def test_an_error_cap_holds_where_the_cheap_rows_are_the_doubtful_ones():
    rows = [row | {"risk": "0,-1,-3" if "something" in row["text"] else "0,-10,-3"} for row in tickets(900)]
    scored = compiled(rows, risk=None, max_error=0.1).report["methods"]
    assert scored["uncapped"]["wrong"] > 0.15 * scored["uncapped"]["n"]
    assert scored["compiled"]["wrong"] < 0.1 * scored["compiled"]["correct"]


@pytest.mark.slow
def test_an_agent_at_its_own_stakes_is_saved_loaded_logged_checked_and_exported(cli):
    lm = clerk()
    optimizer = demur.RiskOptimizer(stakes, is_right, model=lm, auto="light", demos=False, out="compiled")
    optimizer.compile(agent(), trainset=refunds.tickets(150))
    with pytest.raises(InputError, match="risk=stakes"):
        demur.load("compiled", lm, module=agent())
    program = demur.load("compiled", lm, module=agent(), risk=stakes, log="log.jsonl")
    numbers = range(1000, 1120)
    decisions = program.batch(refunds.tickets(120, 1000), 1)
    pays = [amount_of(n) == 2 or (amount_of(n) == 20 and knows(n)) for n in numbers]
    assert [one.action == "answer" for one in decisions] == pays
    logged = [json.loads(line)["risk"] for line in Path("log.jsonl").read_text().splitlines()]
    assert logged == [f"0,-{amount_of(n):g},-6" for n in numbers]
    checked = demur.check("log.jsonl", "compiled")
    assert checked["status"] == "ok" and not any("other payoffs" in note for note in checked["notes"])
    assert checked["expected"]["payoff"] == pytest.approx(checked["promised"]["payoff"], abs=0.7)

    unpriced = program(ticket="Refund order 1.", amount="a lot")
    assert unpriced.action == "refuse" and "risk function stakes" in unpriced.error
    assert program(ticket="Refund order 1.", amount=0).action == "answer"
    assert program(ticket="Refund order 1.", amount=1, risk=lambda *_: Risk(-7, -9, -6)).action == "refuse"

    assert cli("export", "compiled", "--out", "m", "--module", "refunds:agent", "--risk", "refunds:stakes").code == 0
    assert mlflow.models.Model.load("m").flavors["python_function"]["config"]["risk"] == ["*=refunds:stakes"]


@pytest.mark.slow
def test_ask_takes_the_function_by_name_and_a_file_never_imports_one(cli, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    compiled(tickets(100), risk=by_urgency, embedder="none")
    pandas.DataFrame(tickets(3, 600)).to_csv("new.csv", index=False)
    asked = cli("ask", "--program", "compiled", "--data", "new.csv", "--risk", "test_stakes:by_urgency", "--json")
    assert [row["risk"] for row in asked.lines] == [DEAR, CHEAP, CHEAP]
    pandas.DataFrame(tickets(1)).assign(risk="test_stakes:by_urgency").to_csv("new.csv", index=False)
    assert "two or three payoffs" in cli("ask", "--program", "compiled", "--data", "new.csv", "--risk", "1,-8").err


@pytest.mark.slow
def test_a_dspy_module_reads_the_stakes_from_the_words(data):
    class ReadStakes(dspy.Module):
        def __init__(self):
            self.read = dspy.Predict("question -> loss: float")

        def forward(self, inputs, prediction):
            return demur.Risk(1, -self.read(question=inputs.question).loss)

    def script(call):
        return Student()(call) if call.labels else f"<loss>{1000 if call.n % 2 else 0}</loss>"

    result = demur.compile(data, model=scripted(script), risk=ReadStakes(), auto="light", demos=False, reasoning=False)
    rows = pandas.read_csv("compiled/predictions.csv").query("method == 'compiled'")
    assert (rows.action == "answer").equals(rows.id % 2 == 0)
    assert result.report["methods"]["compiled"]["calls_per_decision"] == 2


def test_intervals_cover_with_skewed_amounts():
    rng = np.random.default_rng(0)

    def decided(count):
        amount, chance = rng.lognormal(3.5, 1.5, count), rng.beta(4, 0.4, count)
        answers, right = (1 - chance) * amount < 6, rng.random(count) < chance
        return amount, np.where(answers, np.where(right, "correct", "wrong"), "refused")

    amount, outcome = decided(10**6)
    truth, covered = np.mean(-6 * (outcome == "refused") - amount * (outcome == "wrong")), []
    for _ in range(100):
        rows = zip(*decided(100), strict=True)
        results = [Result(Question(str(one), risk=Risk(0, -one, -6)), outcome) for one, outcome in rows]
        low, high = interval([results], RowRisk(0, -100, -6))
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.93
