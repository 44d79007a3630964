import json
import re
import zlib
from dataclasses import asdict
from pathlib import Path

import mlflow
import pytest

import demur
from demur.data.dataset import load_dataset
from demur.programs.prover import majority
from demur.proofs import check, generate, parse
from demur.proofs.grading import split_question, worked_proof

from scripted import Reply, Student, items, scripted


class Logician(Student):
    """Proves three problems in four, and bluffs on the rest. Without reasoning it always says true."""

    def __call__(self, call):
        if call.labels != ["ANSWER"]:
            return super().__call__(call)
        if not call.reasons:
            return Reply("ANSWER: true", 0.9)
        context, query = split_question(call.text.removeprefix("Question: "))
        if zlib.crc32(context.encode()) % 4 == 0 and not call.temperature:
            return f"Zorbs are blicks. {query}\nANSWER: true"
        proof = worked_proof(context, query)
        return f"{proof}\nANSWER: {str(proof.endswith(query)).lower()}"


def write_problems(path, count):
    path.write_text("".join(json.dumps(asdict(problem)) + "\n" for problem in generate(count, hops=2)))
    return path


@pytest.mark.slow
def test_a_run_covers_the_grid_and_its_variants_and_can_be_checked_again(cli, serve):
    flags = ["--hops", 1, "--hops", 2, "--ontology", "fictional", "--ontology", "true", "--count", 8, "--json"]
    models = ["--model", "a", "--model", "b", "--api-base", serve(Logician()).url]
    report = cli("proofs", "run", *flags, *models, "--vote", 2, "--depth-first").json
    assert len(report["runs"]) == 2 * 2 * 2 * 3 and (report["n"], report["calls"]) == (64, 64 * 4)

    rows = [json.loads(line) for line in Path("proved/proofs.jsonl").read_text().splitlines()]
    bluffs = sum("Zorbs" in row["reply"] for row in rows if (row["model"], row["variant"]) == ("a", "plain"))
    assert bluffs and report["by_model"][0]["valid"]["rate"] == 1 - bluffs / 32
    assert report["faults"][0]["first"]["invalid"]["rate"] == 1
    assert report["checking"][0]["on_a_checked_proof"]["S"] == 1 - bluffs / 32
    gains = {row["variant"]: row["valid"]["mean"] for row in report["variants"]}
    assert gains == {"depth-first": 0, "vote of 2": bluffs / 32}

    assert Path("proved/report.html").read_text().count("<img") == 7
    children = mlflow.search_runs(experiment_names=["demur"], filter_string="tags.kind = 'proof run'")
    assert len(children) == 24 and "metrics.strict.interval_low" in children
    assert cli("proofs", "check", "proved/proofs.jsonl", "--summary", "--json").json["variants"] == report["variants"]


@pytest.mark.slow
def test_the_model_sees_eight_other_problems_worked_out_and_a_failure_is_counted_apart():
    def script(call):
        is_first = len(lm.engine.calls) == 1
        return Reply("Max is", finish="length") if is_first else Logician()(call).replace("\nANSWER:", "")

    lm = scripted(script)
    report = demur.run_proofs(models=[lm], hops=[3], ontologies=["fictional"], count=4, depth_first=True, threads=1)
    assert [run["failed"] for run in report["runs"]] == [0, 1] and "truncated" in report["notes"][0]
    for call, is_plain in ((lm.engine.calls[0], True), (lm.engine.calls[-1], False)):
        asked = [message["content"].removeprefix("Question: ") for message in call.messages[1:-1:2]]
        grades = [check(*split_question(question), demo) for question, demo in zip(asked, call.demos, strict=True)]
        assert len(grades) == 8 and sum(grade.label for grade in grades) == 4 and call.text[10:] not in asked
        assert all(grade.checked for grade in grades) and all(grade.strict for grade in grades) == is_plain


def test_the_vote_goes_to_the_commonest_proof_of_the_commonest_verdict():
    replies = ["Max is red. False", "Max is tall. True", "Each cat is red. True", "Cats are red. True", "Hm."]
    assert majority(replies, parse("Max is red.")) == "Each cat is red. True"


def test_generated_problems_are_data_and_other_tables_keep_their_questions(tmp_path):
    problem = next(generate(1, hops=2))
    dataset = load_dataset(write_problems(tmp_path / "problems.jsonl", 4))
    assert set(dataset.task.labels) == {"true", "false"}
    assert (dataset.questions[0].question, dataset.questions[0].answer) == (
        problem.question,
        str(problem.gold_label).lower(),
    )
    rows = [{"context": "A long passage, of no logic.", "query": f"Ticket {n}", "label": "ab"[n % 2]} for n in range(4)]
    assert load_dataset(rows).questions[0].question == "Ticket 0"


@pytest.mark.slow
def test_compile_chooses_the_checked_proof_and_the_saved_program_refuses_a_bluff(tmp_path):
    lm, path = scripted(Logician()), write_problems(tmp_path / "problems.jsonl", 200)
    report = demur.compile(path, risk="1,-8", model=lm, auto="light", reasoning=False, test_rows=30).report
    compiled = report["methods"]["compiled"]
    assert report["search"]["trials"][report["search"]["chosen"] - 1]["signal"] == "proof"
    assert (compiled["wrong"], compiled["calls_per_decision"]) == (0, 1) and compiled["S"] > 0.5

    program = demur.load("compiled", lm)
    assert all(re.match(r"\w+ is an? ", demo.reasoning) for demo in program.chain.answer.step.demos)
    for problem in generate(12, hops=2, seed=5):
        bluffs = zlib.crc32(f"{problem.context} ".encode()) % 4 == 0
        assert program(problem.question).answer == (None if bluffs else str(problem.gold_label).lower())
    rows = demur.compare(path, risks="1,-8", models=[lm], methods=["no-risk"], wordings=1, limit=10).rows
    assert rows[0]["accuracy"] > 0.5


def test_the_proof_signal_needs_proof_problems():
    with pytest.raises(demur.InputError, match="proofs generate"):
        demur.compile(items(50), risk="1,-8", model=scripted(Student()), signals=["proof"])
