"""`check` judges an answer as `compile` did, and finds a decision by either of its ids."""

from pathlib import Path

import pandas
import pytest

import demur

from scripted import Reply, scripted

pytestmark = pytest.mark.slow


def doubler(call):
    return Reply(f"CONFIDENCE: 90%\nCHOICE: Y\nANSWER: {2 * call.n}", 0.99)


def in_use(**options):
    rows = [{"question": f"Double item {n}", "answer": str(2 * n)} for n in range(80)]
    demur.compile(rows, model=scripted(doubler), risk="1,-1", free_text=True, auto="light", demos=False, **options)
    decisions = demur.load("compiled", scripted(doubler), log="log.jsonl").batch([f"item {n}" for n in range(30)])
    return pandas.DataFrame({"id": [decision.id for decision in decisions], "n": range(0, 60, 2)})


def errors(sheet, **options):
    sheet.to_csv("done.csv", index=False)
    return demur.check("log.jsonl", "compiled", "done.csv", **options)["measured"]["error_rate"]


def test_any_accepted_answer_is_right_and_the_logs_id_may_stand_beside_the_users():
    sheet = in_use()
    sheet = sheet.assign(truth=[f"twice that|{n}" for n in sheet.n])
    assert errors(sheet) == errors(sheet.assign(log_id=sheet.id, id=range(30))) == pytest.approx(0, abs=1e-9)


def test_a_program_with_its_own_judge_is_checked_by_that_judge(cli):
    sheet = in_use(match=lambda guess, accepted: accepted[0].startswith(guess))
    sheet = sheet.assign(truth=[f"{n} apples" for n in sheet.n])
    with pytest.raises(demur.InputError, match="--match"):
        errors(sheet)
    Path("opening.py").write_text("def opens(guess, accepted):\n    return accepted[0].startswith(guess)\n")
    ran = cli("check", "log.jsonl", "--program", "compiled", "--labelled", "done.csv", "--match", "opening:opens")
    assert ran.code == 0 and errors(sheet.assign(truth="right")) == pytest.approx(0, abs=1e-9)
