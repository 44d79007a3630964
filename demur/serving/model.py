"""The code of an exported MLflow model. The program itself is the JSON artifact beside it."""

from typing import Any

import mlflow
import pandas
from mlflow.exceptions import MlflowException

import demur
from demur.serving import spark
from demur.serving.service import Service


class DecisionModel(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined]
    def load_context(self, context: Any) -> None:
        start = spark.once_for_a_worker if spark.is_worker() else Service
        self.service = start(context.artifacts, context.model_config or {})
        self.program = self.service.program

    def predict(self, context: Any, model_input: pandas.DataFrame, params: Any = None) -> Any:
        requests = model_input.astype(object).where(model_input.notna(), None).to_dict("records")
        if spark.is_worker():
            return spark.as_frame(self.service.each(requests), self.program)
        try:
            return self.service.all_or_none(requests)
        except demur.InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


mlflow.models.set_model(DecisionModel())
