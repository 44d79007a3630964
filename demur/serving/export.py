"""Write a program as an MLflow model: code and JSON, with no pickle and no key."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.environment_variables import MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Map, Object, Property, Schema

from demur.errors import InputError
from demur.models.embedder import OWN
from demur.own_code import handed_over
from demur.programs.decision import OF_MODULES
from demur.programs.program import Guarded, Program, load, read_state
from demur.programs.skills.recall import memory_of
from demur.programs.storage import program_file
from demur.serving.own_code import carry, import_name
from demur.stakes import EVERY, by_name, functions_of

# The model carries these packages itself, so that its requirements need only what is on PyPI.
BUNDLED = ("demur", "demur.models", "demur.programs", "demur.proofs", "demur.released", "demur.signatures")
REQUIREMENTS = ("mlflow", "dspy", "filelock", "numpy", "platformdirs", "pydantic", "rich")
EMBEDDED_REQUIREMENTS: tuple[str, ...] = ("huggingface-hub", "ml-dtypes", "safetensors", "xllamacpp", "gguf")
EMBEDDED_REQUIREMENTS += ("jinja2", "llguidance", "onnx", "onnxruntime", "scipy", "tokenizers")
EMBEDDER_REQUIREMENTS = ("onnx", "onnxruntime", "tokenizers", "huggingface-hub", "openai")
WRITTEN = {"MLmodel", "artifacts", "code", "model.py", "conda.yaml", "python_env.yaml", "requirements.txt"}
WRITTEN |= {"input_example.json", "serving_input_example.json"}


def export(
    program: Program | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    module: Any = None,
    signals: Sequence[Any] = (),
    parts: Mapping[str, Any] | None = None,
    code_paths: Sequence[str | Path] = (),
    risk: Any = None,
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

    Example:
        >>> demur.export("compiled", "model")
        >>> mlflow.pyfunc.load_model("model").predict([{"question": "I was charged twice."}])
    """
    folder = Path(out).resolve()
    if isinstance(program, Program):
        own = program_file.own_parts(program.chain)
        guarded = own.pop("answer").module if isinstance(program, Guarded) else None
        module, parts = module or guarded, parts or ({} if module and not guarded else own)
        signals = signals or list(program_file.own_signals(program.chain).values())
        risk = risk or functions_of(program.risk)
    functions = risk if isinstance(risk, Mapping) else by_name(risk) if isinstance(risk, str | list) else {EVERY: risk}
    names = {
        "risk": [f"{field}={import_name(function)}" for field, function in functions.items() if function],
        "module": module and import_name(module),
        "signals": [import_name(signal) for signal in signals],
        "parts": {skill: import_name(part) for skill, part in (parts or {}).items()},
    }
    loaded = program if isinstance(program, Program) else load(program, **handed_over(names))
    state = None if isinstance(program, Program) else read_state(program)  # so that its log names the same checksum
    if folder.exists() and (folder.is_file() or not _is_replaceable(folder)):
        raise InputError(f"{out} already holds other files. Give --out a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".demur-") as scratch:
        written = _save(loaded, Path(scratch), Model(), names, code_paths, state)
        if folder.exists():
            folder.rename(Path(scratch) / "replaced")
        written.rename(folder)
    return Path(out)


def log_program(program: Program, run_id: str) -> str:
    """Log the program under a run, ready for the registry. MLflow's `log_model` would call the model to try it."""
    client = mlflow.MlflowClient()
    logged = client.create_logged_model(client.get_run(run_id).info.experiment_id, "program", run_id)
    description = Model(artifact_path=logged.artifact_location, run_id=run_id, model_id=logged.model_id)
    with tempfile.TemporaryDirectory() as scratch:
        client.log_model_artifacts(logged.model_id, str(_save(program, Path(scratch), description)))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    return str(logged.model_uri)


def _is_replaceable(folder: Path) -> bool:
    """Empty, or holding nothing but what an export writes."""
    names = {entry.name for entry in folder.iterdir()} - {"__pycache__"}
    return not names or ((folder / "code" / "demur").is_dir() and names <= WRITTEN)


def _save(
    program: Program,
    scratch: Path,
    description: Model,
    own: Mapping[str, Any] | None = None,
    code_paths: Sequence[str | Path] = (),
    state: Mapping[str, Any] | None = None,
) -> Path:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("mlflow.utils.environment").setLevel(logging.ERROR)  # it misses pip, which uv leaves out
    if (memory := memory_of(program)) and memory.embedder_name == OWN:
        raise InputError("This program's memory uses your own embedder function, so it cannot be exported.")
    (scratch / "program.json").write_text(json.dumps(state or program.dump_state(), indent=2), encoding="ascii")
    own = {kind: names for kind, names in (own or {}).items() if names}
    load(scratch / "program.json", **handed_over(own))  # as the served model will
    named = [*filter(None, [own.get("module")]), *own.get("signals", ()), *own.get("parts", {}).values()]
    named += [name for name in by_name(own.get("risk", ())).values() if ":" in name]
    carried, installed = carry(named, code_paths, scratch / "own")
    for package in BUNDLED:
        home = Path(import_module(package).__path__[0])
        for source in home.glob("*.py" if package == "demur" else "**/*.py"):
            target = scratch.joinpath(*package.split("."), source.relative_to(home))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    names = (*REQUIREMENTS, *installed, *EMBEDDED_REQUIREMENTS * any(card.weights for card in program.cards))
    if memory:
        names += ("scipy", *EMBEDDER_REQUIREMENTS * bool(memory.index.mix.embedded_views))
    MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR.set(False)
    mlflow.pyfunc.save_model(
        scratch / "model",
        python_model=str(Path(__file__).with_name("model.py")),
        artifacts={"program": str(scratch / "program.json")},
        code_paths=[str(scratch / "demur"), *carried],
        model_config=own or None,
        pip_requirements=[f"{name}=={version(name)}" for name in dict.fromkeys(names)],
        signature=_signature(program),
        input_example=_example(program),
        mlflow_model=description,
    )
    return scratch / "model"


def _takes_choices(program: Program) -> bool:
    return not program.chain.task.labels and not program.chain.task.free_text


def _signature(program: Program) -> ModelSignature:
    text, number = DataType.string, DataType.double
    rival = Object([Property("answer", text), Property("probability", number)])
    row = Object([*(Property(name, text) for name in ("id", "text", "label")), Property("similarity", number)])
    task = program.chain.task
    answer: Any = AnyType() if isinstance(program, Guarded) or task.fields else Array(text) if task.tags else text
    columns = [name for name in task.question_columns if name not in ("question", "choices", "risk")]
    inputs = [
        ColSpec(text, "question", required=not columns),
        *(ColSpec(AnyType(), name, required=False) for name in columns),  # one of several may hold numbers
        ColSpec(Array(text), "choices", required=_takes_choices(program)),
        ColSpec(text, "risk", required=False),
    ]
    outputs = [
        *(ColSpec(text, name) for name in ("action", "reason")),
        *(ColSpec(text, name, required=False) for name in ("id", "request_id", "error")),
        *(ColSpec(answer, name, required=False) for name in ("answer", "best_guess")),
        ColSpec(number, "confidence", required=False),
        ColSpec(number, "threshold"),
        ColSpec(Array(rival), "runners_up"),
        ColSpec(Map(number), "probabilities", required=False),
        ColSpec(Array(row), "nearest", required=False),
    ]
    if "risk" in program.columns:
        outputs.append(ColSpec(text, "risk", required=False))
    if program.has_stages:
        outputs += [ColSpec(text, "model", required=False), ColSpec(Map(text), "failures", required=False)]
    if isinstance(program, Guarded):
        inputs = [ColSpec(AnyType(), name, required=name in program.required_inputs) for name in program.inputs]
        inputs.append(ColSpec(text, program.risk_argument, required=False))
        outputs += [ColSpec(AnyType(), name, required=False) for name in OF_MODULES]
    taken = {column.name for column in inputs}
    inputs += [
        ColSpec(AnyType(), name, required=False) for name in {"id": 0, task.id_column or "id": 0} if name not in taken
    ]
    if task.fields:
        outputs += [ColSpec(Array(text), "to_review"), ColSpec(AnyType(), "fields")]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)))


def _example(program: Program) -> dict[str, Any]:
    """Made up, so that the export holds no more of the user's text than the program does."""
    if isinstance(program, Guarded):
        return dict.fromkeys(program.inputs, "Some text.") | {program.risk_argument: str(program.risk)}
    if not _takes_choices(program):
        return {"question": "The text to decide on.", "risk": str(program.risk)}
    return {"question": "Which planet is largest?", "choices": ["Mars", "Jupiter"], "risk": str(program.risk)}
