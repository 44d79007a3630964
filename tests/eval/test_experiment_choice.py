"""Which MLflow experiment a run goes to."""

import mlflow
import pytest
from mlflow.tracking import fluent

from demur.eval import tracking
from demur.eval.tracking import tracked

from endpoint import Handler, Raw

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_choice_outlives_a_test(monkeypatch):
    monkeypatch.setattr(fluent, "_active_experiment_id", None)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID")


def experiment_of_a_run(**options):
    with tracked("a run", "test", {}, **options) as tracker:
        return mlflow.get_experiment(mlflow.get_run(tracker.run_id).info.experiment_id).name


def test_the_users_choice_counts_and_a_traced_run_makes_none(monkeypatch):
    assert experiment_of_a_run(trace=True) == "demur"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "by name")
    assert experiment_of_a_run() == "by name"
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    mlflow.set_experiment("triage")
    assert experiment_of_a_run() == "triage"
    with mlflow.start_run(experiment_id=mlflow.create_experiment("open")):
        assert experiment_of_a_run() == "open"


def test_on_databricks_it_is_a_path_in_the_users_folder(serve, monkeypatch):
    def reply(handler):
        handler.server.requests.append(handler.path)
        body = b'{"userName": "triage@example.com"}'
        handler.send_response(200)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    monkeypatch.setattr(Handler, "do_GET", reply, raising=False)
    workspace = serve(lambda call: Raw(404, {}))
    monkeypatch.setenv("DATABRICKS_HOST", workspace.url.removesuffix("/v1"))
    monkeypatch.setenv("DATABRICKS_TOKEN", "dummy")
    monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "pat")
    monkeypatch.setattr(mlflow, "get_tracking_uri", lambda: "databricks")
    assert tracking._usual_name() == "/Users/triage@example.com/demur"
    assert workspace.requests[-1].startswith("/api/2.0/preview/scim/v2/Me")
