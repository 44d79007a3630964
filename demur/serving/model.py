"""The code of an exported MLflow model. The program itself is the JSON artifact beside it."""

import os
from typing import Any

import mlflow
import pandas
from mlflow.exceptions import MlflowException

import demur
from demur.own_code import handed_over
from demur.programs.program import read_state
from demur.programs.skills.recall import memory_of


class DecisionModel(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined]
    def load_context(self, context: Any) -> None:
        path, own = context.artifacts["program"], handed_over(context.model_config or {})
        # Among several models, each may have an address of its own in the environment, which then comes first.
        address = None if "offered" in read_state(path) else os.environ.get("DEMUR_API_BASE")
        log, text = os.environ.get("DEMUR_LOG") or None, os.environ.get("DEMUR_LOG_TEXT", "1") == "1"
        self.program = demur.load(path, os.environ.get("DEMUR_MODEL"), api_base=address, log=log, log_text=text, **own)
        if memory := memory_of(self.program):  # a missing embedder should stop the start, and not each request
            memory.connect()

    def predict(self, context: Any, model_input: pandas.DataFrame, params: Any = None) -> list[dict[str, Any]]:
        requests = model_input.astype(object).where(model_input.notna(), None).to_dict("records")
        try:
            for request in requests:  # all are checked before any is paid for
                self.program.check(*self.program.arguments(request))
            return [decision.as_dict() for decision in self.program.batch(requests)]
        except demur.InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


mlflow.models.set_model(DecisionModel())
