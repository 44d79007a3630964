import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import mlflow
import pytest

import demur

from conftest import ROOT, free_port, server
from scripted import Student, scripted

FORMAT_1 = ROOT / "tests/fixtures/format-1/one-call.json"


def post(port, body):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations", body.encode(), {"Content-Type": "application/json"}
    )
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.mark.slow
def test_the_docs_page_from_compile_to_curl(cli, serve, monkeypatch):
    endpoint, port = serve(Student()), free_port()
    page = (ROOT / "docs/applications.md").read_text(encoding="utf-8").replace("5001", str(port))
    compile_, export, serve_, curl = re.findall(r"```sh\n(.*?)\n```", page, re.DOTALL)
    [caller] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setenv("DEMUR_API_BASE", endpoint.url)

    assert "only illustrate" in cli(*compile_.split()[1:], *endpoint.flags, "--max-calls", 200).out
    exec(caller, names := {})
    assert names["decision"].best_guess == "Mars"
    assert cli(*export.split()[1:]).code == 0

    with server(serve_.split(), f"http://127.0.0.1:{port}/ping"):
        for body, cause in {
            "{broken": "JSON",
            '{"inputs": [{"choices": ["a", "b"]}]}': "question",
            '{"inputs": [{"question": "q", "choices": ["a"]}]}': "2 to 100 choices",
            '{"inputs": [{"question": "q", "choices": ["a", "b"], "risk": "1,2"}]}': "must earn less",
        }.items():
            status, text = post(port, body)
            assert status == 400 and cause in text
        [served] = json.loads(subprocess.check_output(curl, shell=True))["predictions"]
        assert served == names["program"]("Which planet is largest?", ["Mars", "Jupiter", "Venus"], "1,-4").as_dict()

        request = {"question": "q", "choices": ["007", "None"]}
        for form in ("inputs", "dataframe_records"):
            status, text = post(port, json.dumps({form: [request, request | {"risk": "4,-1"}]}))
            assert [(d["best_guess"], d["threshold"]) for d in json.loads(text)["predictions"]] == [
                ("007", 8 / 9),
                ("007", 0.2),
            ]


@pytest.mark.slow
def test_an_export_runs_on_its_own_copy_of_the_code(serve):
    folder = demur.export(FORMAT_1, "served")
    assert not [path for path in folder.rglob("*") if path.suffix in (".pkl", ".pickle")]
    assert "demur" not in (folder / "requirements.txt").read_text()
    script = """
import sys, mlflow
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
model = mlflow.pyfunc.load_model("served")
print(model.predict(model.input_example)[0]["best_guess"], sys.modules["demur.programs"].__file__)
"""
    environment = os.environ | {"DEMUR_API_BASE": serve().url}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.startswith("billing ") and "served/code" in printed


def test_an_export_replaces_only_an_earlier_export():
    demur.export(FORMAT_1, "served")
    demur.export(FORMAT_1, "served")
    Path("served/notes.txt").write_text("mine")
    with pytest.raises(demur.InputError, match="other files"):
        demur.export(FORMAT_1, "served")
    assert Path("served/notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_the_winner_can_be_registered():
    demur.compile(risk="1,-8", model=scripted(Student()), max_calls=80)
    [logged] = mlflow.last_active_run().outputs.model_outputs
    version = mlflow.register_model(f"models:/{logged.model_id}", "triage")
    signature = mlflow.models.get_model_info(f"models:/triage/{version.version}").signature
    assert signature.inputs.input_names() == ["question", "choices", "risk", "id"]
