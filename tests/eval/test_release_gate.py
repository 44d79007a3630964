"""`compare --program NEW --against OLD`"""

import json
import operator
from pathlib import Path

import dspy
import pandas
import pytest

import demur
from demur import InputError, Layout, Risk, Task
from demur.cli.options import with_layout
from demur.models.card import ModelCard
from demur.models.connect import connect
from demur.programs.chain import Chain
from demur.programs.program import Program
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.answer import Answer
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.storage.module_record import OtherInstructionsWarning

from endpoint import error
from modules import Shopkeeper, examples, lm_at
from routing import compiled, tickets, words
from scripted import Student, items, write_items

pytestmark = pytest.mark.slow


class Forgetful(Student):
    def knows(self, call):
        return call.n % 10 < 4


def write_program(path, endpoint, name, fitted_on=()):
    chain = Chain(Answer(logprobs=True), TokenProbability(), ExactExpectedValue(), risk=Risk(1, -8))
    Program(chain, connect(name, endpoint.url).card, map(Task().digest, fitted_on)).save(path)


@pytest.fixture
def gate(cli, serve):
    """The new program on one scripted server, and the old on another."""

    def run(new, old, *flags):
        servers = run.servers = serve(new), serve(old)
        write_program("new.json", servers[0], "fresh", items(10))
        write_program("old.json", servers[1], "stale", items(10, 5))
        write_items(Path("rows.jsonl"), 215)
        addresses = [f"--api-base={name}={one.url}" for name, one in zip(("fresh", "stale"), servers, strict=True)]
        ran = cli(
            "compare", "--program", "new.json", "--against", "old.json", "--data", "rows.jsonl", *addresses, *flags
        )
        report = Path("compared/report.json")
        return ran, json.loads(report.read_text()) if report.exists() else None

    return run


def test_a_loss_exits_with_3_and_lists_the_rows(gate):
    ran, report = gate(Forgetful(), Student())
    assert ran.code == 3 and "earns less" in ran.out and "What belongs to item" in ran.out
    assert [(row["method"], row["model"], row["n"], row["S"]) for row in report["rows"]] == [
        ("new", "fresh", 200, pytest.approx(0.4)),
        ("old", "stale", 200, pytest.approx(0.7)),
    ]
    assert {int(row["id"]) for row in report["changed"]} == {n for n in range(15, 215) if 4 <= n % 10 < 7}
    assert {(row["old_outcome"], row["new"], row["change"]) for row in report["changed"]} == {("correct", None, -1)}
    assert [len(server.requests) for server in gate.servers] == [200, 200]


@pytest.mark.parametrize(
    ("new", "flags", "code", "words"),
    [
        (Student(), [], 0, "earns more"),
        (Forgetful(), [], 0, "cannot tell"),
        (Student(), ["--model-cost", "fresh=0.7", "--model-cost", "stale=0"], 3, "-0.40"),
        (Student(), ["--model-cost", "fresh=0.7", "--max-drop", "0.5"], 0, "within --max-drop"),
        (lambda call: "I would rather write a poem.", [], 3, "failed on 200 rows"),
    ],
)
def test_only_a_loss_beyond_noise_and_the_allowance_fails(gate, new, flags, code, words):
    ran, _ = gate(new, Forgetful(), *flags)
    assert ran.code == code and words in ran.out


def test_the_old_programs_failures_hide_no_loss(gate):
    ran, report = gate(Forgetful(), lambda call: error(400, "No.") if call.n % 10 == 9 else Student()(call))
    assert ran.code == 3 and report["new_minus_old"]["mean"] > 0 and "where both ran" in ran.out


def test_a_wrong_key_is_no_verdict_and_a_shared_key_goes_to_neither_server(gate, monkeypatch):
    monkeypatch.setenv("DEMUR_API_KEY", "dummy-of-one-server")
    ran, report = gate(Student(), lambda call: error(401, "Bad key"), "--limit", 5)
    assert (ran.code, report) == (2, None) and "DEMUR_API_KEY_STALE" in ran.err
    assert all("dummy" not in server.last[1]["Authorization"] for server in gate.servers)


@pytest.mark.parametrize(
    "flags", [["--temperature", 0], ["--method", "chain"], ["--program", "old.json"], ["--model", "third"]]
)
def test_what_would_change_the_programs_is_refused(gate, flags):
    ran, _ = gate(Student(), Student(), *flags)
    assert ran.code == 2 and not gate.servers[0].requests


def test_memories_meet_only_new_rows_under_todays_labels_and_each_rows_payoffs():
    renamed = [row | {"label": row["label"].replace("legal", "law")} for row in tickets(400)]
    compiled(tickets(120), out="old")
    demur.compile(renamed[120:200], from_program="old", rename={"legal": "law"}, embedder=words, out="new")
    rows = pandas.DataFrame(renamed).assign(risk="2,-1")
    report = demur.compare([rows], programs=["new"], against="old", embedder=words).report
    assert "200 rows are left out" in report["notes"][0] and not report["loses"]
    assert all(row["n"] == 200 and row["accuracy"] > 0.7 and row["payoff"] > 1 for row in report["rows"])
    with pytest.raises(InputError, match="fitted on every row"):
        demur.compare([rows[:200]], programs=["new"], against="old", embedder=words)


def test_fields_are_scored_one_by_one_and_label_sets_whole():
    def rows(start, is_broken=False):
        sizes = [n % 3 if is_broken else n % 2 for n in range(start, start + 120)]
        return [
            row | {"text": f"{row['text']} {['odd', 'even'][n % 2]}", "size": ["s", "s|l", "l"][size]}
            for n, (row, size) in enumerate(zip(tickets(120, start), sizes, strict=True))
        ]

    settings = {"layout": Layout(answer_column=["label", "size"]), "label_separator": "|", "risk": "1,-2"}
    compiled(rows(0), out="old", **settings)
    compiled(rows(0, is_broken=True), out="new", **settings)
    report = demur.compare([rows(200)], programs=["new"], against="old", embedder=words).report
    assert report["loses"] and report["new_minus_old"]["n"] == 240 and report["changed"][0]["field"] == "size"


def asking(instructions):
    return dspy.Predict(dspy.Signature("context, question -> answer", instructions))


def test_an_edited_prompt_is_not_run_unmeasured_and_a_broken_one_is_caught(serve):
    keeper = Shopkeeper(gives_logprobs=False, needs_demos=True)
    endpoint = serve(lambda call: (keeper if "Guess" in call.system else Shopkeeper())(call))
    with dspy.context(lm=lm_at(endpoint)):
        for out, instructions in {"old": "Name the colour.", "new": "Guess."}.items():
            demur.compile(examples(60), module=asking(instructions), risk="1,-2", demos=False, max_calls=250, out=out)
        with pytest.warns(OtherInstructionsWarning, match="keeps its own"):
            demur.load("old", module=asking("Guess."))(context="Shelf 1.", question="What colour is item 1?")
        assert "Name the colour." in endpoint.last[2]["messages"][0]["content"]
        with pytest.warns(OtherInstructionsWarning, match="without --from"):
            demur.compile(examples(60, 100), module=asking("Guess."), from_program="old", dry_run=True)
        report = demur.compare([examples(100, 200)], programs=["new"], against="old", module=asking("Guess.")).report
    assert report["loses"] and report["rows"][1]["S"] == pytest.approx(0.7)


@pytest.mark.parametrize("has_module", [False, True])
def test_a_program_moves_to_a_model_with_no_token_probabilities(serve, has_module):
    class Mute(Student):
        def token_probability(self, call):
            return None

        def stated(self, call):
            return 0.99 if self.knows(call) else 0.3

    scripts = (Shopkeeper(), Shopkeeper(gives_logprobs=False)) if has_module else (Student(), Mute())
    rows, own = (examples, {"module": asking("Name it.")}) if has_module else (items, {})
    first, second = lm_at(serve(scripts[0])), lm_at(serve(scripts[1]), "openai/mute")
    old = demur.compile(rows(80), risk="1,-2", model=first, demos=False, auto="light", max_calls=300, **own)
    assert old.program.dump_state()["confidence"]["kind"] == "token-probability"
    new = demur.compile(rows(100, 100), from_program="compiled", model=second, out="moved", max_calls=500, **own)
    state = new.program.dump_state()
    assert (state["confidence"]["kind"], state["answer"]["logprobs"]) == ("stated", False)
    assert new.report["methods"]["compiled"]["S"] > 0.5


def test_each_program_is_sent_its_own_settings_whatever_the_lm_has_today(serve):
    endpoint = serve(Student())
    lm = lm_at(endpoint).copy(top_p=0.1)
    for path, its in {"new.json": lm, "old.json": lm_at(endpoint)}.items():
        Program(
            Chain(Answer(logprobs=True), TokenProbability(), ExactExpectedValue(), risk="1,-8"), connect(its).card
        ).save(path)
    demur.compare([items(10)], programs=["new.json"], against="old.json", models=[lm])
    assert [json.loads(request).get("top_p") for request in endpoint.requests] == [0.1] * 10 + [None] * 10


def test_an_address_reaches_a_hosted_model_too(serve, monkeypatch):
    endpoint, public = serve(Student()), serve(Student())
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", public.url)
    chain = Chain(Answer(logprobs=True), TokenProbability(), ExactExpectedValue(), risk="1,-8")
    Program(chain, ModelCard("openai/gpt-4o-mini", temperature=0)).save("p.json")
    demur.compare([items(10)], programs=["p.json"], against="p.json", api_bases=[endpoint.url])
    assert (len(endpoint.requests), public.requests) == (10, [])


def test_payoffs_by_field_are_one_risk():
    assert with_layout({"risks": ["a=operator:add", "1,-2"]})["risks"] == [{"a": operator.add, "*": "1,-2"}]
