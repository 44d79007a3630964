"""A refit must never do harm."""

import json
from pathlib import Path
from unittest.mock import patch

import mlflow
import pandas
import pytest

import demur
from demur import InputError, Layout
from demur.monitoring.shipped import open_shipped

from routing import LABELS, compiled, tickets, words
from scripted import Student, item, items, scripted

pytestmark = pytest.mark.slow


def in_use(rows, log="log.jsonl", program="compiled"):
    return demur.load(program, embedder=words, log=log).batch(rows)


def labelled(rows, count=100, log="log.jsonl", out="labels.csv", **options):
    demur.label(log, "compiled", count, out, **options)
    sheet = pandas.read_csv(out)
    sheet["truth"] = sheet.question.map({row["text"]: row["label"] for row in rows})
    sheet.to_csv(out, index=False)
    return sheet


def refitted(data="labels.csv", **options):
    return demur.compile(data, from_program="compiled", embedder=words, **options)


def answered(program, start=9000):
    return sum(one.action == "answer" for one in program.batch(row["text"] for row in tickets(300, start)))


def test_a_capped_memory_learns_every_label_keeps_answering_and_can_be_had_back():
    old = compiled(tickets(1200), max_error=0.05).program
    before = Path("compiled/program.json").read_bytes()
    in_use(week := tickets(500, 2000))
    sheet = labelled(week)
    new = refitted()
    assert answered(new.program) >= 0.95 * answered(old) > 150 and new.report["caps"]["certified"]
    assert set(new.program.chain.answer.index.ids) >= {*sheet.id, *(row["id"] for row in tickets(1200))}
    [kept] = Path("compiled/earlier").iterdir()
    assert (kept / "program.json").read_bytes() == before != Path("compiled/program.json").read_bytes()


def test_a_models_cap_outlives_a_few_labels_unless_they_refute_it():
    class Slipping(Student):
        tenths = 7

        def token_probability(self, call):
            return 0.99 if call.n % 10 < 7 else 0.5

        def knows(self, call):
            return call.n % 10 < self.tenths

    options = {"model": scripted(student := Slipping()), "auto": "light", "cache": False}
    demur.compile(items(900), risk="1,-4", demos=False, max_error=0.05, **options)
    for student.tenths, action in ((7, "answer"), (4, "refuse")):
        refit = demur.compile(items(100, 1000), from_program="compiled", out=f"to {action}", **options)
        assert refit.program(item(1).question, item(1).choices).action == action


def test_a_refit_that_does_worse_leaves_the_old_program_in_its_place():
    compiled(tickets(400), risk="1,-1")
    before = Path("compiled/program.json").read_bytes()
    poisoned = [row | {"label": LABELS[(n + 1) % 4]} for n, row in enumerate(tickets(900, 2000))]
    report = refitted(poisoned, test_data=tickets(100, 5000)).report
    assert report["kept_previous"] and "still holds the old" in report["notes"][0]
    assert Path("compiled/program.json").read_bytes() == before and Path("compiled/rejected/program.json").exists()


def worse(rows, every):
    return [row | {"label": LABELS[(n + 1) % 4]} if n % every == 0 else row for n, row in enumerate(rows)]


def test_a_refit_never_weakens_the_alarm_and_the_earlier_rows_still_serve():
    compiled(worse(tickets(1200), 9), risk="0,-10,-3")
    [old] = open_shipped("compiled")
    in_use(week := worse(tickets(500, 2000), 9))
    labelled(week)
    refitted()
    assert open_shipped("compiled")[0].promise.at_least >= old.promise.at_least
    report = demur.check("log.jsonl", "compiled", "labels.csv")
    assert (report["rows"], report["measured"]["labels"]) == (500, 100) and "before the refit" in report["verdict"]
    assert demur.label("log.jsonl", "compiled", 20, "more.csv").count == 20

    in_use(later := worse(tickets(600, 3000), 3))
    labelled(later, 200, out="later.csv", last=600)
    report = demur.check("log.jsonl", "compiled", ["labels.csv", "later.csv"])
    assert (report["status"], report["rows"], report["measured"]["labels"]) == ("broken", 600, 200)


def test_a_payoff_below_people_alone_is_never_ok():
    compiled(tickets(60, vague=0), risk="0,-10,-3")
    in_use(week := worse(tickets(300, 2000, vague=0), 3))
    labelled(week, 300)
    Path("compiled/report.json").unlink()
    sheet = pandas.read_csv("labels.csv")
    is_wrong = sheet.truth != sheet.best_guess
    pandas.concat([sheet[is_wrong][:4], sheet[~is_wrong][:8]]).drop(columns="drawn").to_csv("few.csv", index=False)
    report = demur.check("log.jsonl", "compiled", "few.csv")
    assert report["measured"]["payoff"] < -3 and report["status"] in ("drift", "broken")


def test_labels_or_a_log_that_match_nothing_are_an_error():
    compiled(tickets(60))
    in_use(week := tickets(150, 2000))
    sheet = labelled(week)
    sheet.assign(id="x" + sheet.id).to_csv("other.csv", index=False)
    with pytest.raises(InputError, match="No decision in"):
        demur.check("log.jsonl", "compiled", "other.csv")
    compiled(tickets(80), out="another")
    with pytest.raises(InputError, match="another program's"):
        demur.check("log.jsonl", "another")


def test_a_file_cut_down_to_five_columns_gives_the_same_refit():
    compiled(tickets(200))
    in_use(week := tickets(900, 2000))
    sheet = labelled(week, 200)
    sheet[["id", "chance", "drawn", "question", "truth"]].to_csv("cut.csv", index=False)
    whole, cut = (refitted(f"{name}.csv", out=name).report for name in ("labels", "cut"))
    assert whole["weighted"] and whole["routing"] == cut["routing"] and whole["methods"] == cut["methods"]


def test_an_unknown_word_is_never_silently_a_mistake_or_a_label():
    compiled(tickets(200, vague=0))
    in_use(week := tickets(300, 2000, vague=0))
    sheet = labelled(week)
    sheet.loc[:30, "truth"] = [*["n/a", "Skip", "unsure"] * 10, "ask the depot"]
    sheet.to_csv("labels.csv", index=False)
    report = demur.check("log.jsonl", "compiled", "labels.csv")
    assert (report["status"], report["measured"]["labels"]) == ("ok", 69)
    assert "'Skip', 'n/a', 'unsure'" in report["notes"][0] and "'ask the depot'" in report["notes"][1]
    with pytest.warns(UserWarning) as caught:
        assert list(refitted().program.chain.task.labels) == list(LABELS)
    assert all(word in str([str(one.message) for one in caught]) for word in ("unsure", "ask the depot"))


def merged(rows):
    return [row | {"label": row["label"].replace("legal", "fraud")} for row in rows]


def test_labels_can_be_merged_and_their_old_names_still_read():
    compiled(tickets(400), payoffs=[{"label": "legal", "action": "*", "payoff": -9}])
    in_use(week := tickets(300, 2000))
    labelled(week)
    result = refitted(rename=["legal=fraud"])
    assert list(result.program.chain.task.labels) == list(LABELS[:3]) and result.program.risk.table[0][0] == "fraud"
    assert demur.load("compiled", embedder=words)("item 9 about legal legal-1").answer == "fraud"
    assert result.report["methods"]["previous"]["wrong"] == 0
    assert demur.check("log.jsonl", "compiled", "labels.csv")["measured"]["error_rate"] < 0.02
    with pytest.raises(InputError, match="no label 'legl'"):
        refitted(rename={"legl": "fraud"})


def test_newer_rows_outweigh_older_ones_where_they_disagree():
    compiled(tickets(800))
    result = refitted(merged(tickets(100, 2000)))
    assert result.report["memory"]["decay"] < 1 and "--rename 'legal=fraud'" in str(result.report["notes"])
    decisions = result.program.batch(row["text"] for row in tickets(200, 9000))
    wrong = sum(
        one.answer not in (None, row["label"]) for one, row in zip(decisions, merged(tickets(200, 9000)), strict=True)
    )
    assert wrong <= 4 and result.program("item 9 about legal legal-1").best_guess == "fraud"
    again = refitted(merged(tickets(100, 3000)), out="again")
    assert again.program("item 9 about legal legal-1").best_guess == "fraud"


def test_rows_that_agree_keep_their_weight():
    compiled(tickets(400))
    assert refitted(tickets(100, 2000)).report["memory"]["decay"] == 1


def as_a_desk_has_them(rows):
    return pandas.DataFrame(rows).rename(columns={"id": "Case", "text": "Story", "label": "Team"})


def test_it_remembers_the_columns_and_the_users_ids_join_closed_tickets_to_the_log(cli):
    layout = Layout(question_column="Story", answer_column="Team", id_column="Case")
    compiled(as_a_desk_has_them(tickets(200)).to_dict("records"), layout=layout, embedder="none")
    week = as_a_desk_has_them(worse(tickets(240, 2000, vague=0), 5))
    week[:100].drop(columns="Team").to_csv("new.csv", index=False)
    assert cli("ask", "--program", "compiled", "--data", "new.csv", "--log", "log.jsonl", "--out", "out.csv").code == 0
    program = demur.load("compiled", log="log.jsonl")
    program.decide(week[100:200])
    assert program(week.Story[200], id=week.Case[200]).request_id == "T2200"
    demur.export("compiled", "model")
    served = mlflow.pyfunc.load_model("model")
    served.unwrap_python_model().program.log = program.log
    assert served.predict(week[201:][["Case", "Story"]].to_dict("records"))[0]["request_id"] == "T2201"

    week.drop(columns="Story").sample(frac=0.9, random_state=0).to_csv("closed.csv", index=False)
    report = demur.check("log.jsonl", "compiled", "closed.csv")
    assert report["measured"]["labels"] == 216 and report["measured"]["error_rate"] == pytest.approx(0.2, abs=0.04)
    joined = demur.compile("log.jsonl", labelled="closed.csv", from_program="compiled", out="joined")
    assert joined.report["split"]["memory"] == 416
    described = demur.compile(week, from_program="compiled", labels={"fraud": "Stolen cards"}, out="described")
    assert described.program.chain.task.labels["fraud"] == "Stolen cards"
    assert "fraud: Stolen cards" in described.program.chain.answer.index.texts


def test_a_log_goes_by_its_times_whichever_row_is_first():
    compiled(tickets(300, vague=0))
    in_use([*tickets(600, 2000, vague=0), *tickets(200, 3000, labels=("fraud",), vague=0)])
    rows = [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]
    times = pandas.date_range("2026-01-01", periods=len(rows), freq="min")
    lines = [json.dumps(row | {"time": time.isoformat()}) for row, time in zip(rows, times, strict=True)]
    Path("log.jsonl").write_text("\n".join(lines) + "\n")
    Path("newest_first.jsonl").write_text("\n".join(lines[::-1]) + "\n")
    usual, turned = (demur.check(log, "compiled") for log in ("log.jsonl", "newest_first.jsonl"))
    assert (turned["status"], turned["drift"]) == ("drift", usual["drift"])
    demur.label("newest_first.jsonl", "compiled", 50, "last.csv", last=200)
    assert pandas.read_csv("last.csv").question.str.match(r"item 3\d\d\d").all()


def test_with_a_cap_the_two_tests_share_one_chance_of_a_false_alarm():
    compiled(tickets(1200), max_error=0.05)
    in_use(week := worse(tickets(400, 2000), 12))
    labelled(week)
    with (
        patch("demur.monitoring.measure.against_the_cap", return_value=30),
        patch("demur.monitoring.measure.against_the_promise", return_value=30),
    ):
        report = demur.check("log.jsonl", "compiled", "labels.csv")
    assert report["status"] != "broken" and report["measured"]["evidence"] == {"promise": 15, "error_cap": 15}
