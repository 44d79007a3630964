import json
import pickle
import threading
from pathlib import Path

import dspy
import mlflow
import pandas
import pytest

import demur
from demur import InputError
from demur.errors import OutOfMoney, SetupError
from demur.models import hosted_embedder
from demur.models.embedder import connect_embedder
from demur.models.hosted_embedder import Access, share_addresses
from demur.models.purse import Purse

from endpoint import Raw, error
from routing import tickets, words

NAME, KEY = "openai/text-embedding-3-small", "dummy-0123456789abcdef"


@pytest.fixture
def embedding(serve, monkeypatch):
    """A server with OpenAI's limits, where a byte is a token. Its `faults` are served first."""

    def reply(call):
        _, headers, body = endpoint.last
        sizes = [len(text.encode()) for text in body["input"]]
        if endpoint.faults:
            return endpoint.faults.pop()()
        if headers["Authorization"] != f"Bearer {KEY}":
            return error(401, f"Incorrect key: {headers['Authorization']}")
        if not 0 < min(sizes) <= max(sizes) <= 8192 or sum(sizes) > 300_000 or len(sizes) > 2048:
            return error(400, "Too many tokens.")
        rows = [{"index": at, "embedding": one.tolist()} for at, one in enumerate(words(body["input"]))]
        return Raw(200, {"object": "list", "data": rows[::-1], "usage": {"prompt_tokens": sum(sizes)}})

    endpoint = serve(reply)
    endpoint.faults = []
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return endpoint


@pytest.fixture
def public(embedding, monkeypatch):
    """The stand-in is then taken for OpenAI's own address."""
    monkeypatch.setenv("OPENAI_BASE_URL", embedding.url)
    monkeypatch.setattr(hosted_embedder, "address_in_environment", lambda name: None)
    return embedding


def test_long_texts_keep_to_the_limits_and_are_paid_for_once(public):
    texts = [f"{'long' * 5000} {n}"[::-1] for n in range(60)] + ["", "short", "short"]
    first, again = (connect_embedder(NAME, access=Access(purse=Purse(1), cache=True)) for _ in range(2))
    vectors = first(texts)
    assert vectors[-1] == pytest.approx(connect_embedder(words)(["short"])[0], abs=1e-6) and len(public.requests) == 2
    assert first.hosted.meter.paid.input_tokens == 60 * 8000 + 6
    assert first.hosted.meter.dollars == pytest.approx(480_006 * 2e-8)
    assert (again(texts) == vectors).all() and len(public.requests) == 2


def test_the_cap_on_cost_covers_it(public):
    with pytest.raises(OutOfMoney):
        connect_embedder(NAME, access=Access(purse=Purse(1e-6)))(["word " * 1000])
    assert not public.requests


def test_a_rate_limit_and_a_silent_server_are_retried(public):
    released = threading.Event()
    public.faults += [lambda: released.wait(20), lambda: error(429, "Slow down", retry_after_ms=1)]
    assert connect_embedder(NAME, access=Access(timeout=0.3))(["Help"]).shape == (1, 64)
    assert len(public.requests) == 3
    released.set()


A, B = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


@pytest.mark.parametrize(
    ("given", "has_models", "access", "rest"),
    [
        (A, True, Access(A), A),
        ([A], False, Access(A), None),
        ([f"text-embedding-3-small={A}", f"big={B}"], True, Access(A, "none"), {"big": B}),
        ({NAME: A}, True, Access(A, "demur"), None),
        ([f"{NAME}=none", f"big={B}"], True, Access(None, "none"), {"big": B}),
    ],
)
def test_an_address_may_be_shared_but_a_key_goes_to_one_server(given, has_models, access, rest):
    assert share_addresses(NAME, given, has_models=has_models) == (access, rest)


def test_among_several_servers_it_must_be_named():
    with pytest.raises(InputError, match="where the embedder is"):
        share_addresses(NAME, [A, B], has_models=True)


@pytest.mark.slow
def test_a_private_embedder_from_compile_to_serving(cli, embedding, serve, monkeypatch):
    pandas.DataFrame(tickets(120)).to_csv("rows.csv", index=False)
    address = ["--api-base", embedding.url]
    flags = ["--data", "rows.csv", "--risk", "1,-8", "--memory-only", "--json", *address]
    report = cli("compile", *flags, "--embedder", NAME).json
    assert report["usage_by_model"][-1]["calls"] == len(embedding.requests) > 0
    assert "127.0.0.1" not in Path("compiled/program.json").read_text()

    ask = ["ask", "--program", "compiled", "item 900 about fraud fraud-1", "--json"]
    assert cli(*ask, *address).json["answer"] == "fraud"
    ran = cli(*ask)
    assert ran.code == 2 and "your own server" in ran.err
    copy = pickle.loads(pickle.dumps(demur.load("compiled", api_base=embedding.url)))
    assert copy("item 900 about fraud fraud-1").answer == "fraud"
    pandas.DataFrame(tickets(80, 200)).to_csv("rows.csv", index=False)
    assert cli("compile", *flags, "--from", "compiled", "--out", "again").code == 0
    assert json.loads(Path("again/program.json").read_text())["answer"]["recipe"]["needs_address"]

    monkeypatch.setenv("OPENAI_API_KEY", "dummy-but-wrong-key")
    ran = cli(*ask, *address)
    assert ran.code == 2 and "was not accepted" in ran.err and "dummy-but" not in ran.err
    assert "was not accepted" in demur.load("compiled", api_base=embedding.url)("Help").error
    monkeypatch.setenv("DEMUR_API_BASE", embedding.url)
    with pytest.raises(SetupError, match="was not accepted"):
        mlflow.pyfunc.load_model(str(demur.export("compiled", "served")))
    assert "openai==" in Path("served/requirements.txt").read_text()


def test_an_outage_is_a_failure_and_no_wrong_key(public, monkeypatch):
    monkeypatch.setattr(hosted_embedder, "RETRIES", 0)
    public.faults.append(lambda: error(503, "Down"))
    with pytest.raises(dspy.DSPyError, match="Down"):
        connect_embedder(NAME)(["Help"])
