"""`compile --from` on a file that `label` drew."""

import json
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import demur
from demur.data.repeats import copies
from demur.monitoring.shipped import open_shipped

from conftest import ROOT
from routing import LABELS, compiled, tickets, words
from scripted import Reply, Student, item, items, scripted

slow = pytest.mark.slow


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=30))
def test_copies_follow_the_weights(weights):
    counts = copies(weights)
    assert np.abs(counts - counts.sum() * np.array(weights) / sum(weights)).max() < 1.51
    assert counts.sum() <= 3 * len(weights) and set(copies([weights[0]] * 5)) == {1}


@pytest.mark.parametrize("turns", [(9, 1), (1, 1, 50)])
def test_rounding_favours_no_label_where_they_take_turns(turns):
    counts = copies(list(turns) * 300).reshape(300, -1).sum(axis=0)
    assert counts / counts.sum() == pytest.approx(np.array(turns) / sum(turns), abs=0.01)


def decided(rows, **columns):
    """As `label` writes them."""
    return pandas.DataFrame(rows).assign(action="answer", best_guess="billing", confidence=0.9, **columns)


@slow
def test_a_new_kind_of_ticket_is_seen_labelled_and_learnt():
    compiled(tickets(400), payoffs=[{"label": "fraud", "action": "*", "payoff": -9}])
    traffic = random.Random(0).sample(tickets(1200, 1000, labels=(*LABELS, "garden tools")), 1200)
    week, later = traffic[:600], traffic[600:]
    demur.load("compiled", embedder=words, log="log.jsonl").batch(week)
    assert demur.check("log.jsonl", "compiled")["status"] == "drift"

    demur.label("log.jsonl", "compiled", 400)
    sheet = pandas.read_csv("to_label.csv")
    sheet["truth"] = sheet.question.map({row["text"]: row["label"] for row in week}).replace("fraud", "FRAUD")[:380]
    sheet.to_csv("to_label.csv", index=False)
    report = demur.check("log.jsonl", "compiled", "to_label.csv")
    assert report["promised"] and report["measured"]["labels"] == 380 and "garden tools" in str(report["notes"])

    with pytest.warns(UserWarning, match="Left out the rows with no answer"):
        refit = demur.compile("to_label.csv", from_program="compiled", embedder=words, out="refitted")
    new, old = (refit.report["methods"][name]["S"] for name in ("compiled", "previous"))
    assert refit.report["new_labels"] == ["garden tools"] and new > old + 0.1
    assert (
        "the old: +" in refit.report["notes"][0] and "152 rows that neither was fitted on" in refit.report["notes"][0]
    )
    program = demur.load("refitted", embedder=words, log="later.jsonl")
    assert program.batch([{"text": "item 7 about garden tools garden tools-1"}])[0].answer == "garden tools"
    assert program.risk.table and set(demur.load("compiled").chain.answer.index.ids) < set(
        program.chain.answer.index.ids
    )
    program.batch(later)
    assert demur.check("later.jsonl", "refitted")["status"] == "ok"


@slow
def test_the_calibrator_and_the_score_go_by_the_weights():
    class Sure(Student):
        def token_probability(self, call):
            return 0.99

    options = {"model": scripted(Sure()), "auto": "light", "test_rows": 1000, "validation_rows": 1000}
    demur.compile(items(60), risk="1,-1", demos=False, **options)
    # Seven in ten are right, and were drawn a fifth as often as the others.
    drawn = [item(n) for n in range(1000, 2000) if n % 10 >= 7 or n // 10 % 5 == 0]
    rows = [{"question": q.question, "choices": list(q.choices), "truth": q.answer} for q in drawn]
    decided(rows, chance=[1 if int(q.id) % 10 >= 7 else 0.2 for q in drawn]).to_json(
        "done.jsonl", orient="records", lines=True
    )
    refit = demur.compile("done.jsonl", from_program="compiled", out="refitted", **options)
    assert refit.program(item(1).question, item(1).choices).confidence == pytest.approx(0.7, abs=0.08)
    score = refit.report["methods"]["compiled"]
    assert score["S"] == pytest.approx(0.4, abs=0.16) and score["interval"][1] - score["interval"][0] > 0.28


@slow
def test_a_memorys_calibrator_goes_by_the_weights_and_complaints_only_teach_it():
    compiled(tickets(40))
    rows = [{"text": f"item {n} about parcels", "truth": "delivery" if n % 2 else "billing"} for n in range(400)]
    chances = [0.1 if n % 2 else 0.9 for n in range(400)]
    complaints = decided([{"id": f"C{n}", "text": f"item {n} about a lawyer", "truth": "legal"} for n in range(30)])
    sheet = pandas.concat([decided(rows, chance=chances, id=range(400)), complaints])
    with pytest.warns(UserWarning, match="30 rows have no chance"):
        refit = demur.compile(sheet, from_program="compiled", embedder=words, out="refitted")
    tested = pandas.read_csv("refitted/predictions.csv").query("method == 'compiled'")
    assert (tested.gold == "delivery").mean() == pytest.approx(0.9, abs=0.03) and "legal" not in set(tested.gold)
    assert refit.program("item 99 about a lawyer").best_guess == "legal"


@slow
@pytest.mark.parametrize(("tenths", "action"), [(7, "answer"), (3, "refuse")])
def test_a_few_labels_move_the_old_calibrator_and_do_not_replace_it(tenths, action):
    class Slipping(Student):
        tenths = 7

        def token_probability(self, call):
            return 0.99 if call.n % 10 < 7 else 0.5

        def knows(self, call):
            return call.n % 10 < self.tenths

    options = {"model": scripted(student := Slipping()), "auto": "light"}
    demur.compile(items(400), risk="1,-12", demos=False, **options)
    student.tenths = tenths
    refit = demur.compile(items(50, 1000), from_program="compiled", out="refitted", **options)
    assert [refit.program(item(n).question, item(n).choices).action for n in (1, 9)] == [action, "refuse"]


@slow
def test_complaints_alone_teach_a_memory_and_prove_nothing():
    compiled(tickets(40))
    complaints = decided([{"text": f"item {n} about a lawyer", "truth": "legal"} for n in range(100, 140)])
    refit = demur.compile(complaints, from_program="compiled", embedder=words, out="refitted")
    assert refit.program("item 99 about a lawyer").best_guess == "legal"
    assert "no random sample" in refit.report["notes"][0] and "previous" not in refit.report["compiled_minus"]
    assert open_shipped("refitted")[0].promise == open_shipped("compiled")[0].promise
    with pytest.raises(demur.InputError, match="only mistakes are labelled"):
        demur.compile(complaints, risk="1,-8", labels=LABELS, model=scripted(Student()), memory=False)


@slow
def test_a_model_is_offered_a_new_label():
    def reader(call):
        label = re.search(r"about (\w+)", call.text)[1]
        lines = {"ANSWER": label if label in call.system else "billing", "CONFIDENCE": "90%", "CHOICE": "Y"}
        return Reply(
            "\n".join(f"{name}: {lines[name]}" for name in call.labels), 0.99 if call.labels == ["ANSWER"] else None
        )

    options = {"model": scripted(reader), "memory": False, "auto": "light"}
    demur.compile(tickets(100, vague=0), risk="1,-1", **options)
    more = tickets(200, 500, labels=(*LABELS, "garden"), vague=0)
    refit = demur.compile(more, from_program="compiled", labels={"garden": "Plants"}, out="refitted", **options)
    assert [refit.report["methods"][name]["wrong"] for name in ("compiled", "previous")] == [0, 16]
    assert demur.load("refitted", options["model"]).chain.task.labels["garden"] == "Plants"


@slow
def test_only_true_answers_are_learnt_from():
    compiled(tickets(40))
    rows = [{"text": row["text"]} for row in tickets(40, 100)]
    for columns, cause in (({"answer": "billing"}, "demur's own decisions"), ({"truth": [1, 0] * 20}, "only marks")):
        with pytest.raises(demur.InputError, match=cause):
            demur.compile(decided(rows, **columns), from_program="compiled", embedder=words)
    slip = decided(rows, truth=["Billing", "delivry"] * 20)
    with pytest.warns(UserWarning, match="slip for 'delivery'"):
        demur.compile(slip, from_program="compiled", embedder=words, dry_run=True)


@slow
def test_the_week_in_the_docs(cli):
    Path("examples").symlink_to(ROOT / "examples")
    page, codes = (ROOT / "docs/tickets.md").read_text(encoding="utf-8"), []
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "").splitlines():
        program, *words_ = shlex.split(line.removeprefix("uv run "))
        codes.append(cli(*words_).code if program == "demur" else subprocess.call([sys.executable, *words_]))
    assert codes == [0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 3, 0]
    assert json.loads(Path("tickets/report.json").read_bytes())["new_labels"] == ["classes"]
