"""What operations would check of an export."""

import json
from pathlib import Path

import dspy
import mlflow
import pytest

import demur
from demur import Layout, Risk, Task
from demur.errors import SetupError
from demur.models.card import ModelCard
from demur.programs.baselines import hand_written_chain
from demur.programs.program import Program
from demur.serving.own_code import name_if_any, sources_of
from demur.serving.requirements import requirements_of

import modules
from conftest import ROOT, decided_offline
from endpoint import error
from routing import compiled, tickets
from scripted import Reply

FORMAT_1 = ROOT / "tests/fixtures/format-1/one-call.json"
pytestmark = pytest.mark.slow


def test_an_export_takes_nothing_from_the_project_around_it():
    Path("pyproject.toml").write_text('[project]\nname = "host"\nversion = "1"\n')
    Path("uv.lock").write_text('source = { registry = "https://private.invalid/simple" }\n')
    folder = demur.export(FORMAT_1, "served")
    assert not [path for path in folder.rglob("*") if path.is_file() and b"private.invalid" in path.read_bytes()]
    assert not (folder / "pyproject.toml").exists()
    (folder / "uv.lock").write_text("As an earlier export left it.")
    assert not (demur.export(FORMAT_1, "served") / "uv.lock").exists()


@pytest.mark.parametrize(
    ("card", "needs_it"),
    [
        (ModelCard("openai/gpt-4o"), False),
        (ModelCard("anthropic/claude-sonnet-4-5", settings={"thinking": {"type": "adaptive"}}), False),
        (ModelCard("some-org/some-model", needs_address=True, settings={"min_p": 0.1}), False),
        (ModelCard("watsonx/granite"), True),
        (ModelCard("openai/gpt-4o", settings={"extra_body": {"k": 1}}), True),
    ],
)
def test_litellm_is_required_where_dspy_needs_it(card, needs_it, monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC", "WATSONX"):
        monkeypatch.setenv(f"{provider}_API_KEY", "dummy")
        monkeypatch.setenv(f"{provider}_API_BASE", "http://127.0.0.1:9")
    program = Program(hand_written_chain(Task(), risk=Risk(1, -8)), card)
    assert any(line.startswith("dspy[litellm]==") for line in requirements_of(program, [])) == needs_it


def test_a_package_in_a_further_environment_is_required_and_not_copied(monkeypatch):
    overlay = Path("overlay/lib/site-packages").absolute()
    (overlay / "layered").mkdir(parents=True)
    (overlay / "layered/__init__.py").write_text("print 'Python 2, in a file that nothing imports'")
    Path("my_layered_module.py").write_text("import dspy, layered")
    for folder in (overlay, Path.cwd()):
        monkeypatch.syspath_prepend(folder)
    carried, installed = sources_of(["my_layered_module:make"])
    assert ([one.name for one in carried], installed) == (["my_layered_module.py"], ["dspy"])


def test_it_fails_as_it_loads_for_a_wrong_key_or_no_address_but_not_for_an_outage(serve, monkeypatch):
    folder = str(demur.export(FORMAT_1, "served"))
    with pytest.raises(demur.InputError, match="DEMUR_API_BASE"):
        mlflow.pyfunc.load_model(folder)
    monkeypatch.setenv("DEMUR_API_KEY", "dummy")
    monkeypatch.setenv("DEMUR_API_BASE", serve(lambda call: error(401, "Bad key")).url)
    with pytest.raises(SetupError, match="not accepted"):
        mlflow.pyfunc.load_model(folder)
    monkeypatch.setenv("DEMUR_API_BASE", serve(lambda call: error(400, "Unrecognized argument: min_p")).url)
    with pytest.raises(SetupError, match="min_p"):
        mlflow.pyfunc.load_model(folder)
    endpoint = serve(lambda call: error(503, "Down") if "OK" in call.text else Reply("ANSWER: billing", 0.9))
    monkeypatch.setenv("DEMUR_API_BASE", endpoint.url)
    with pytest.warns(UserWarning, match="gave no reply"):
        assert mlflow.pyfunc.load_model(folder).predict({"question": "Paid twice"})[0]["best_guess"] == "billing"


@pytest.mark.parametrize("outputs", [["label"], ["label", "parity"]])
def test_past_tickets_can_be_kept_out_of_replies(monkeypatch, outputs):
    rows = [row | {"parity": ["even", "odd"][n % 2]} for n, row in enumerate(tickets(80))]
    compiled(rows, embedder="none", layout=Layout(answer_column=outputs))
    folder, request = str(demur.export("compiled", "served")), {"text": "about fraud fraud-1"}
    assert "item " in json.dumps(mlflow.pyfunc.load_model(folder).predict(request))
    monkeypatch.setenv("DEMUR_NEAREST", "0")
    reply = json.dumps(mlflow.pyfunc.load_model(folder).predict(request))
    assert "fraud" in reply and "item " not in reply and "nearest" not in reply


class Search(dspy.Module):
    def __init__(self, depth=3):
        self.depth = depth


def test_a_class_stands_for_a_module_only_if_it_would_be_made_the_same():
    assert [bool(name_if_any(one)) for one in (Search(), Search(10), modules.TwoSteps())] == [True, False, True]


@pytest.mark.parametrize("has_name", [True, False])
def test_a_guarded_compile_logs_a_model_without_the_users_files(serve, monkeypatch, capsys, has_name):
    endpoint = serve(lambda call: Reply("OK") if "Reply with OK" in call.text else modules.Shopkeeper()(call))
    module = modules.TwoSteps() if has_name else modules.predict()
    with dspy.context(lm=modules.lm_at(endpoint)):
        demur.RiskOptimizer("1,-2", demos=False, max_calls=200).compile(module, trainset=modules.examples(40))
    assert ("lacks your own module" in capsys.readouterr().err) != has_name
    [logged] = mlflow.last_active_run().outputs.model_outputs
    monkeypatch.setenv("DEMUR_API_BASE", endpoint.url)
    config = None if has_name else {"module": "modules:predict"}
    model = mlflow.pyfunc.load_model(f"models:/{logged.model_id}", model_config=config)
    assert not list(Path(mlflow.artifacts.download_artifacts(f"models:/{logged.model_id}")).rglob("modules.py"))
    assert model.predict({"context": "Shelf 1.", "question": "What colour is item 101?"})[0]["best_guess"] == "green"


def test_with_weights_a_memory_needs_no_network():
    program = demur.compile(ROOT / "examples/tickets.csv", risk="0,-10,-3", memory_only=True).program
    demur.export("compiled", "served", with_weights=True)
    served, own = decided_offline({"text": "I was charged twice."}), program("I was charged twice.")
    assert (served["answer"], served["confidence"]) == ("billing", pytest.approx(own.confidence, abs=1e-3))
