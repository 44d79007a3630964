"""Write a program as an MLflow model: code and JSON, with no pickle and no key."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model

from demur.console import say
from demur.errors import InputError
from demur.models.connect import weights_of
from demur.models.embedder import NO_EMBEDDER, OWN, named
from demur.models.hosted_embedder import HOSTED
from demur.models.onnx_embedder import files_of
from demur.own_code import handed_over
from demur.programs.program import Guarded, Program, load, read_state
from demur.programs.skills.recall import memory_of
from demur.programs.storage import program_file
from demur.serving.own_code import carry, import_name, name_if_any, sources_of
from demur.serving.requirements import requirements_of
from demur.serving.service import WEIGHTS
from demur.serving.signature import example_for, signature_of
from demur.stakes import EVERY, by_name, functions_of

# The model carries these packages itself, so that its requirements need only what is on PyPI.
BUNDLED = ("models", "programs", "proofs", "released", "serving", "signatures")
WRITTEN = {"MLmodel", "artifacts", "code", "model.py", "conda.yaml", "python_env.yaml", "requirements.txt"}
WRITTEN |= {"input_example.json", "serving_input_example.json"}
WRITTEN |= {"pyproject.toml", "uv.lock", ".python-version"}  # which MLflow copied into earlier exports
# It would copy those from the current folder, with the address of any private index.
WHILE_SAVING = dict.fromkeys(("MLFLOW_UV_AUTO_DETECT", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"), "false")


def export(
    program: Program | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    module: Any = None,
    signals: Sequence[Any] = (),
    parts: Mapping[str, Any] | None = None,
    code_paths: Sequence[str | Path] = (),
    risk: Any = None,
    with_weights: bool = False,
) -> Path:
    """Write the model to the folder `out`, replacing an earlier export there but nothing else.

    Args:
        program: A program, or the path of a saved one.
        out: The folder for the MLflow model.
        module: Your own module, as package.file:factory; by default it is found by its class.
        signals: Your own signals, likewise.
        parts: Your own skills, likewise.
        code_paths: Further files to go with that code, such as the documents that it reads.
        risk: Your risk function, as package.file:name; by default it is found by its name.
        with_weights: Whether it holds its embedder and local model too, and so needs no network.

    Example:
        >>> demur.export("compiled", "model")
        >>> mlflow.pyfunc.load_model("model").predict([{"question": "I was charged twice."}])
    """
    folder = Path(out).resolve()
    own = _own_code(program, import_name, module, signals, parts, risk)
    loaded = program if isinstance(program, Program) else load(program, **handed_over(own))
    state = loaded.dump_state() if isinstance(program, Program) else read_state(program)  # with the same checksum
    if folder.exists() and (folder.is_file() or not _is_replaceable(folder)):
        raise InputError(f"{out} already holds other files. Give --out a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".demur-") as temporary:
        scratch = Path(temporary)
        artifacts = _with_state(loaded, state, scratch)
        if isinstance(program, Program):
            load(artifacts["program"], **handed_over(own))  # as the served model will
        artifacts |= _weights(loaded, scratch) if with_weights else {}
        sources, installed = sources_of(name for kind, its in own.items() for name in _listed(kind, its) if ":" in name)
        carried = carry([*map(Path, code_paths), *sources], scratch / "own")
        written = _save(loaded, scratch, Model(), artifacts, own, carried, installed)
        if folder.exists():
            folder.rename(scratch / "replaced")
        written.rename(folder)
    return Path(out)


def log_program(program: Program, run_id: str, module: str | None = None) -> str:
    """Log the program under a run, ready for the registry. MLflow's `log_model` would call the model to try it.

    The user's code goes by name alone: their package may hold data and keys, which only `export` is asked to copy.
    """
    own = _own_code(program, name_if_any, module)
    client = mlflow.MlflowClient()
    logged = client.create_logged_model(client.get_run(run_id).info.experiment_id, "program", run_id)
    description = Model(artifact_path=logged.artifact_location, run_id=run_id, model_id=logged.model_id)
    with tempfile.TemporaryDirectory() as scratch:
        artifacts = _with_state(program, program.dump_state(), Path(scratch))
        client.log_model_artifacts(logged.model_id, str(_save(program, Path(scratch), description, artifacts, own)))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    if lacking := [kind for kind, names in own.items() if not all(_listed(kind, names))]:
        say(
            f"MLflow's model lacks your own {' and '.join(lacking)}, which cannot be made again by name. Name that as "
            "package.file:factory in `demur export`, or in the model_config that you load the model with."
        )
    return str(logged.model_uri)


def _own_code(
    program: Program | str | os.PathLike[str],
    name_of: Callable[[Any], str],
    module: Any = None,
    signals: Sequence[Any] = (),
    parts: Mapping[str, Any] | None = None,
    risk: Any = None,
) -> dict[str, Any]:
    """The names by which the served model makes it again, as `handed_over` takes them."""
    if isinstance(program, Program):
        own = program_file.own_parts(program.chain)
        guarded = own.pop("answer").module if isinstance(program, Guarded) else None
        module, parts = module or guarded, parts or ({} if module and not guarded else own)
        signals = signals or list(program_file.own_signals(program.chain).values())
        risk = risk or functions_of(program.risk)
    functions = risk if isinstance(risk, Mapping) else by_name(risk) if isinstance(risk, str | list) else {EVERY: risk}
    names = {
        "risk": [f"{field}={name_of(function)}" for field, function in functions.items() if function],
        "signals": [name_of(signal) for signal in signals],
        "parts": {skill: name_of(part) for skill, part in (parts or {}).items()},
    }
    return {kind: its for kind, its in names.items() if its} | ({} if module is None else {"module": name_of(module)})


def _listed(kind: str, names: Any) -> list[str]:
    names = by_name(names) if kind == "risk" else names
    return [names] if isinstance(names, str) else list(names.values() if isinstance(names, Mapping) else names)


def _is_replaceable(folder: Path) -> bool:
    """Empty, or holding nothing but what an export writes."""
    names = {entry.name for entry in folder.iterdir()} - {"__pycache__"}
    return not names or ((folder / "code" / "demur").is_dir() and names <= WRITTEN)


def _with_state(program: Program, state: Mapping[str, Any], scratch: Path) -> dict[str, Path]:
    if (memory := memory_of(program)) and memory.embedder_name == OWN:
        raise InputError("This program's memory uses your own embedder function, so it cannot be exported.")
    (scratch / "program.json").write_text(json.dumps(state, indent=2), encoding="ascii")
    return {"program": scratch / "program.json"}


def _weights(program: Program, scratch: Path) -> dict[str, Path]:
    """Of the models and the embedder that run in this process, fetched if need be."""
    local = {card.name: program.models[card.name].card for card in program.cards if card.weights}
    artifacts = {WEIGHTS + name: weights_of(card) for name, card in local.items()}
    elsewhere = [card.name for card in program.cards if program.calls_a_model and card.name not in local]
    if (memory := memory_of(program)) and memory.embedder_name != NO_EMBEDDER:
        if HOSTED.fullmatch(str(named(None, memory.embedder_name))):
            elsewhere.append(memory.embedder_name)
        else:
            embedder, artifacts["embedder"] = memory.embedder or memory.connect(), scratch / "embedder"
            for name, source in files_of(embedder.name, embedder.recipe).items():
                (artifacts["embedder"] / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, artifacts["embedder"] / name)
    if elsewhere:
        say(f"Warning: {' and '.join(elsewhere)} is on a server, so the export still needs to reach that.")
    return artifacts


def _save(
    program: Program,
    scratch: Path,
    description: Model,
    artifacts: Mapping[str, Path],
    own: Mapping[str, Any],
    carried: Sequence[str] = (),
    installed: Sequence[str] = (),
) -> Path:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("mlflow.utils.environment").setLevel(logging.ERROR)  # it misses pip, which uv leaves out
    for package in ("demur", *(f"demur.{name}" for name in BUNDLED)):
        home = Path(import_module(package).__path__[0])
        for source in home.glob("*.py" if package == "demur" else "**/*.py"):
            target = scratch.joinpath(*package.split("."), source.relative_to(home))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    with patch.dict(os.environ, WHILE_SAVING):
        mlflow.pyfunc.save_model(
            scratch / "model",
            python_model=str(Path(__file__).with_name("model.py")),
            artifacts={name: str(path) for name, path in artifacts.items()},
            code_paths=[str(scratch / "demur"), *carried],
            model_config=dict(own) or None,
            pip_requirements=requirements_of(program, installed),
            signature=signature_of(program),
            input_example=example_for(program),
            mlflow_model=description,
        )
    return scratch / "model"
