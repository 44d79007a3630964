from demur.cli import show


def test_a_suggested_command_goes_through_uv_only_if_this_one_did(capsys, monkeypatch):
    show.command("mlflow ui")
    monkeypatch.setenv("UV", "uv")
    show.command("mlflow ui")
    assert capsys.readouterr().out.splitlines() == ["  mlflow ui", "  uv run mlflow ui"]
