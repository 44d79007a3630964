"""The real HTTP path, against a loopback server that misbehaves."""

import itertools
import json
import os
import subprocess
import threading
import time
from pathlib import Path

import dspy
import pytest

from demur import ModelError, Risk
from demur.eval.scoring.runner import Runner
from demur.models import model as model_module
from demur.models.connect import connect, for_run
from demur.optimize.search.probe import gives_logprobs
from demur.programs.baselines import hand_written
from demur.programs.skills.answer import Answer
from demur.question import Task

from conftest import free_port
from endpoint import Raw, error
from scripted import Rational, Reply, Student, item, items

KEY = "secret-0123456789abcdef"
LIGHT = ["compile", "--risk", "1,-8", "--auto", "light"]


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, which are recorded and skipped."""
    asked = []
    monkeypatch.setattr(model_module, "sleep", asked.append)
    return asked


def runner_for(endpoint, threads=1, **options):
    return Runner(for_run(connect("scripted", endpoint.url, **options)), threads)


def decide(runner, n=1):
    return runner.decide(hand_written("no-risk"), item(n), Risk(1, -8))


def at_first(*faults):
    remaining = iter(faults)
    return lambda call: next(remaining, None) or Student()(call)


def test_rate_limits_and_server_errors_are_retried_after_the_wait_asked_for(serve, waits):
    endpoint = serve(at_first(error(429, "slow down", Retry_After=7), error(500, "oops")))
    runner = runner_for(endpoint)
    assert decide(runner).outcome == "correct"
    assert (waits, runner.model.meter.paid.calls) == ([7, 2], 3)


@pytest.mark.slow
def test_a_hung_call_times_out(serve, waits):
    released = threading.Event()
    endpoint = serve(lambda call: released.wait(30) if call.n == 2 else Student()(call))
    runner = runner_for(endpoint, timeout=0.3)
    first, hung = decide(runner), decide(runner, 2)
    released.set()
    assert (first.outcome, hung.outcome) == ("correct", "failed") and "timed out" in hung.error


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (error(500, "oops"), "oops"),
        (Raw(200, b"<html>Bad gateway</html>"), "JSON"),
        (Raw(200, {"choices": []}), "."),
        (Raw(200, [1]), "."),
        (Reply("ANSWER: B", finish="length"), "truncated"),
        (Reply("zxcv qwer"), "no readable ANSWER"),
        (Reply(""), "no readable ANSWER"),
        (Raw(400, {"error": {"message": "maximum context", "code": "context_length_exceeded"}}), "too long"),
        (Raw(400, {"error": {"message": "request exceeds the available context size"}}), "too long"),
    ],
)
def test_a_failure_is_named_and_never_kept_in_the_cache(serve, waits, fault, cause):
    endpoint = serve(lambda call: fault)
    failed = decide(runner_for(endpoint))
    assert failed.outcome == "failed" and (cause == "." or cause in failed.error)
    endpoint.script = Student()
    assert decide(runner_for(endpoint)).outcome == "correct"


@pytest.mark.parametrize("fault", [error(500, "oops"), Reply("zxcv qwer")])
def test_a_run_stops_when_most_calls_fail(serve, waits, fault):
    endpoint = serve(lambda call: fault)
    with pytest.raises(ModelError, match="Most calls are failing"):
        runner_for(endpoint).run(hand_written("no-risk"), items(200), Risk(1, -8))
    assert len(endpoint.requests) <= 60


@pytest.mark.slow
@pytest.mark.parametrize("fault", [error(500, "oops"), error(400, "filtered"), Reply("zxcv qwer")])
def test_a_second_run_that_sends_only_the_earlier_failures_does_not_stop(serve, waits, fault):
    endpoint = serve(lambda call: fault if call.n % 4 == 3 else "ANSWER: B")
    for _ in range(2):
        results = runner_for(endpoint).run(hand_written("no-risk"), items(80), Risk(1, -8))
        assert sum(result.outcome == "failed" for result in results) == 20


@pytest.mark.parametrize("fault", [error(400, "filtered"), Reply("zxcv qwer")])
def test_a_hopeless_call_is_made_once_in_a_run(serve, fault):
    endpoint = serve(lambda call: fault)
    runner = runner_for(endpoint)
    assert decide(runner).error == decide(runner).error is not None and len(endpoint.requests) == 1


@pytest.mark.slow
def test_a_compile_survives_scattered_faults(cli, serve, data, waits):
    counter = itertools.count(1)

    def flaky(call):
        if call.n % 25 == 3:
            return "no idea"
        return {0: error(429, "busy"), 10: error(500, "oops")}.get(next(counter) % 20) or Rational()(call)

    report = cli(*LIGHT, "--data", data, *serve(flaky).flags, "--json").json
    assert 0 < report["methods"]["compiled"]["failed"] <= 4 and "decisions failed" in " ".join(report["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("command", [LIGHT, ["compare"]])
@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (error(401, f"Bad key {KEY}"), "OPENAI_API_KEY"),
        (error(404, "no such model"), "--model"),
        (error(400, "API key not valid."), "OPENAI_API_KEY"),
    ],
)
def test_a_wrong_key_or_model_stops_at_the_first_call(cli, serve, data, monkeypatch, command, fault, remedy):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    endpoint = serve(lambda call: fault)
    ran = cli(*command, "--data", data, *endpoint.flags, "--threads", 16)
    assert (ran.code, len(endpoint.requests)) == (2, 1)
    assert remedy in ran.err and KEY not in ran.err


def test_a_wrong_address_stops_at_once(cli, data, waits):
    ran = cli(*LIGHT, "--data", data, "--model", "m", "--api-base", f"http://127.0.0.1:{free_port()}/v1")
    assert (ran.code, waits) == (2, []) and "--api-base" in ran.err


@pytest.mark.slow
def test_no_key_or_address_is_stored(cli, serve, data, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    endpoint = serve(lambda call: error(400, f"Refused for {KEY}") if call.n % 20 == 3 else Student()(call))
    ran = cli(*LIGHT, "--data", data, *endpoint.flags, "--max-calls", 300, "--trace")
    assert ran.code == 0 and endpoint.last[1]["Authorization"] == f"Bearer {KEY}"
    store = Path(os.environ["MLFLOW_TRACKING_URI"].removeprefix("sqlite:///")).parent
    files = [path for folder in (tmp_path, store) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == [] and KEY not in ran.out + ran.err
    assert "127.0.0.1" not in Path("compiled/program.json").read_text()


def test_the_cache_keeps_endpoints_and_samples_apart(serve):
    right, wrong = serve(lambda call: "ANSWER: B"), serve(lambda call: "ANSWER: C")
    assert [decide(runner_for(endpoint)).outcome for endpoint in (right, wrong, right)] == [
        "correct",
        "wrong",
        "correct",
    ]
    assert len(right.requests) == 1
    model = runner_for(right).model
    for sample in (1, 2, 1):
        decide(Runner(model.copy(rollout_id=sample, temperature=1.0)))
    assert len(right.requests) == 3


def test_threads_overlap_and_never_repeat_a_call(serve):
    together = threading.Barrier(8, timeout=20)
    endpoint = serve(lambda call: (call.n and together.wait(), "ANSWER: B")[1])
    runner = runner_for(endpoint, 16)
    decide(runner, 0)
    assert not any(result.error for result in runner.run(hand_written("no-risk"), items(8, 1) * 2, Risk(1, -8)))
    assert len(endpoint.requests) == 9


@pytest.mark.slow
@pytest.mark.parametrize("rejects", [None, 400, 403])
def test_missing_token_probabilities_are_mentioned_once(cli, serve, data, rejects):
    def script(call):
        return (
            error(rejects, "You may not request logprobs") if rejects and call.wants_logprobs else Rational()(call).text
        )

    ran = cli(*LIGHT, "--data", data, *serve(script).flags, "--json")
    assert ran.err.count("no token probabilities") == 1
    assert (ran.json["methods"]["compiled"]["failed"], ran.json["methods"]["compiled"]["calls_per_decision"]) == (0, 1)


@pytest.mark.slow
def test_a_killed_compile_resumes_and_gives_the_same_result(cli, serve, data, monkeypatch):
    def script(call):
        if len(endpoint.requests) == 150:
            process.kill()
        return Student()(call)

    endpoint = serve(script)
    command = [*LIGHT, "--data", str(data), *endpoint.flags, "--threads", "4", "--json"]
    process = subprocess.Popen(["demur", *command], stderr=subprocess.DEVNULL)
    assert process.wait(120) == -9 and not Path("compiled/program.json").exists()
    time.sleep(0.2)
    resumed = cli(*command).json
    assert len(endpoint.requests) - len(set(endpoint.requests)) <= 4
    assert cli(*command, "--no-cache", "--out", "whole").json["methods"] == resumed["methods"]
    assert Path("whole/program.json").read_bytes() == Path("compiled/program.json").read_bytes()


@pytest.mark.parametrize(
    ("name", "temperature", "tokens"),
    [("llama3", 0, 4096), ("deepseek-ai/DeepSeek-R1", 0.6, 32768), ("o3-mini", 1, 25000)],
)
def test_reasoning_models_get_their_own_settings(serve, name, temperature, tokens):
    endpoint = serve(lambda call: "<think>ANSWER: A</think>ANSWER: B")
    assert decide(Runner(connect(name, endpoint.url))).outcome == "correct"
    path, _, body = endpoint.last
    assert (path, body["model"], body["temperature"]) == ("/v1/chat/completions", name, temperature)
    assert body["max_completion_tokens" if name == "o3-mini" else "max_tokens"] == tokens


def hosted(serve, monkeypatch, name, reply):
    provider = name.partition("/")[0].upper()
    endpoint = serve(reply if callable(reply) else lambda call: Raw(200, reply))
    monkeypatch.setenv(f"{provider}_API_BASE", endpoint.url)
    monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    runner = Runner(connect(name))
    has_logprobs = gives_logprobs(runner, Task(), items(1, 1))
    with dspy.context(lm=runner.model):
        assert Answer(logprobs=True)(item(1).question, list(item(1).choices)).answer == item(1).answer
    return has_logprobs, *endpoint.last


def test_openai(serve, monkeypatch):
    has_logprobs, path, _, body = hosted(serve, monkeypatch, "openai/gpt-4o-mini", Student())
    assert has_logprobs and (path, body["logprobs"], body["top_logprobs"]) == ("/v1/chat/completions", True, 10)


def test_anthropic(serve, monkeypatch):
    content = [{"type": "text", "text": "ANSWER: B"}]
    reply = {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": {}}
    has_logprobs, path, headers, body = hosted(serve, monkeypatch, "anthropic/claude-haiku-4-5", reply)
    assert not has_logprobs and (path, headers["x-api-key"], body["max_tokens"]) == ("/v1/messages", KEY, 4096)
    assert "logprobs" not in body and "ANSWER:" in json.dumps(body["system"]) and body["messages"][-1]["role"] == "user"


def test_gemini(serve, monkeypatch):
    tokens = [{"token": "ANSWER:", "logProbability": 0.0}, {"token": " B", "logProbability": -0.1}]
    content = {"role": "model", "parts": [{"text": "ANSWER: B"}]}
    reply = {
        "candidates": [{"content": content, "finishReason": "STOP", "logprobsResult": {"chosenCandidates": tokens}}]
    }
    has_logprobs, path, _, body = hosted(serve, monkeypatch, "gemini/gemini-2.0-flash", reply)
    assert has_logprobs and path.endswith("gemini-2.0-flash:generateContent")
    assert body["generationConfig"]["responseLogprobs"] and body["generationConfig"]["temperature"] == 0
