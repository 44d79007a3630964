"""An exported model's inputs and outputs. MLflow's `spark_udf` makes its columns from these."""

from typing import Any

from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Map, Object, Property, Schema

from demur.programs.decision import OF_EACH_FIELD, OF_MODULES
from demur.programs.program import Guarded, Program
from demur.question import Task

TEXT, NUMBER = DataType.string, DataType.double


def signature_of(program: Program) -> ModelSignature:
    return ModelSignature(Schema(list(_inputs(program))), Schema(list(outputs_of(program))))


def example_for(program: Program) -> dict[str, Any]:
    """Made up, so that the export holds no more of the user's text than the program does."""
    if isinstance(program, Guarded):
        return dict.fromkeys(program.inputs, "Some text.") | {program.risk_argument: str(program.risk)}
    if not _takes_choices(program.chain.task):
        return {"question": "The text to decide on.", "risk": str(program.risk)}
    return {"question": "Which planet is largest?", "choices": ["Mars", "Jupiter"], "risk": str(program.risk)}


def _takes_choices(task: Task) -> bool:
    return not task.labels and not task.free_text


def _inputs(program: Program) -> list[ColSpec]:
    """Spark's unnamed columns are matched in this order. A required list would make one null end a whole job."""
    task = program.chain.task
    kinds: dict[str, Any]
    if isinstance(program, Guarded):
        kinds, required = dict.fromkeys(program.inputs, AnyType()), program.required_inputs
        kinds[program.risk_argument] = TEXT
    else:
        columns = [name for name in task.question_columns if name not in ("choices", "risk")] or ["question"]
        kinds, required = dict.fromkeys(columns, AnyType()), ["question"] * (columns == ["question"])
        kinds |= {"choices": Array(TEXT)} if _takes_choices(task) else {}
        kinds |= {"risk": TEXT, "id": AnyType(), "question": AnyType() if "question" in columns[1:] else TEXT}
        kinds.setdefault("choices", AnyType())
    for name in ("id", task.id_column or "id"):
        kinds.setdefault(name, AnyType())
    return [ColSpec(kind, name, required=name in required) for name, kind in kinds.items()]


def outputs_of(program: Program) -> list[ColSpec]:
    """None is of `AnyType`, which `spark_udf` cannot fill. In a table, a value of no fixed type is JSON text."""
    task = program.chain.task
    row = Object([*(Property(name, TEXT) for name in ("id", "text", "label")), Property("similarity", NUMBER)])
    kinds: dict[str, Any] = dict.fromkeys(("action", "reason", "id", "request_id", "error"), TEXT)
    kinds |= _guesses(task) | {"confidence": NUMBER, "threshold": NUMBER}
    kinds["runners_up"] = Array(Object([Property("answer", TEXT), Property("probability", NUMBER)]))
    kinds |= {"probabilities": Map(NUMBER), "nearest": Array(row)}
    if "risk" in program.columns:
        kinds["risk"] = TEXT
    if program.has_stages:
        kinds |= {"model": TEXT, "failures": Map(TEXT)}
    if isinstance(program, Guarded):
        kinds |= dict.fromkeys(OF_MODULES, TEXT)
    if task.fields:
        each = [Property(name, _field(its)) for name, its in task.fields.items()]
        kinds |= {"to_review": Array(TEXT), "fields": Object(each)}
    always = ("action", "reason", "threshold", "runners_up", "to_review", "fields")
    return [ColSpec(kind, name, required=name in always) for name, kind in kinds.items()]


def _guesses(task: Task) -> dict[str, Any]:
    return dict.fromkeys(("answer", "best_guess"), Array(TEXT) if task.tags else TEXT)


def _field(task: Task) -> Object:
    kinds = dict.fromkeys(OF_EACH_FIELD, TEXT) | _guesses(task) | {"confidence": NUMBER}
    return Object([Property(name, kind, required=name == "action") for name, kind in kinds.items()])
