"""`check` and `label` on a policy, where the truth of every row is known."""

from pathlib import Path

import mlflow
import numpy as np
import pandas
import pytest

import demur
from demur.monitoring import measure, sampling
from demur.monitoring.logs import LogFile
from demur.monitoring.shipped import open_shipped
from demur.monitoring.traffic import tabulate


def results(count, seed, worse=1, unsure=0.5):
    """Half of the confidences are high. They are right, unless errors are `worse` times as common."""
    rng = np.random.default_rng(seed)
    confidence = np.where(rng.random(count) < unsure, rng.uniform(0.3, 0.8, count), rng.uniform(0.92, 1, count))
    return confidence, rng.random(count) > worse * (1 - confidence)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "policy.json"
    demur.calibrate(*results(4000, 0), "1,-8", max_error=0.07).save(path)
    return path


def logged(count=3000, **world):
    confidence, right = results(count, 1, **world)
    pandas.DataFrame({"id": [f"q{n}" for n in range(count)], "confidence": confidence}).to_csv("log.csv", index=False)
    return right


def filled(policy, right, count=300):
    demur.label("log.csv", policy, count)
    sheet = pandas.read_csv("to_label.csv")
    assert len(sheet) == count and sheet.truth.isna().all()
    return sheet.assign(truth=right[sheet.id.str[1:].astype(int)].astype(int))


def checked(policy, sheet=None):
    if sheet is not None:
        sheet.to_csv("labelled.csv", index=False)
    return demur.check("log.csv", policy, [] if sheet is None else ["labelled.csv"])


@pytest.mark.slow
def test_without_labels_it_estimates_and_says_what_it_cannot_see(policy, cli):
    logged(worse=3)
    report = cli("check", "log.csv", "--program", policy, "--json").json
    assert (report["status"], report["measured"]) == ("ok", None) and "staying sure" in report["notes"][-1]
    assert report["expected"] == pytest.approx({"payoff": 0.32, "coverage": 0.5, "error_rate": 0.04}, abs=0.04)
    assert "data:image/png" in Path("check.html").read_text()
    assert len(mlflow.search_runs(experiment_names=["demur"], filter_string="tags.kind = 'check'"))


@pytest.mark.slow
@pytest.mark.parametrize(("count", "unsure", "code"), [(500, 0.8, 3), (60_000, 0.51, 0)])
def test_only_a_change_that_matters_is_drift(policy, cli, count, unsure, code):
    logged(count, unsure=unsure)
    ran = cli("check", "log.csv", "--program", policy)
    assert ran.code == code and ("drift:" if code else "ok:") in ran.out


@pytest.mark.slow
@pytest.mark.parametrize(("worse", "status"), [(1, "ok"), (3.5, "broken")])
def test_labels_show_what_confidences_cannot(policy, worse, status):
    report = checked(policy, filled(policy, logged(worse=worse)))
    low, high = report["measured"]["error_interval"]
    assert report["status"] == status and low < 0.04 * worse < high


@pytest.mark.slow
def test_a_sheet_reads_the_same_however_it_was_saved(policy):
    sheet = filled(policy, logged())[:200]
    untidy = sheet.sort_values("confidence").assign(
        truth=sheet.truth.map({1: " YES", 0: "No"}), id=sheet.id.str.upper()
    )
    blank = pandas.read_csv("to_label.csv")[200:]
    untidy = pandas.concat([blank, untidy]).rename(columns=str.title)
    tidy, other = (checked(policy, one)["measured"] for one in (sheet, untidy))
    assert tidy["labels"] == other["labels"] == 200 and tidy["interval"] == pytest.approx(other["interval"])
    untidy.to_excel("done.xlsx", index=False)
    assert demur.check("log.csv", policy, "done.xlsx")["measured"] == other
    with pytest.raises(demur.InputError, match="would be lost"):
        demur.label("log.csv", policy, out="done.xlsx")


@pytest.mark.slow
def test_complaints_are_no_sample(policy):
    wrong = np.flatnonzero(~logged())
    report = checked(policy, pandas.DataFrame({"id": [f"q{n}" for n in wrong], "truth": 0}))
    assert (report["status"], report["measured"]) == ("ok", None) and "no random sample" in report["notes"][0]


@pytest.mark.slow
def test_estimates_are_unbiased_and_their_intervals_cover(policy):
    right, shipped, rng = logged(worse=2), open_shipped(policy)[0], np.random.default_rng(0)
    traffic = tabulate(LogFile(Path("log.csv"), shipped).decisions(), shipped)
    earned, chance, found = np.where(right, traffic.best, traffic.worst), sampling.chances(traffic, 200), []
    for rows in (sampling.draw(chance, rng) for _ in range(300)):
        draw = measure.Draw(slice(0, len(traffic)), rows, chance[rows], earned[rows], 1.0 - right[rows])
        found.append(measure.payoff(traffic, [draw]))
    assert chance.min() > 0 and chance.sum() == pytest.approx(200) and chance[traffic.answered].sum() > 160
    assert np.mean([one.mean for one in found]) == pytest.approx(earned.mean(), abs=0.015)
    assert np.mean([one.low <= earned.mean() <= one.high for one in found]) >= 0.93


def test_bad_input_names_its_cause(policy, cli):
    logged(50)
    assert "Give --program" in cli("check", "log.csv").err
    assert "Cannot read the log" in cli("check", "none.csv", "--program", policy).err
    assert "overwrite an input" in cli("label", "log.csv", "--program", policy, "--out", "log.csv").err
    Path("done.csv").write_text("id,truth,chance\nq1,perhaps,0.5\n")
    assert "Write 1 for a right answer" in cli("check", "log.csv", "--program", policy, "--labelled", "done.csv").err


@pytest.mark.slow
def test_deleting_or_skipping_rows_by_their_outcome_is_noticed(policy):
    sheet = filled(policy, logged())
    mistakes = checked(policy, sheet[sheet.truth == 0])
    assert (mistakes["status"], mistakes["measured"]) == ("ok", None) and "only mistakes" in mistakes["notes"][0]
    assert "100 of the rows that were drawn are missing" in checked(policy, sheet[:200])["notes"][0]
    timid = sheet.assign(truth=sheet.truth.map({1: "ok", 0: "?"}))
    assert "marks no mistake" in checked(policy, timid)["notes"][0]
    top = sheet.assign(truth=sheet.truth.where(sheet.confidence > 0.97))
    assert "did not fall at random" in checked(policy, top)["notes"][0]


@pytest.mark.slow
def test_labels_speak_only_for_the_rows_that_they_were_drawn_from(policy):
    logged(2000)
    demur.label("log.csv", policy, 20, last=1400)
    assert checked(policy, pandas.read_csv("to_label.csv").assign(truth=1))["measured"]["rows"] == 1400


@pytest.mark.slow
def test_calibrating_on_drawn_rows_goes_by_their_chances(policy, cli):
    sheet = filled(policy, logged(), 600)
    sheet.assign(truth=sheet.truth.where(sheet.index < 550)).to_csv("labelled.csv", index=False)
    report = cli("calibrate", "labelled.csv", "--risk", "1,-8", "--json").json
    assert (sheet.confidence > 0.9).mean() > 0.85 and report["coverage"] == pytest.approx(0.5, abs=0.15)
    assert report["questions"] <= 550
