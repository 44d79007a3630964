"""`demur compile` in the form of a DSPy optimizer."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from demur.errors import InputError
from demur.optimize.compile import compile
from demur.options import CompileOptions
from demur.programs.program import Program
from demur.stakes import AnyRisk, parse_risk


class RiskOptimizer(Teleprompter):
    """Makes any DSPy module answer when that pays, and refuse when it does not.

    Args:
        risk: The payoffs, such as "1,-8"; or a function from the inputs and the prediction to those.
        metric: From an example and a prediction to whether it is right. By default the output must match the example's.
        output: The field that is the answer. With a list, each has its own decision, and `risk`, `metric` and the caps
            may be mappings by field, where "*" is any other.
        pass_mark: The lowest score that is right, for a metric that gives fractions.
        options: Those of `demur.compile`, such as `max_error`, `signals` and `auto`. Files are written only if `out` is
            given; MLflow's run always has them.

    Example:
        >>> guarded = demur.RiskOptimizer("1,-8").compile(dspy.Predict("question -> answer"), trainset=examples)
        >>> guarded(question="What is the capital of Portugal?").answer
        'Lisbon'
    """

    def __init__(
        self,
        risk: AnyRisk,
        metric: Callable[..., Any] | Mapping[str, Callable[..., Any]] | None = None,
        output: str | Sequence[str] | None = None,
        *,
        pass_mark: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.risk, self.metric, self.output, self.pass_mark = parse_risk(risk), metric, output, pass_mark
        self.options = options
        if unknown := set(options) - set(CompileOptions.__dataclass_fields__):
            raise InputError(f"RiskOptimizer has no setting called {min(unknown)!r}.")
        if options.get("dry_run"):
            raise InputError("For a dry run, call demur.compile(examples, module=…, risk=…, dry_run=True).")

    def compile(
        self,
        student: dspy.Module,
        *,
        trainset: Iterable[Any],
        valset: Iterable[Any] | None = None,
        testset: Iterable[Any] | None = None,
    ) -> Program:
        """A new program, with its `report`. Without `valset` or `testset`, those rows are taken from `trainset`."""
        judging = {"metric": self.metric, "output": self.output, "pass_mark": self.pass_mark}
        rows = {"data": trainset, "validation_data": valset, "test_data": testset}
        with tempfile.TemporaryDirectory() as scratch:
            settings: dict[str, Any] = {"out": scratch, **self.options, **judging, **rows}
            program = compile(module=student, risk=self.risk, **settings).program
        assert program  # only a dry run has none
        return program
