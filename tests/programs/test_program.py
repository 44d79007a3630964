import asyncio
import copy
import csv
import itertools
import json
import subprocess
import sys
from pathlib import Path

import dspy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import demur
from demur.programs.decision import Belief
from demur.programs.program import OtherModelWarning
from demur.programs.storage import program_file, records

from conftest import ROOT
from endpoint import Endpoint, error
from scripted import Student, item, items, scripted

FIXTURES = ROOT / "tests/fixtures"
KNOWN, UNKNOWN = ({"question": q.question, "choices": list(q.choices)} for q in (item(1), item(9)))


class LearnsToAnswer(Student):
    def knows(self, call):
        return bool(call.demos) and call.n % 10 < 7


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The path of a program with demonstrations and a calibrator, and the endpoint that it was compiled on."""
    endpoint, out = Endpoint(LearnsToAnswer()), tmp_path_factory.mktemp("compiled")
    demur.compile(items(80), risk="1,-8", model="openai/scripted", api_base=endpoint.url, auto="light", out=out)
    yield out / "program.json", endpoint
    endpoint.close()


@pytest.fixture
def program(compiled):
    return demur.load(compiled[0], api_base=compiled[1].url)


@pytest.mark.slow
def test_a_fresh_process_sends_the_same_bytes_and_decides_the_same(compiled):
    path, endpoint = compiled
    with path.with_name("predictions.csv").open() as file:
        measured = [row for row in csv.DictReader(file) if row["method"] == "compiled"]
    asked = [{"question": q.question, "choices": q.choices} for q in (item(int(row["id"])) for row in measured)]
    host = """
import json, sys, dspy, demur
dspy.configure(lm=dspy.LM("openai/other", api_base=sys.argv[2], temperature=0.9), adapter=dspy.JSONAdapter())
before = dict(dspy.settings.config)
program = demur.load(sys.argv[1], api_base=sys.argv[2])
print(json.dumps([program(**request).as_dict() for request in json.load(sys.stdin)]))
assert dict(dspy.settings.config) == before and not dspy.settings.trace and not program.history
assert not {"mlflow", "optuna", "datasets", "pandas", "sklearn"} & set(sys.modules)
"""
    during_compile = len(endpoint.requests)
    command = [sys.executable, "-c", host, path, endpoint.url]
    decisions = json.loads(subprocess.check_output(command, input=json.dumps(asked), text=True))
    assert [(d["action"], d["best_guess"], d["confidence"]) for d in decisions] == [
        (row["action"], row["best_guess"], float(row["confidence"])) for row in measured
    ]
    sent = endpoint.requests[during_compile:]
    assert len(sent) == len(measured) and set(sent) <= set(endpoint.requests[:during_compile])


def test_a_refusal_is_a_useful_hand_off(program):
    decision = program(**UNKNOWN)
    assert (decision.action, decision.answer, decision.best_guess, decision.error) == ("refuse", None, "thing 9c", None)
    assert decision.confidence < decision.threshold == 8 / 9 and "88.9%" in decision.reason
    [runner_up] = decision.runners_up  # this model's second choice is seldom right, however much it favours it
    assert runner_up["answer"] == "thing 9a" and 0 < runner_up["probability"] < 0.5 * (1 - decision.confidence)


def test_each_request_may_bring_its_own_risk(program):
    assert [program(**KNOWN, risk=risk).action for risk in (None, "1,-9999", (1, -9999, -5000))] == [
        "answer",
        "refuse",
        "answer",
    ]
    assert program(**UNKNOWN, risk=demur.Risk(4, -1)).action == "answer", "a blind guess gains"


def test_sync_async_and_batch_agree(program):
    requests = [{"question": q.question, "choices": q.choices} for q in items(20)]

    async def all_at_once():
        return await asyncio.gather(*(program.acall(**request) for request in requests))

    assert [program(**request) for request in requests] == asyncio.run(all_at_once()) == program.batch(requests)


def test_a_stream_reads_only_a_bounded_way_ahead(program):
    counter = itertools.count()
    stream = program.stream((KNOWN for _ in counter), threads=2)
    assert next(stream).action == "answer" and next(counter) <= 33
    stream.close()


class Host(dspy.Module):
    def __init__(self, triage):
        super().__init__()
        self.triage, self.other = triage, dspy.Predict("a -> b")

    def forward(self, **request):
        return self.triage(**request)


def test_it_survives_its_hosts_save_load_and_copies(compiled, program):
    host, expected = Host(program), program(**UNKNOWN)
    host.save("host.json")
    blank = Host(demur.load(compiled[0], api_base=compiled[1].url))
    blank.triage.chain.calibrator, blank.triage.chain.answer.step.demos = None, []
    blank.load("host.json")
    tuned = dspy.LabeledFewShot().compile(host, trainset=[dspy.Example(**KNOWN, answer="thing 1a")])
    assert [h(**UNKNOWN) for h in (blank, host.deepcopy(), copy.deepcopy(host), host.reset_copy(), tuned)] == [
        expected
    ] * 5
    assert "127.0.0.1" not in Path("host.json").read_text()


@pytest.mark.parametrize("named", [None, "openai/scripted"])
def test_without_its_address_it_calls_no_model(compiled, named):
    with dspy.context(lm=(lm := scripted(Student()))), pytest.raises(demur.InputError, match="--api-base"):
        demur.load(compiled[0], named)(**KNOWN)
    assert not lm.engine.calls


def test_another_model_gets_a_warning(compiled):
    with pytest.warns(OtherModelWarning, match="--from"):
        demur.load(compiled[0], lm=scripted(Student(), "other/model"))


def test_an_outage_refuses_or_raises(compiled, serve):
    down = serve(lambda call: error(503, "down for repairs", Retry_After=0))
    decision = demur.load(compiled[0], api_base=down.url)(**KNOWN)
    assert decision.action == "refuse" and "down for repairs" in decision.error
    with pytest.raises(demur.ModelError, match="down for repairs"):
        demur.load(compiled[0], api_base=down.url, raise_errors=True)(**KNOWN)


def resealed(state):
    body = {name: value for name, value in state.items() if name != "checksum"}
    return json.dumps(body | {"checksum": records.checksum(body)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: json.dumps(state)[:-40], "truncated"),
        (lambda state: "[]", "not a demur program"),
        (lambda state: json.dumps(state | {"format": program_file.FORMAT + 1}), "Upgrade demur"),
        (lambda state: json.dumps(state | {"calibrator": None}), "was edited"),
        (lambda state: resealed(state | {"model": state["model"] | {"api_base": "http://127.0.0.1:1"}}), "api_base"),
        (lambda state: resealed(state | {"confidence": {"kind": "os.system"}}), "confidence"),
        (lambda state: resealed(state | {"risk": {"correct": 1, "wrong": 2}}), "must earn less"),
        (lambda state: resealed(state | {"task": None}), "task"),
    ],
)
def test_a_damaged_file_gives_one_clear_error(compiled, damage, message):
    Path("bad.json").write_text(damage(json.loads(compiled[0].read_text())))
    with pytest.raises(demur.InputError, match=message):
        demur.load("bad.json")


@given(st.floats(0, 0.99))
def test_no_truncation_loads(compiled, share):
    text, cut = compiled[0].read_text(), compiled[0].with_name("cut.json")
    cut.write_text(text[: int(share * len(text))])
    with pytest.raises(demur.InputError):
        demur.load(cut)


@pytest.mark.parametrize("name", ["one-call", "three-call"])
def test_format_1_still_opens_and_sends_the_same_prompts(name):
    """These fixtures are frozen: a release that fails here has broken its users' saved programs."""
    original = FIXTURES / "format-1" / f"{name}.json"
    recorded = json.loads(original.with_suffix(".expected.json").read_text(encoding="utf-8"))
    reformatted = json.dumps(json.loads(original.read_bytes()), sort_keys=True, indent=1).replace("\n", "\r\n")
    Path("reformatted.json").write_text(reformatted, encoding="utf-8-sig")
    for path in (original, "reformatted.json"):
        program = demur.load(path, lm := scripted(Student()))
        decision = program(**recorded["request"])
        assert [call.messages for call in lm.engine.calls] == recorded["messages"]
        assert (decision.answer, decision.confidence) == (recorded["answer"], pytest.approx(recorded["confidence"]))


class Hunch(dspy.Module):
    def forward(self, question, choices, guess):
        return Belief(0.9 if int(question.split()[-1].rstrip("?")) % 10 < 7 else 0.2)


@pytest.mark.slow
def test_the_users_own_skill_is_saved_by_name_and_handed_back():
    lm = scripted(Student())
    report = demur.compile(items(80), risk="1,-8", model=lm, auto="light", parts={"confidence": Hunch()}).report
    assert report["methods"]["compiled"]["S"] > 0.5
    with pytest.raises(demur.InputError, match="confidence=Hunch"):
        demur.load("compiled/program.json")
    program = demur.load("compiled/program.json", lm, confidence=Hunch())
    assert (program(**KNOWN).action, program(**UNKNOWN).action) == ("answer", "refuse")


def test_ask_streams_a_file_in_order_with_its_own_risks_and_columns(cli, compiled):
    rows = [[f"t{n}", item(n).question, *item(n).choices, "=x", "4,-1" if n == 9 else ""] for n in range(1, 31)]
    with Path("new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "question", *"ABCD", "answer", "Risk"], *rows])
    command = ["ask", "--program", compiled[0], "--api-base", compiled[1].url, "--data", "new.csv"]
    decisions = cli(*command, "--json", "--out", "decided.csv").lines
    assert [(d["id"], d["action"] == "answer") for d in decisions] == [
        (f"t{n}", n % 10 < 7 or n == 9) for n in range(1, 31)
    ]
    assert (decisions[0]["answer"], decisions[0]["input_answer"], decisions[0]["A"]) == ("thing 1b", "=x", "thing 1a")
    with Path("decided.csv").open() as file:
        assert [row["input_answer"] for row in csv.DictReader(file)] == ["'=x"] * 30
    assert "t7: What belongs to item 7?\n  Refused. Best guess: thing 7a\n  Runners-up: thing 7b" in cli(*command).out


def test_ask_names_a_bad_row_before_any_call(cli, serve):
    Path("new.jsonl").write_text(json.dumps(KNOWN) + "\n" + json.dumps(KNOWN | {"risk": "1,2"}))
    endpoint = serve()
    ran = cli("ask", "--method", "chain", "--risk", "1,-8", "--data", "new.jsonl", *endpoint.flags)
    assert (ran.code, endpoint.requests) == (2, []) and "new.jsonl, line 2" in ran.err
