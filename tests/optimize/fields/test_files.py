"""Several outputs, and several labels to a row, from one memory."""

import json
import random
import re
from pathlib import Path

import dspy
import mlflow
import pandas
import pytest
from refunds import completed

import demur
from demur import InputError, Layout
from demur.optimize.memory import ridge

from routing import LABELS, compiled, tickets, words

pytestmark = pytest.mark.slow
BOTH = Layout(answer_column=["label", "priority"])


def triaged(count, start=0, hidden=False):
    """With `hidden`, only a model can tell the priority."""
    rows = tickets(count, start)
    for n, row in enumerate(rows, start):
        row["priority"] = random.Random(-n).choice(["high", "low"])
        row["text"] += "" if hidden else {"high": " urgently please", "low": " whenever convenient"}[row["priority"]]
    return rows


def tagged(count, start=0, joined="|".join):
    sets = (sorted(random.Random(n).sample(LABELS, n % 4)) for n in range(start, start + count))
    return [{"text": f"item {n} about {' '.join(its)}", "label": joined(its)} for n, its in enumerate(sets, start)]


class Triage:
    def __init__(self):
        self.calls = 0

    def complete(self, request):
        if "JSON" not in request.system:
            return completed(request, [("CONFIDENCE: 90%" if "CONFIDENCE" in request.system else "CORRECT: Yes", 1)])
        self.calls += 1
        n = int(re.findall(r"item (\d+)", request.messages[-1].text)[-1])
        reply = {"label": "legal", "priority": triaged(1, n)[0]["priority"]}
        reply = {"labels": tagged(1, n, list)[0]["label"][::-1]} if "`labels`" in request.system else reply
        return completed(request, [(json.dumps(reply), 0.9)])


def triage():
    return dspy.LM("scripted/triage", engine=Triage(), cache=False, num_retries=0)


def test_team_and_priority_come_from_one_memory_and_one_embedding():
    report = compiled(triaged(600), layout=BOTH, risk={"*": "1,-8", "priority": "1,-1"}).report
    scores = {name: field["methods"]["compiled"]["S"] for name, field in report["fields"].items()}
    alone = compiled(triaged(600), layout=Layout(answer_column="label"), out="alone").report["methods"]["compiled"]
    assert scores["priority"] > 0.95 and scores["label"] == pytest.approx(alone["S"], abs=0.06)
    assert report["calls"] == 0 and report["fields"]["label"]["labels"][0]["label"] == "billing"
    assert Path("compiled/program.json").read_text().count(triaged(1, 7)[0]["text"]) == 1

    embedded = []
    program = demur.load("compiled", embedder=lambda texts: embedded.extend(texts) or words(texts))
    embedded.clear()
    asked = ["item 901 about fraud fraud-1 urgently please", "item 902 about something whenever convenient"]
    clear, vague = program(asked[0]), program.batch(asked[1:])[0]
    assert sorted(embedded) in ([], asked)
    assert clear.answer == {"label": "fraud", "priority": "high"} and vague.to_review == ["label"]
    assert clear.fields["priority"].nearest[0]["label"] == "high" and len(clear.fields["label"].probabilities) == 4


def test_noise_earns_nothing_in_any_field():
    rows = [row | {"label": random.Random(n).choice(LABELS)} for n, row in enumerate(triaged(300, hidden=True))]
    assert compiled(rows, layout=BOTH).report["methods"]["compiled"]["refused"] == 240


def test_each_field_goes_to_the_model_only_if_that_helps_it_and_they_share_the_call():
    options = {"layout": BOTH, "demos": True, "validation_rows": 80, "test_rows": 60, "risk": "1,-4"}
    report = compiled(triaged(300, hidden=True), model=triage(), **options).report
    assert report["fields"]["label"]["memory"]["use"] == "alone" != report["fields"]["priority"]["memory"]["use"]
    assert report["fields"]["priority"]["methods"]["compiled"]["S"] == 1
    decision = demur.load("compiled", lm := triage(), embedder=words)("item 901 about fraud fraud-1")
    assert decision.answer == {"label": "fraud", "priority": triaged(1, 901)[0]["priority"]} and lm.engine.calls == 1


def test_the_commands_carry_fields(cli):
    rows = pandas.DataFrame(triaged(300))
    rows.loc[::3, "priority"] = ""
    rows.to_csv("rows.csv", index=False)
    flags = ["--answer-column", "label", "--answer-column", "priority", "--risk", "1,-8", "--risk", "priority=1,-1"]
    ran = cli(
        "compile", "--data", "rows.csv", "--memory-only", "--embedder", "none", *flags, "--max-error", "label=0.2"
    )
    assert ran.code == 0 and "nobody touches" in ran.out and "100 rows have no 'priority'" in ran.err
    assert "label: fraud (" in cli("ask", "--program", "compiled", "item 7 about fraud fraud-1 urgently please").out
    pandas.DataFrame(triaged(150, 1000)).to_csv("new.csv", index=False)
    for out in ("decided.csv", "decided.jsonl"):
        assert cli("ask", "--program", "compiled", "--data", "new.csv", "--out", out).code == 0
        assert set(demur.check(out, "compiled")["fields"]) == {"label", "priority"}
    decided = pandas.read_csv("decided.csv")
    assert (decided["label.answer"].dropna() == decided.label[decided["label.action"] == "answer"]).mean() > 0.8
    assert decided.risk[0] == "1,-8; priority=1,-1"
    for refused in (("compile", "--from", "compiled"), ("compare", "--program", "compiled")):
        assert "only a program with one output" in cli(*refused, "--data", "rows.csv").err
    assert "Only compile takes several" in cli("compare", "--data", "rows.csv", *flags[:4]).err
    demur.export("compiled", "model")
    [reply] = mlflow.pyfunc.load_model("model").predict([{"question": "item 7 about fraud fraud-1 urgently please"}])
    assert reply["fields"]["label"]["answer"] == "fraud"


@pytest.mark.parametrize(
    ("joined", "separator"), [("|".join, "|"), (lambda its: " ; ".join(its[::-1]), ";"), (list, ""), (json.dumps, "")]
)
def test_each_label_is_learnt_by_itself_so_a_new_set_is_right(joined, separator):
    unseen = ["billing", "fraud"]
    rows = [
        row for row, its in zip(tagged(300, 0, joined), tagged(300, 0, list), strict=True) if its["label"] != unseen
    ]
    report = compiled(rows, label_separator=separator, risk="1,-1").report
    assert report["methods"]["compiled"]["S"] > 0.9
    program = demur.load("compiled", embedder=words)
    assert program("item 7 about fraud billing").best_guess == unseen and program("item 8 about").answer == []
    assert program("item 9 about legal").answer == ["legal"]


def test_sets_survive_the_merging_of_rows(monkeypatch):
    monkeypatch.setattr(ridge, "MOST_ROWS", 60)
    assert compiled(tagged(300), label_separator="|", risk="1,-1").report["methods"]["compiled"]["accuracy"] > 0.9


def test_a_set_is_right_only_as_a_whole_in_a_check_too(cli):
    compiled(tagged(300), label_separator="|", risk="1,-1", embedder="none")
    pandas.DataFrame(tagged(120, 1000)).to_csv("new.csv", index=False)
    assert cli("ask", "--program", "compiled", "--data", "new.csv", "--log", "log.jsonl", "--out", "out.csv").code == 0
    for log in ("log.jsonl", "out.csv"):
        demur.label(log, "compiled", count=120, out=f"{log}.csv")
        sheet = pandas.read_csv(f"{log}.csv")
        sets = [tagged(1, int(text.split()[1]), list)[0]["label"] for text in sheet.get("question", sheet.get("text"))]
        for name, ending in (("whole", []), ("more", ["legal"])):
            truths = ["|".join([*its[::-1], *ending]).upper() or "(not present)" for its in sets]
            sheet.assign(truth=truths).to_csv(f"{name}.csv", index=False)
        whole, more = (demur.check(log, "compiled", f"{name}.csv")["measured"] for name in ("whole", "more"))
        assert whole["error_rate"] < 0.05 and more["error_rate"] > 0.5
    demur.export("compiled", "model")
    assert mlflow.pyfunc.load_model("model").predict([{"question": "item 9 about legal"}])[0]["answer"] == ["legal"]


def test_a_model_gives_sets_too():
    options = {"label_separator": "|", "memory": False, "demos": False, "validation_rows": 60, "test_rows": 40}
    assert compiled(tagged(150), model=triage(), risk="1,-1", **options).report["methods"]["compiled"]["S"] == 1
    assert demur.load("compiled", triage())("item 903 about").answer == tagged(1, 903, list)[0]["label"]


def test_labels_that_look_joined_are_pointed_out():
    with pytest.warns(UserWarning, match=r"look like several joined.*--label-separator '\|'"):
        compiled([row for row in tagged(100) if row["label"]], dry_run=True)
    with pytest.raises(InputError, match="--free-text"):
        compiled(tagged(100), label_separator="|", free_text=True)
