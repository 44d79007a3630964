"""One MLflow trace for each decision, tagged so that a user can filter for a method's mistakes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from demur.question import Question

Result = TypeVar("Result", bound=Any)  # the runner's, which imports this file


class Tracer:
    """It does nothing until it is started. `stage` names the methods that `name` was not told of."""

    def __init__(self) -> None:
        self.stage = "probe"
        self._splits: dict[str, str] | None = None  # by the question's text
        self._names: dict[int, str] = {}

    def start(self, splits: Mapping[str, Iterable[Question]]) -> None:
        self._splits = {row.question: split for split, rows in splits.items() for row in rows}

    def name(self, methods: Iterable[tuple[str, object]]) -> None:
        self._names = {id(method): name for name, method in methods}

    def traced(self, method: object, question: Question, decide: Callable[[], Result]) -> Result:
        if self._splits is None:
            return decide()
        import mlflow

        name = self._names.get(id(method), self.stage)
        with mlflow.start_span(name, "CHAIN") as span:
            span.set_inputs({"question": question.question, "choices": list(question.choices)})
            result = decide()
            outputs = {"action": result.action, "best_guess": result.best_guess, "confidence": result.confidence}
            span.set_outputs(outputs | {"gold": question.answer, "reason": result.error or result.reason})
            split = self._splits.get(question.question, "other")
            mlflow.update_current_trace(tags={"method": name, "split": split, "outcome": result.outcome})
        return result
