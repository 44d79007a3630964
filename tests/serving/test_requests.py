"""A request may name its question as the compiled data did, in Python and when served."""

import json
from dataclasses import replace

import mlflow
import pytest
from mlflow.exceptions import MlflowException

import demur

from conftest import ROOT
from scripted import Reply

REQUESTS = [
    ({"text": "Paid twice"}, "Paid twice"),
    ({"Question": "Paid twice"}, "Paid twice"),
    ({"Subject": "Paid twice", "Sum due": 12}, "Subject: Paid twice\n\nSum due: 12"),
]


@pytest.fixture
def program_from(serve, monkeypatch):
    def load(columns):
        endpoint = serve(lambda call: Reply("ANSWER: billing", 0.9))
        monkeypatch.setenv("DEMUR_API_BASE", endpoint.url)
        program = demur.load(ROOT / "tests/fixtures/format-1/one-call.json", api_base=endpoint.url)
        program.chain.task = replace(program.chain.task, question_columns=tuple(columns))
        return program, endpoint

    return load


def prompts(endpoint):
    return [json.loads(request)["messages"] for request in endpoint.requests]


@pytest.mark.parametrize(("fields", "question"), REQUESTS)
def test_a_call_takes_a_dict(program_from, fields, question):
    program, endpoint = program_from(fields)
    decisions = program(fields | {"risk": "1,-1"}), program({"question": question}, risk="1,-1")
    assert [(decision.best_guess, decision.threshold) for decision in decisions] == [("billing", 0.5)] * 2
    assert prompts(endpoint)[0] == prompts(endpoint)[1]


@pytest.mark.slow
@pytest.mark.parametrize(("fields", "question"), REQUESTS)
def test_an_export_takes_the_compiled_columns(program_from, fields, question):
    program, endpoint = program_from(fields)
    model = mlflow.pyfunc.load_model(str(demur.export(program, "served")))
    endpoint.requests.clear()  # of the call that tried the key
    for batch in (fields, [fields], [{"question": question}], [fields, {"question": question}]):
        assert {decision["best_guess"] for decision in model.predict(batch)} == {"billing"}
    assert prompts(endpoint) == prompts(endpoint)[:1] * 5
    with pytest.raises(MlflowException, match="question is missing"):
        model.predict([{"risk": "1,-1"}])
