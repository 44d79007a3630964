"""What ships sends what was measured."""

import json
from itertools import count
from pathlib import Path

import dspy
import mlflow
import pytest

import demur
from demur import InputError, Risk
from demur.eval.scoring.runner import Runner
from demur.models.connect import connect, for_run
from demur.programs.baselines import hand_written, hand_written_chain
from demur.programs.binding import OtherModelWarning
from demur.programs.inputs import Inputs
from demur.programs.program import Program
from demur.programs.skills.module import OwnModule
from demur.programs.storage import records

from endpoint import Raw, error
from scripted import Student, item

KEY = "dummy-0123456789abcdef"
THINKING = {"type": "enabled", "budget_tokens": 30_000}


def sent(endpoint, model, method=None):
    """The path and the bodies of one decision's requests."""
    endpoint.requests.clear()
    with model.in_use():
        (method or hand_written("no-risk"))(item(1).question, list(item(1).choices), "1,-8")
    return endpoint.last[0], [json.loads(request) for request in endpoint.requests]


def saved(model):
    Program(hand_written_chain(demur.Task(), risk=Risk(1, -8)), model.card).save("program.json")
    return "program.json"


@pytest.fixture
def endpoint(serve, monkeypatch):
    monkeypatch.setenv("DEMUR_API_KEY", KEY)
    return serve(lambda call: error(400, "Only the request matters here."))


@pytest.mark.parametrize(
    ("name", "settings", "path", "expected"),
    [
        ("openai/m", {"top_p": 0.5, "seed": 7, "stop": ["END"]}, "chat/completions", {"top_p": 0.5, "seed": 7}),
        ("openai/m", {"reasoning_effort": "high"}, "chat/completions", {"reasoning_effort": "high"}),
        ("openai/m", {"model_type": "responses"}, "responses", {"store": False}),
        ("openai/gpt-5", {"service_tier": "flex", "store": True}, "responses", {"service_tier": "flex", "store": True}),
        ("openai/gpt-5", {"reasoning_effort": "low"}, "responses", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("anthropic/claude-sonnet-4-5", {"thinking": THINKING}, "messages", {"thinking": THINKING, "temperature": 1}),
    ],
)
def test_a_loaded_program_sends_what_its_lm_did(endpoint, name, settings, path, expected):
    model = connect(dspy.LM(name, api_base=endpoint.url, api_key=KEY, **settings))
    measured = sent(endpoint, model)
    assert measured[0].endswith(path) and expected.items() <= measured[1][0].items()
    assert measured[1][0].get("max_tokens", 10**6) > settings.get("thinking", {}).get("budget_tokens", 0)
    assert sent(endpoint, demur.load(saved(model), api_base=endpoint.url).lm) == measured
    bare = dspy.LM(name, settings.get("model_type", "auto"), api_base=endpoint.url, api_key=KEY)
    assert sent(endpoint, demur.load("program.json", lm=bare).lm) == measured
    assert KEY not in Path("program.json").read_text() and "127.0.0.1" not in Path("program.json").read_text()


def test_a_named_reasoning_model_keeps_no_prompts_at_openai(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert sent(endpoint, connect("openai/gpt-5"))[1][0]["store"] is False
    assert "store" not in sent(endpoint, connect("m", endpoint.url))[1][0]


@pytest.mark.parametrize(("name", "temperature"), [("3-flash-preview", 1), ("3.9-pro", 1), ("2.5-pro", 0)])
def test_gemini_3_runs_at_the_temperature_that_google_advises(endpoint, monkeypatch, name, temperature):
    monkeypatch.setenv("GEMINI_API_BASE", endpoint.url)
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    settings = sent(endpoint, connect(f"gemini/gemini-{name}"))[1][0]["generationConfig"]
    assert (settings["temperature"], settings["maxOutputTokens"]) == (temperature, 25_000)


@pytest.mark.slow
def test_settings_from_the_command_line_reach_the_export_and_a_refit(cli, serve, data, monkeypatch):
    endpoint, nested = serve(Student()), {"enable_thinking": False}
    flags = [
        "top_p=0.9",
        "scripted:seed=3",
        "min_p=0.1",
        "top_k=5",
        "echo=False",
        f"chat_template_kwargs={json.dumps(nested)}",
    ]
    common = ["--data", data, "--max-calls", 100, "--api-base", endpoint.url, "--json"]
    ran = cli("compile", "--risk", "1,-8", "--model", "scripted", *common, *(f"--setting={one}" for one in flags))
    expected = {"top_p": 0.9, "seed": 3, "min_p": 0.1, "top_k": 5, "echo": False, "chat_template_kwargs": nested}
    assert ran.json["model_settings"] == {"scripted": expected}
    monkeypatch.setenv("DEMUR_API_BASE", endpoint.url)
    served = mlflow.pyfunc.load_model(str(demur.export("compiled", "served")))
    served.predict({"question": "item 7", "choices": ["a", "b"]})
    assert all(expected.items() <= json.loads(request).items() for request in endpoint.requests)

    assert cli("compile", "--from", "compiled", *common, "--setting", "seed=null", "--out", "again").code == 0
    assert demur.load("again").card.settings == {name: expected[name] for name in expected.keys() - {"seed"}}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("top_p", "NAME=VALUE"),
        ("top_p=7", "top_p"),
        ("thinking={type: 1}", "not valid JSON"),
        ("temperature=1", "--temperature"),
        ("api_key=abc", "no secret"),
        ("proxy=http://127.0.0.1:9", "no secret or address"),
        ("big:top_p=1", "names the model 'big'"),
    ],
)
def test_a_bad_setting_stops_before_any_call(cli, endpoint, setting, cause):
    ran = cli("compile", "--risk", "1,-8", *endpoint.flags, "--setting", setting, "--dry-run")
    assert (ran.code, endpoint.requests) == (2, []) and cause in ran.err


def test_secrets_are_not_saved_and_a_file_cannot_bring_an_address(endpoint):
    secrets = {"extra_headers": {"X-Pass": KEY}, "aws_secret_access_key": KEY, "extra_body": {"token": KEY, "k": 1}}
    with pytest.warns(UserWarning, match="leaves out aws_secret_access_key, extra_body, extra_headers"):
        model = connect(dspy.LM("openai/m", api_base=endpoint.url, api_key=KEY, stop_token_ids=[2], **secrets))
    assert model.card.settings == {"stop_token_ids": [2], "extra_body": {"k": 1}, "model_type": "chat"}
    assert model.as_recorded(model.card).kwargs["extra_body"] == secrets["extra_body"]
    state = json.loads(Path(saved(model)).read_text())
    del state["checksum"]
    state["model"]["settings"]["api_base"] = endpoint.url
    Path("program.json").write_text(json.dumps(records.sealed(state)))
    with pytest.raises(InputError, match="secret or an address"):
        demur.load("program.json")


def test_a_setting_that_was_not_measured_gets_a_warning(endpoint):
    lm = dspy.LM("openai/m", api_base=endpoint.url, api_key=KEY)
    with pytest.warns(OtherModelWarning, match="does not record top_p"):
        demur.load(saved(connect(lm)), lm=lm.copy(top_p=0.2))


class Votes(dspy.Module):
    def __init__(self, times):
        self.pick, self.times = dspy.Predict("question -> answer"), times

    def forward(self, question):
        samples = [one for _ in range(self.times) for one in self.pick(question=question).completions.answer]
        return dspy.Prediction(answer=" ".join(samples))


@pytest.mark.parametrize(
    ("settings", "times", "votes"),
    [({"temperature": 1}, 5, "0 1 2 3 4"), ({"n": 3}, 1, "0 1 2"), ({"temperature": 0}, 3, "0 0 0")],
)
def test_a_module_that_samples_gets_as_many_replies_as_in_use_and_pays_once(serve, settings, times, votes):
    numbers = count()
    endpoint = serve(lambda call: f"<answer>{next(numbers)}</answer>")
    model = connect(dspy.LM("openai/m", api_base=endpoint.url, api_key=KEY, **settings))
    skill = OwnModule(Votes(times), ["question"], "answer")
    for _ in range(2):
        with for_run(model).in_use():
            assert skill(question=Inputs({"question": "Which?"}), choices=[]).answer == votes
    assert len(endpoint.requests) == len(set(votes.split()))


def test_demurs_own_steps_make_one_call_whatever_n_is(serve):
    endpoint = serve(Student())
    model = connect(dspy.LM("openai/m", api_base=endpoint.url, api_key=KEY, n=3))
    assert Runner(model).decide(hand_written("no-risk"), item(1), Risk(1, -8)).outcome == "correct"
    assert [json.loads(request)["temperature"] for request in endpoint.requests] == [0]


def test_claude_thinks_and_answers(serve):
    content = [{"type": "thinking", "thinking": "ANSWER: C", "signature": "s"}, {"type": "text", "text": "ANSWER: B"}]
    reply = {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": {}}
    lm = dspy.LM("anthropic/claude-sonnet-4-5", api_base=serve(lambda call: Raw(200, reply)).url, api_key=KEY)
    model = connect(lm.copy(thinking=THINKING))
    assert Runner(model).decide(hand_written("no-risk"), item(1), Risk(1, -8)).outcome == "correct"
