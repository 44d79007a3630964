"""What commit 1439e2a stored opens, whole, and does what it did. Only what that commit offered is used here."""

import json
import shutil
from pathlib import Path

import optuna
import pandas
import pytest

import demur

from routing import stored_words
from scripted import item, items, scripted, write_items
from stored import (
    FIXED_ADDRESS,
    GUARDED,
    POLICIES,
    PROGRAMS,
    STORED,
    Pupil,
    at_the_fixed_address,
    decided,
    expected,
    opened,
)

CHECKED = {"memory": ("log.jsonl", "program.json"), "policy-capped": ("log.csv", "policy.json")}


def near(value, within=2e-6):
    """Equal to the same nest of lists and dicts, with numbers that were stored to six places."""
    if isinstance(value, dict):
        return {name: near(inner, within) for name, inner in value.items()}
    if isinstance(value, list):
        return [near(inner, within) for inner in value]
    return pytest.approx(value, abs=within) if isinstance(value, float) else value


def part_of(now, then):
    """Without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: part_of(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(part_of, now, then))
    return now


@pytest.mark.parametrize("name", [*PROGRAMS, *GUARDED, *POLICIES])
def test_a_stored_file_sends_the_same_prompts_and_decides_as_it_did_and_so_does_a_copy_that_it_saves(name):
    requests, results = expected(name)
    results = near(results, 1e-4) if "memory" in name else near(results)  # a memory's float32 sums vary with the CPU
    assert decided(name, requests) == results
    if name in POLICIES:
        policy = demur.load_policy(STORED / name / "policy.json")
        report = json.loads((STORED / name / "policy.json").read_bytes())["report"]
        assert part_of(policy.report, report) == report
        policy.save("again.json")
    else:
        with opened(name) as (program, _):
            program.save("again.json")
    assert decided(name, requests, "again.json") == results


@pytest.mark.parametrize("name", [*PROGRAMS, *GUARDED])
def test_a_batch_decides_as_single_calls_did(name):
    requests, results = expected(name)
    with opened(name) as (program, _):
        decisions = program.batch(requests, 1)
    assert [(one.action, one.best_guess) for one in decisions] == [(r["action"], r.get("best_guess")) for r in results]
    confidences = [result.get("confidence") for result in results]
    assert [one.confidence for one in decisions] == pytest.approx(confidences, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKED)
def test_a_log_and_its_labels_give_the_verdict_and_figures_that_they_gave(name, cli):
    folder = Path(shutil.copytree(STORED / name, name))
    (log, shipped), then = CHECKED[name], json.loads((folder / "check.json").read_bytes())
    for worded in ("verdict", "notes", "next_step"):
        del then[worded]
    for change in then["drift"]:
        del change["text"]
    flags = ["--program", folder / shipped, "--labelled", folder / "labelled.csv", "--out", folder]
    assert cli("check", folder / log, *flags).code == (0 if then["status"] == "ok" else 3)
    now, bets = json.loads((folder / "check.json").read_bytes()), then["measured"].pop("evidence")
    assert part_of(now, then) == near(then)
    # Two claims now share the chance of a false alarm, and no promise is below people alone.
    assert all(len(bets) * now["measured"]["evidence"][claim] >= found - 1e-6 for claim, found in bets.items())


@pytest.mark.parametrize("name", CHECKED)
def test_label_picks_only_rows_of_the_log_that_the_label_file_lacks(name):
    (log, shipped), labelled = (STORED / name / file for file in CHECKED[name]), STORED / name / "labelled.csv"
    demur.label(log, shipped, 1000, labelled=labelled)
    logged = pandas.read_csv(log) if log.suffix == ".csv" else pandas.read_json(log, lines=True)
    assert set(pandas.read_csv("to_label.csv").id) == set(logged.id) - set(pandas.read_csv(labelled).id)


@pytest.mark.slow
def test_a_stored_program_goes_on_with_its_log():
    before = Path(shutil.copy(STORED / "memory/log.jsonl", "log.jsonl")).read_text()
    with opened("memory", log="log.jsonl") as (program, _):
        program("item 1 about something")
    assert Path("log.jsonl").read_text().startswith(before)
    assert demur.check("log.jsonl", STORED / "memory")["rows"] == before.count("\n") + 1


@pytest.mark.slow
def test_a_label_file_refits_its_program():
    refit = demur.compile(STORED / "memory/labelled.csv", from_program=STORED / "memory", embedder=stored_words)
    assert refit.report["new_labels"] == ["classes"] and refit.report["weighted"]
    assert refit.program("item 1 about classes classes-1").best_guess == "classes"
    assert refit.program("item 2 about legal legal-1").best_guess == "legal"


@pytest.mark.slow
def test_a_label_file_calibrates_a_policy(cli):
    assert cli("calibrate", STORED / "policy-capped/labelled.csv", "--risk", "1,-1", "--json").json["questions"] == 60


@pytest.mark.slow
def test_a_study_takes_another_compile_and_keeps_its_trials_whose_programs_open():
    storage, lm = f"sqlite:///{shutil.copy(STORED / 'study.sqlite', 'study.db')}", scripted(Pupil(5), "x/model")
    [name] = optuna.get_all_study_names(storage)
    trials = optuna.load_study(study_name=name, storage=storage).trials
    compiled = demur.compile(items(60), model=lm, risk="1,-4", auto="light", threads=1, storage=storage)
    assert compiled.program(item(1).question, item(1).choices).error is None
    assert len(trials) == 6 and optuna.load_study(study_name=name, storage=storage).trials[:6] == trials
    for trial in trials:
        Path("trial.json").write_text(json.dumps(trial.user_attrs["program"]))
        assert demur.load("trial.json", lm)(item(1).question, item(1).choices).error is None


def test_cached_replies_are_not_paid_for_again(cli, monkeypatch):
    shutil.copy(STORED / "replies.sqlite", ".")
    monkeypatch.setenv("DEMUR_CACHE_DIR", str(Path.cwd()))
    monkeypatch.setenv("DEMUR_API_KEY", "dummy")
    ask = ["ask", "--program", STORED / "signals", "--signal", "stored:by_number", "--api-base", FIXED_ADDRESS]
    ask += ["--cache", "--json", "--data"]
    with at_the_fixed_address(PROGRAMS["signals"]["x/model"]) as server:
        decisions = cli(*ask, write_items(Path("old.jsonl"), 10, 5000)).lines
        assert not server.requests
        assert cli(*ask, write_items(Path("new.jsonl"), 1, 5010)).code == 0 and server.requests
    then = [[result["best_guess"], result["confidence"]] for result in expected("signals")[1][:10]]
    assert [[decision["best_guess"], decision["confidence"]] for decision in decisions] == near(then)
