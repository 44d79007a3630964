"""From a file with no labels to a program."""

import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest

import demur
from demur import InputError

from routing import LABELS, tickets, words
from scripted import scripted

pytestmark = pytest.mark.slow
TEAMS = {label: f"All about {label}" for label in LABELS}
TRUTH = {row["id"]: row["label"] for row in tickets(900)}
OPTIONS = {"labels": TEAMS, "embedder": words}


@pytest.fixture(autouse=True)
def raw():
    pandas.DataFrame(tickets(900)).drop(columns="label").to_csv("raw.csv", index=False)


def filled(out, count, *earlier, **options):
    demur.label("raw.csv", count=count, out=out, labelled=earlier, **OPTIONS | options)
    sheet = pandas.read_csv(out)
    assert list(sheet)[:3] == ["id", "text", "truth"] and sheet.truth.isna().all() and len(sheet) == count
    sheet.assign(truth=sheet.id.map(TRUTH)).to_csv(out, index=False)
    return pandas.read_csv(out)


def compiled(*labelled, data="raw.csv", **options):
    return demur.compile(data, labelled=labelled, risk="0,-10,-3", memory_only=True, **OPTIONS | options)


def test_picked_rows_teach_and_only_random_ones_measure():
    first, second = filled("a.csv", 80), filled("b.csv", 120, "a.csv", seed=1)
    both = pandas.concat([first, second])
    assert both.id.is_unique and both.chance.notna().mean() == 0.25
    is_vague = second.text.str.contains("something")
    assert is_vague[second.chance.isna()].mean() > 0.55, "three in ten of all the rows are"
    result = compiled("a.csv", "b.csv")
    tested = pandas.read_csv("compiled/predictions.csv").id
    assert set(tested) < set(both.id[both.chance.notna()]) and set(result.program.chain.answer.index.ids) > set(both.id)
    assert result.program("item 5000 about fraud fraud-1").answer == "fraud"
    assert demur.load("compiled", embedder=words)("item 5001 about something").action == "refuse"


def test_usual_traffic_is_no_drift_though_the_calibrator_has_since_learnt_the_test_rows():
    filled("a.csv", 120)
    compiled("a.csv")
    unlabelled = pandas.read_csv("raw.csv", index_col="id").drop(pandas.read_csv("a.csv").id)
    demur.load("compiled", embedder=words, log="log.jsonl").batch(unlabelled.text.sample(300, random_state=0))
    assert not {"surer", "less sure"} & {change["kind"] for change in demur.check("log.jsonl", "compiled")["drift"]}


def test_a_picked_row_is_never_one_that_a_later_draw_could_take_whatever_the_seeds():
    sheets = pandas.concat(filled(f"{seed}.csv", 200, seed=seed) for seed in range(3))
    assert set(sheets.id[sheets.chance.isna()]).isdisjoint(sheets.id[sheets.chance.notna()])


def test_with_no_labels_it_guesses_promises_nothing_and_says_what_to_do(cli):
    result = compiled()
    decision = demur.load("compiled", embedder=words)("item 7 about legal")
    assert (decision.action, decision.best_guess) == ("refuse", "legal") and "methods" not in result.report
    Path("teams.csv").write_text("label\n" + "\n".join(LABELS))
    flags = ["compile", "--data", "raw.csv", "--risk", "0,-10,-3", "--embedder", "none"]
    assert "demur review raw.csv --labels teams.csv" in cli(*flags, "--labels", "teams.csv").out
    assert "demur review" in cli(*flags).err and len(list(Path("compiled/earlier").iterdir())) == 1


def test_a_partly_labelled_file_compiles_and_says_what_its_figures_assume():
    rows = pandas.DataFrame(tickets(900))
    rows.assign(label=rows.label.where(rows.index % 5 == 0, "")).to_csv("part.csv", index=False)
    with pytest.warns(UserWarning, match=r"no answer \(720\)"):
        report = compiled(data="part.csv", labels=None).report
    assert report["split"]["memory"] == 180 and "720 rows have no label" in str(report["notes"])


def test_unlabelled_rows_help_where_kinds_crowd_together():
    def blobs(texts):
        numbers = [int(found[1]) if (found := re.match(r"item (\d+)", text)) else -1 for text in texts]
        centres = np.random.default_rng(0).normal(size=(5, 64))
        return [centres[n % 4 if n >= 0 else 4] + 2.7 * np.random.default_rng(n + 2).normal(size=64) for n in numbers]

    rows = pandas.DataFrame(tickets(900, vague=1))
    rows.assign(label=rows.label.where(rows.index < 24, "")).to_csv("part.csv", index=False)
    new = pandas.DataFrame(tickets(400, 1000, vague=1))
    with pytest.warns(UserWarning, match="no answer"):
        compiled(data="part.csv", embedder=blobs)
    helped, alone = (
        demur.load("compiled", embedder=blobs),
        compiled(data=rows[:24], embedder=blobs, out="alone").program,
    )
    ours, theirs = ((program.decide(new).best_guess == new.label).mean() for program in (helped, alone))
    assert ours > theirs + 0.03


def test_labels_that_do_not_fit_the_rows_are_named():
    sheet = filled("a.csv", 80)
    sheet.assign(id="X" + sheet.id).to_csv("other.csv", index=False)
    sheet.assign(truth="legal").to_csv("again.csv", index=False)
    sheet.assign(id=sheet.id[::-1].to_list()).to_csv("moved.csv", index=False)
    for files, cause in ((["other.csv"], "No row of"), (["a.csv", "again.csv"], "two ways"), (["moved.csv"], "text")):
        with pytest.raises(InputError, match=cause):
            compiled(*files)
    with pytest.raises(InputError, match="already holds labels"):
        demur.label("raw.csv", out="a.csv", **OPTIONS)
    with pytest.raises(InputError, match="Give --labels"):
        demur.label("raw.csv")


def test_a_models_guesses_steer_the_picks_and_are_never_written_as_truth():
    model = scripted(lambda call: f"ANSWER: {LABELS[call.n % 4]}")
    helped, plain = filled("a.csv", 40, model=model), filled("b.csv", 40)
    assert len(model.engine.calls) == 50 and set(helped.id) != set(plain.id)


def test_a_workbook_leads_with_the_id_and_text_and_hides_the_rest(cli):
    Path("teams.json").write_text(json.dumps(TEAMS | {"=sum": ""}))
    ran = cli("label", "raw.csv", "--labels", "teams.json", "--embedder", "none", "--count", 60, "--out", "a.xlsx")
    assert "demur compile --data raw.csv --labelled a.xlsx --labels teams.json" in ran.out
    book = openpyxl.load_workbook("a.xlsx")
    sheet, lists = book.worksheets
    assert [(cell.value, sheet.column_dimensions[cell.column_letter].hidden) for cell in sheet[1]][:4] == [
        *((name, False) for name in ("id", "text", "truth")),
        ("chance", True),
    ]
    [drop_down] = sheet.data_validations.dataValidation
    assert str(drop_down.sqref) == "C2:C61" and sheet.column_dimensions["B"].width > 30
    assert [(cell.value, cell.data_type) for cell in lists["A"]] == [(name, "s") for name in (*LABELS, "=sum")]
    for row in sheet.iter_rows(min_row=2):
        row[2].value = TRUTH[row[0].value].upper()
    book.save("a.xlsx")
    assert compiled("a.xlsx").report["split"]["memory"] == 60
