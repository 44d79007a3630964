"""Compiling with a memory, and using what comes out."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import cloudpickle
import huggingface_hub
import mlflow
import numpy as np
import pandas
import pytest

import demur
from demur.models import embedder as embedder_module
from demur.models.embedder import DEFAULT_EMBEDDER
from demur.programs.storage import records

from conftest import ROOT
from routing import LABELS, compiled, tickets, words
from scripted import Reply, scripted

pytestmark = pytest.mark.slow
FRAUD_IS_DEAR = [
    {"label": "fraud", "action": "*", "payoff": -60},
    *({"label": label, "action": "fraud", "payoff": 0} for label in LABELS if label != "fraud"),
]


def knowing(share, labels=LABELS):
    """A model that knows that share of the tickets, vague or not, and is sure of just those."""

    def script(call):
        knows = call.n % 7 < 7 * share
        label = (
            labels[call.n % len(labels)]
            if knows and labels[call.n % len(labels)] in call.system
            else re.search(r"^A\. (\S+)", call.system, re.MULTILINE)[1]
        )
        lines = {"ANSWER": label, "CONFIDENCE": "90%", "CHOICE": "Y"}
        return Reply(
            "\n".join(f"{name}: {lines[name]}" for name in call.labels),
            (0.99 if knows else 0.3) if call.labels == ["ANSWER"] else None,
        )

    return scripted(script)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    return compiled(out=out), out


def test_a_memory_alone_makes_no_call_and_learns_from_every_row(alone):
    report = alone[0].report
    assert (report["calls"], report["split"]["memory"], report["split"]["test"]) == (0, 300, 120)
    fields, routing = report["methods"]["compiled"], report["routing"]
    assert fields["S"] > 0.55 and report["verdict"].startswith("Settled: the program earns more than refusing")
    assert (routing["saving"], routing["errors"]) == pytest.approx((1000 * fields["S"], 1000 * fields["wrong"] / 120))
    assert routing["saving_interval"] == pytest.approx([1000 * end for end in fields["interval"]])
    assert [point["rows"] for point in report["memory"]["learning_curve"]] == [75, 150, 300]
    assert "holds the text of your labelled rows" in " ".join(report["notes"])


def test_the_saved_memory_decides_as_it_was_measured_whatever_the_batch():
    compiled(test_data=tickets(120, 1000))
    program, measured = demur.load("compiled", embedder=words), pandas.read_csv("compiled/predictions.csv")
    texts = [tickets(1, int(name[1:]))[0]["text"] for name in measured.id]
    together = program.batch(texts)
    for decisions in (together, [program(text) for text in texts]):
        assert [decision.action for decision in decisions] == list(measured.action)
        assert [decision.confidence for decision in decisions] == pytest.approx(list(measured.confidence), abs=1e-3)
    assert set(measured.id).isdisjoint(row["id"] for decision in together for row in decision.nearest)
    assert all(list(d.probabilities) == list(LABELS) and 0.999 < sum(d.probabilities.values()) <= 1 for d in together)


def test_a_memory_takes_no_other_embedder_and_no_damaged_record(alone):
    with pytest.raises(demur.InputError, match="other vectors"):
        demur.load(alone[1], embedder=lambda texts: -words(texts))
    with pytest.raises(demur.InputError, match="Hand it over"):
        demur.load(alone[1])("Help")
    state = json.loads((alone[1] / "program.json").read_bytes())
    del state["checksum"], state["answer"]["texts"][3]
    Path("damaged.json").write_text(json.dumps(records.sealed(state)))
    with pytest.raises(demur.InputError, match="not a valid program"):
        demur.load("damaged.json")


def test_an_embedder_that_fails_gives_failures_and_not_answers(alone):
    program = demur.load(alone[1], embedder=lambda texts: 1 / 0 if "boom" in texts else words(texts))
    fine, failed = program.batch(["item 1 about fraud fraud-1", "boom"])
    assert fine.answer == "fraud" and failed.action == "refuse" and "embedder" in failed.error


def test_a_frame_in_and_a_frame_out_and_readable_forms(alone):
    frame = pandas.DataFrame(
        {"Text": ["item 7 about legal legal-1", "item 8 about something"], "risk": [None, "1,0"]}, ["x", "x"]
    )
    decided = alone[0].program.decide(frame)
    assert (
        list(decided.index) == ["x", "x"]
        and list(decided.action) == ["answer", "answer"]
        and decided.answer.iloc[0] == "legal"
    )
    assert list(alone[0].program.decide(frame[:0]).columns) == list(decided.columns)
    assert repr(alone[0].program(frame.Text.iloc[0])).startswith("Decision(answer 'legal': The answer is")
    assert repr(alone[0]).startswith("Compiled(Settled") and "<table>" in alone[0]._repr_html_()


def test_with_test_data_every_row_is_learnt_and_every_test_row_scored_and_none_is_fitted_on():
    test, states = tickets(700, 1000), []
    for rows in (test, [row | {"label": "legal"} for row in test]):
        result = compiled(tickets(100), test_data=rows)
        states.append(result.program.dump_state())
    assert (result.report["split"]["memory"], result.report["split"]["test"]) == (100, 700) and states[0] == states[1]


@pytest.mark.parametrize(("share", "vague", "use"), [(0, 0.3, "alone"), (1, 0.4, "advised")])
def test_the_model_is_used_only_where_it_adds_to_the_memory(share, vague, use):
    lm = knowing(share)
    result = compiled(tickets(300, vague=vague), model=lm)
    report, program = result.report, demur.load("compiled", lm if share else None, embedder=words)
    assert report["memory"]["use"] == use and report["calls"] <= report["estimate"]["most_calls"]
    lm.engine.calls.clear()
    sure, unsure = program.batch(["item 1001 about delivery delivery-1", "item 1002 about something"], 1)
    assert sure.answer == "delivery" and unsure.answer == ("fraud" if share else None)
    assert [(call.n, len(call.demos)) for call in lm.engine.calls] == [(1002, 4)] * share
    assert ("On the test it adds +0." if share else "The model adds nothing") in " ".join(report["notes"])


def test_a_shortlist_lets_a_model_advise_on_hundreds_of_labels():
    labels = [f"topic{n}x" for n in range(300)]
    lm = knowing(1, labels)
    result = compiled(tickets(1500, labels=labels, vague=0), model=lm, risk="1,-30", test_rows=40, validation_rows=30)
    assert result.report["methods"]["compiled"]["accuracy"] > 0.9 and "chain" not in result.report["methods"]
    assert lm.engine.calls and max(call.system.count("topic") for call in lm.engine.calls) == 8
    with pytest.raises(demur.InputError, match="over 200 labels needs a memory"):
        compiled(tickets(1500, labels=labels), model=lm, memory=False)


def test_a_label_with_only_a_description_can_be_the_guess():
    labels = dict.fromkeys(LABELS, "") | {"garden": "hose spade"}
    assert compiled(labels=labels).program("my hose spade garden").best_guess == "garden"


@pytest.mark.parametrize("options", [{"demos": False}, {"memory": False}])
def test_without_a_memory_the_file_holds_no_vectors(options):
    report = compiled(tickets(40), model=knowing(1), **options).report
    saved = Path("compiled/program.json").read_text()
    assert "memory" not in report and "vectors" not in saved and ("item" not in saved or "demos" not in options)


def test_if_the_default_embedder_cannot_be_fetched_it_warns_and_reads_words_alone(monkeypatch, capsys):
    monkeypatch.setattr(embedder_module, "DEFAULT_EMBEDDER", "nobody/nothing")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: 1 / 0)
    assert compiled(tickets(40), embedder=None).program("about fraud fraud-1").best_guess == "fraud"
    assert "The memory will read words alone" in capsys.readouterr().err
    with pytest.raises(demur.ModelError, match="into a folder"):
        compiled(embedder="nobody/nothing")


def test_payoffs_by_label_and_refuse_labels_are_saved_and_outlast_a_requests_own_risk():
    report = compiled(payoffs=FRAUD_IS_DEAR, refuse_labels=["legal"], risk="1,-2,-0.5").report
    program, vague = demur.load("compiled", embedder=words), [row["text"] for row in tickets(40, 900, vague=1)]
    assert (
        {decision.answer for decision in program.batch(vague)}
        <= {"fraud", None}
        != {d.best_guess for d in program.batch(vague)}
    )
    assert program("item 3 about legal legal-1", risk="1,0,-9").action == "refuse"
    assert [row["correct"] for row in report["labels"] if row["label"] == "legal"] == [0]
    cheap = demur.load("compiled", embedder=words, payoffs=[{"label": "*", "action": "*", "payoff": 0}])
    assert {"billing", "delivery"} & {decision.answer for decision in cheap.batch(vague)}


@pytest.mark.parametrize(
    "options", [{}, {"refuse_labels": ["legal"], "payoffs": [{"label": "fraud", "action": "*", "payoff": -2}]}]
)
def test_the_caps_hold_for_a_memory_on_new_tickets(options):
    new = tickets(1000, 5000)
    program = compiled(tickets(1200), risk="4,-1", max_error=0.08, test_rows=50, **options).program
    for risk in (None, "1,0"):
        answers = [
            (d.answer, row["label"])
            for d, row in zip(program.batch({"question": row["text"], "risk": risk} for row in new), new, strict=True)
            if d.answer
        ]
        assert len(answers) > 450 and np.mean([given != truth for given, truth in answers]) < 0.08
    cap = 0.4 if options else 0.2
    program = compiled(tickets(1200), max_refusals=cap, test_rows=50, **options).program
    given = [decision.answer for decision in program.batch(row["text"] for row in new)]
    assert cap - 0.07 < given.count(None) / 1000 < cap + 0.02 and ("legal" in given) == (not options)


def test_a_refit_learns_the_old_rows_and_the_new_and_is_tested_on_the_new(alone):
    refit = demur.compile(tickets(400), from_program=alone[1], embedder=words, seed=1)
    ids, tested = refit.program.chain.answer.index.ids, set(pandas.read_csv("compiled/predictions.csv").id)
    assert (
        set(alone[0].program.chain.answer.index.ids) < set(ids)
        and tested.isdisjoint(alone[0].program.chain.answer.index.ids)
        and len(set(ids)) == len(ids) - 3
    )


def test_a_refit_on_the_same_rows_is_scored_without_the_old_program(alone):
    report = demur.compile(tickets(300), from_program=alone[1], embedder=words, max_error=0.2).report
    assert "previous" not in report["methods"] and report["split"]["test"] == 120 and report["caps"]["certified"]


def test_the_ticket_example_on_the_real_embedder_from_compile_to_an_export(cli, tmp_path):
    folder = tmp_path / "embedder"
    (folder / "onnx").mkdir(parents=True)
    for name in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copy(huggingface_hub.hf_hub_download(DEFAULT_EMBEDDER, name), folder / name)
    data = ["--data", ROOT / "examples/tickets.csv", "--labels", ROOT / "examples/ticket_labels.csv"]
    ran = cli(
        "compile", *data, "--risk", "0,-10,-3", "--memory-only", "--payoffs", ROOT / "examples/ticket_payoffs.csv"
    )
    assert (
        "Of every 1,000 questions it routes" in ran.out and "Settled: the program earns more than refusing" in ran.out
    )
    new = ["--data", ROOT / "examples/new_tickets.csv", "--embedder", folder, "--json"]
    decisions = cli("ask", "--program", "compiled", *new).lines
    assert decisions[0]["answer"] == decisions[0]["nearest"][0]["label"] == "delivery"

    demur.export("compiled", "served")
    assert (
        "onnxruntime" in Path("served/requirements.txt").read_text()
        and "xllamacpp" not in Path("served/requirements.txt").read_text()
    )
    [served] = mlflow.pyfunc.load_model("served").predict({"question": decisions[0]["text"]})
    assert served["probabilities"] == pytest.approx(decisions[0]["probabilities"], abs=1e-4)
    host = (
        "import sys, demur; demur.load('compiled')('Where is it?'); print({'mlflow', 'pandas', 'sklearn'} "
        "& set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", host], text=True).strip() == "set()"


def many_words(texts):
    """With room enough to tell every text from every other."""
    return np.array(
        [
            sum(np.random.default_rng(zlib.crc32(word.encode())).normal(size=384) for word in text.split())
            for text in texts
        ]
    )


@pytest.mark.parametrize("with_test_data", [False, True])
def test_questions_whose_copies_disagree_do_not_break_the_error_cap(with_test_data):
    torn = [{"text": f"odd{n} thing{n}", "label": LABELS[(n + copy) % 4]} for n in range(250) for copy in range(3)]
    frequent = [{"text": "please call me back", "label": LABELS[n % 4]} for n in range(200)]
    traffic, test = tickets(1000, vague=0) + torn + frequent, tickets(20, 5000) if with_test_data else None
    program = compiled(traffic, risk="1,-2", max_error=0.05, embedder=many_words, test_data=test, test_rows=20).program
    decisions = program.batch(row["text"] for row in traffic)
    wrong = [d.answer != row["label"] for d, row in zip(decisions, traffic, strict=True) if d.answer]
    assert len(wrong) > 800 and np.mean(wrong) < 0.05


def test_a_refit_takes_every_corrected_label(alone):
    corrected = [row | {"label": "legal"} if row["label"] == "fraud" else row for row in tickets(400)]
    index = demur.compile(corrected, from_program=alone[1], embedder=words, seed=1).program.chain.answer.index
    assert list(index.answers).count(LABELS.index("fraud")) == 1, "only its name is left"
    with pytest.raises(demur.InputError, match="keeps this program's memory"):
        demur.compile(corrected, from_program=alone[1], memory=False)


def test_a_cap_on_calls_does_not_cut_the_rows_that_certify_a_memory():
    report = compiled(tickets(1200), model=knowing(0), max_calls=150, max_error=0.05).report
    assert report["caps"]["certified"] and report["methods"]["compiled"]["S"] > 0.5 and report["calls"] <= 150


def test_compare_scores_a_program_by_its_own_table_and_a_used_memory_can_be_pickled():
    table = [{"label": "fraud", "action": action, "payoff": payoff} for action, payoff in (("*", -60), ("refuse", -5))]
    result = compiled(tickets(100), test_data=tickets(40, 500), payoffs=table, embedder=None)
    [row, _] = demur.compare(
        [tickets(40, 500)], risks="1,-8", programs=["compiled"], models=[knowing(0)], methods=["no-risk"], wordings=1
    ).rows
    assert row["S"] == pytest.approx(result.report["methods"]["compiled"]["S"])
    memory = result.program.chain.answer
    assert pickle.loads(cloudpickle.dumps(memory))("My bill", []).answer == memory("My bill", []).answer
