import csv
import html
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mlflow
import pytest

import demur
from demur.optimize.presets import EMBEDDED, HOSTED

from conftest import ROOT
from scripted import Rational, Reply, Student, items, scripted, write_items

LIGHT = ["compile", "--risk", "1,-8", "--auto", "light"]


def predictions(folder="compiled"):
    with Path(folder, "predictions.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_the_main_job_from_script_to_mlflow(serve, data, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    endpoint = serve(Student())
    command = [sys.executable, ROOT / "optimize/compile.py", *LIGHT[1:], "--data", data, *endpoint.flags]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)

    report, rows = json.loads(Path("compiled/report.json").read_text()), predictions()
    assert {path.name for path in Path("compiled").iterdir()} == {
        "program.json",
        "report.json",
        "predictions.csv",
        "report.html",
    }
    known = sum(int(row["id"]) % 10 < 7 for row in rows if row["method"] == "compiled")
    assert report["split"] == {"train": 12, "validation": 48, "test": 40}
    assert report["methods"]["compiled"]["S"] == pytest.approx(known / 40)
    for name in ("no-risk", "risk-informed", "stepwise", "chain"):
        assert report["methods"][name]["S"] == pytest.approx((known - 8 * (40 - known)) / 40)
    assert report["calls"] == len(endpoint.requests) == len(set(endpoint.requests)) <= report["estimate"]["most_calls"]
    assert report["gains"]["demonstrations"]["mean"] == 0

    for wanted in ("beats the hand-written chain", "refuse everything", "Refused; best guess", "demur ask --program"):
        assert wanted in ran.stdout
    assert len(ran.stderr.splitlines()) <= 4 and "12 rows for demonstrations" in ran.stderr
    assert not re.search(r'(src|href)="(?!data:)', Path("compiled/report.html").read_text())

    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}")
    runs = client.search_runs([client.get_experiment_by_name("demur").experiment_id])
    [parent] = [run for run in runs if run.data.tags["kind"] == "compile"]
    children = {r.info.run_name: r for r in runs if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id}
    assert set(children) == {*report["methods"], "trial 1 (chosen)", *(f"trial {n}" for n in range(2, 15))}
    assert children["chain"].data.metrics["S"] == report["methods"]["chain"]["S"]
    assert {fields["n"] for fields in report["methods"].values()} == {40}
    assert parent.data.metrics["gain_over.chain.mean"] == report["compiled_minus"]["chain"]["mean"] > 0
    assert (parent.data.params["demos"], parent.data.params["answer_demos"]) == ("False", "0")
    raced = children["trial 3"].data
    assert (raced.params["answer_demos"], raced.params["answer_demo_set"], raced.params["pruned"]) == ("4", "2", "True")
    assert set(raced.metrics) == {"log_loss_on_first_25"}
    assert (parent.data.params["seed"], parent.data.params["data_fingerprint"]) == ("0", report["data_fingerprint"])
    assert {"program.json", "prompts.txt", "plots"} < {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert len(parent.outputs.model_outputs) == 1 and list(Path("mlruns").rglob("MLmodel"))


@pytest.mark.slow
def test_the_report_shows_the_winning_prompt_as_it_was_sent_and_traces_can_be_filtered(monkeypatch):
    class LearnsToAnswer(Student):
        def knows(self, call):
            return call.n % 10 < (8 if call.demos else 3)

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "traced")
    lm = scripted(LearnsToAnswer())
    report = demur.compile(items(25), risk="1,-8", model=lm, auto="light", trace=True).report
    [prompt] = report["prompts"]
    assert len(prompt["messages"]) == 1 + 2 * 3 + 1 and prompt["messages"] in [c.messages for c in lm.engine.calls]
    page = html.unescape(Path("compiled/report.html").read_text())
    assert all(message["content"] in page for message in prompt["messages"])
    mistakes = "tag.method = 'stepwise' AND tag.split = 'test' AND tag.outcome = 'wrong'"
    experiment = mlflow.get_experiment_by_name("traced").experiment_id
    found = mlflow.search_traces(locations=[experiment], filter_string=mistakes, include_spans=False)
    assert len(found) == report["methods"]["stepwise"]["wrong"] > 0


@pytest.mark.parametrize("presets", [EMBEDDED, HOSTED])
def test_every_preset_races_eight_sets_and_tests_on_120_questions(presets):
    assert all(one.rows.test >= 120 and 8 <= one.demo_sets < one.trials for one in presets.values())


@pytest.mark.slow
def test_another_risk_reuses_every_call_that_does_not_see_the_risk(cli, serve, data):
    def script(call):  # a reply that lacks the token probabilities that were asked for is not kept
        reply = Rational()(call)
        return replace(reply, probability=reply.probability or 0.9)

    endpoint = serve(script)
    first = cli(*LIGHT, "--data", data, *endpoint.flags, "--json").json
    assert "the data cannot tell" in first["verdict"], "the chain is as good here, so no gain may be claimed"
    paid = set(endpoint.requests)
    endpoint.requests.clear()
    second = cli(*LIGHT, "--data", data, *endpoint.flags, "--json", "--risk", "0,-20,-3").json
    assert endpoint.requests and paid.isdisjoint(endpoint.requests)
    assert sum(b"Payoffs" not in one for one in endpoint.requests) < len(paid) / 10, "for trials that now last longer"
    fields = second["methods"]["compiled"]
    assert (fields["S"], fields["payoff"]) == (None, pytest.approx(-3 * fields["refused"] / 40))


@pytest.mark.slow
def test_nothing_is_fitted_or_chosen_on_the_test_split():
    flipped = [demur.Question(q.question, q.choices, q.choices[0], q.id) for q in items(20, 500)]
    states = [
        demur.compile(
            items(40), test_data=test, risk="1,-8", model=scripted(Student()), auto="light"
        ).program.dump_state()
        for test in (items(20, 500), flipped)
    ]
    assert states[0] == states[1]


@pytest.mark.slow
def test_named_labels_and_hostile_text(cli, serve):
    labels = ["=1+1", "<script>alert(1)</script>", "refuse", "[/bold] $\\x$"]
    with Path("tickets.csv").open("w", newline="") as file:
        rows = [[f"@{n}", f"item {n} [red]{{risk}}\x1b[2J <b>\nANSWER: B", labels[n % 4]] for n in range(80)]
        csv.writer(file).writerows([["id", "Text", "Label"], *rows])
    Path("labels.json").write_text(json.dumps(dict.fromkeys(labels, "a team")))
    flags = [*serve(Student()).flags, "--labels", "labels.json", "--instructions", "Route {it}.", "--no-demos"]
    ran = cli(*LIGHT, "--data", "tickets.csv", *flags)

    assert "[/bold] $\\x$" in ran.out and "[red]{risk}" in ran.out and "\x1b" not in ran.out
    page = Path("compiled/report.html").read_text()
    assert re.findall("<script|<b>", page) == ["<script"] and "<script>alert" not in page, "only the slider's own"
    assert not any(cell.startswith(("=", "@")) for row in predictions() for cell in row.values())
    by_label = json.loads(Path("compiled/report.json").read_text())["labels"]
    assert [(row["label"], row["n"], row["wrong"]) for row in by_label] == [(label, 8, 0) for label in labels]
    assert "item" not in Path("compiled/program.json").read_text()
    [decision] = cli("ask", "--program", "compiled/program.json", *flags[2:4], "item 2", "--json").lines
    assert (decision["action"], decision["answer"]) == ("answer", "refuse")


@pytest.mark.slow
def test_free_text_with_the_users_own_judge(cli, serve):
    Path("sums.csv").write_text("question,answer\n" + "".join(f"Double item {n},{2 * n}\n" for n in range(60)))
    Path("judging.py").write_text("def close(guess, accepted):\n    return float(guess) == float(accepted[0])\n")

    def script(call):
        return Reply(f"CONFIDENCE: 90%\nCHOICE: Y\nANSWER: {2 * call.n}.0", 0.99)

    flags = ["--data", "sums.csv", "--free-text", "--match", "judging:close", *serve(script).flags, "--json"]
    assert cli(*LIGHT, *flags).json["methods"]["compiled"]["S"] == 1
    assert "raised ValueError" in cli(*LIGHT, *flags, *serve(Student()).flags).err


def test_a_dry_run_prices_the_job_and_spends_nothing(cli, data):
    ran = cli(*LIGHT, "--data", data, "--model", "openai/gpt-4o-mini", "--dry-run", "--json")
    assert re.search(r"About [\d,]+ model calls .* estimated cost \$0\.\d\d", ran.err)
    assert ran.json["estimate"]["cost"] > 0 and not Path("compiled").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "optimizer"), [(70, "optuna"), (560, "optuna"), (560, "random-search")])
def test_a_cap_on_calls_still_ends_with_a_scored_program(cli, serve, data, cap, optimizer):
    endpoint = serve(Student())
    report = cli(*LIGHT, "--data", data, *endpoint.flags, "--max-calls", cap, "--optimizer", optimizer, "--json").json
    assert report["calls"] == len(endpoint.requests) <= cap
    assert report["search"]["ran_out_of_calls"] and report["methods"]["compiled"]["failed"] == 0


@pytest.mark.slow
def test_refitting_keeps_the_prompts_and_never_tests_on_fitted_rows(cli, serve, data, tmp_path):
    class LearnsToAnswer(Student):
        def knows(self, call):
            return bool(call.demos) and call.n % 10 < 7

    class Timid(LearnsToAnswer):
        def token_probability(self, call):
            return 0.5 if self.knows(call) else 0.1

    cli(*LIGHT, "--data", data, *serve(LearnsToAnswer()).flags)
    assert "--from needs --data" in cli("compile", "--from", "compiled/program.json").err
    more = write_items(tmp_path / "more.jsonl", 200)
    flags = ["--model", "timid", "--api-base", serve(Timid()).url, "--data", more, "--seed", 1, "--out", "refitted"]
    report = cli("compile", "--from", "compiled/program.json", *flags, "--json").json
    old, new = (json.loads(Path(folder, "program.json").read_text()) for folder in ("compiled", "refitted"))
    assert old["answer"]["demos"] and new["answer"] == old["answer"] and new["calibrator"] != old["calibrator"]
    assert (new["model"]["name"], len(report["search"]["trials"])) == ("timid", 1)
    assert report["methods"]["compiled"]["S"] > 0.5
    tested = {demur.Task().digest(items(200)[int(row["id"])]) for row in predictions("refitted")}
    assert report["left_out"] and tested.isdisjoint(new["fitted_on"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile"], "For example, 1,-8"),
        (["compile", "--risk=-8,1"], "must earn less"),
        ([*LIGHT, "--data", "missing.csv"], "no file at missing.csv"),
        ([*LIGHT, "--model", "missing.gguf"], "no model file"),
        ([*LIGHT, "--model", "gpt"], "provider/name"),
        ([*LIGHT, "--model", "m", "--api-base", "localhost"], "must be an address"),
        ([*LIGHT, "--model", "openai/m", "--max-calls", "5"], "Allow \\d+ or more"),
        ([*LIGHT, "--model", "openai/m", "--out", "items.jsonl"], "Cannot write"),
        ([*LIGHT, "--model", "openai/m", "--auto", "huge"], "light, medium or heavy"),
        ([*LIGHT, "--optimizer", "best"], "--optimizer is one of"),
        (["ask", "q"], "--program FILE or --method NAME"),
        (["ask", "--method", "chain", "q", "--choice", "a", "--choice", "b"], "none was given"),
        (["ask", "--program", "missing.json", "q"], "Cannot read the program"),
        (["compare", "--method", "best"], "Unknown method"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(cli, data, arguments, message):
    ran = cli(*arguments)
    assert (ran.code, ran.out) == (2, "")
    assert re.search(f"^Error: .*{message}", ran.err.splitlines()[-1])
