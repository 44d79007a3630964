"""The fitted numbers of a program or a policy, as they are saved."""

from dataclasses import asdict, fields, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from demur.programs.calibrator import Calibrator, CurveCalibrator, LogisticCalibrator
from demur.programs.handover import Handover, Stage
from demur.programs.stage_calibrator import Combiner, Copies, Novelty, RunnersUp, StageCalibrator
from demur.programs.storage.records import Probability, Record
from demur.released.formats import FirstHandover
from demur.risk import Risk


class _Logistic(Record):
    kind: Literal["logistic"]
    slope: float
    intercept: float

    def build(self) -> Calibrator:
        return LogisticCalibrator(self.slope, self.intercept)


class _Curve(Record):
    kind: Literal["curve"]
    confidences: tuple[Probability, ...]
    probabilities: tuple[Probability, ...]
    exact: bool = False
    bias: tuple[Annotated[float, Field(ge=-100, le=100)], ...] = ()
    combiner: Combiner | None = None
    runners_up: RunnersUp | None = None
    novelty: Novelty | None = None
    copies: Copies | None = None

    def build(self) -> Calibrator:
        curve = CurveCalibrator(self.confidences, self.probabilities, self.exact)
        parts = {name: getattr(self, name) for name in ("bias", "combiner", "runners_up", "novelty", "copies")}
        return StageCalibrator.around(curve, **parts) if parts.keys() & self.model_fields_set else curve

    @model_validator(mode="after")
    def _is_a_curve(self) -> Self:
        self.build()
        return self


SavedCalibrator = Annotated[_Logistic | _Curve, Field(discriminator="kind")]


def describe_calibrator(calibrator: Any) -> dict[str, Any] | None:
    kind = "curve" if isinstance(calibrator, CurveCalibrator) else "logistic"
    return {"kind": kind, **asdict(calibrator)} if calibrator else None


class _Stage(Record):
    name: str
    cost: float
    calibrator: SavedCalibrator
    centre: float
    pools: tuple[tuple[float, ...], ...]
    knots: tuple[float, ...]
    outlook: tuple[tuple[float, ...], ...]


class SavedHandover(Record):
    stages: list[_Stage]
    fixed: Risk | None = None
    is_first_kind: bool = False  # it was fitted for program format 3 or policy format 2

    @property
    def names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    def build(self) -> Handover:
        stages = tuple(replace(Stage(**dict(stage)), calibrator=stage.calibrator.build()) for stage in self.stages)
        return (FirstHandover if self.is_first_kind else Handover)(stages, self.fixed)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        self.build()
        return self


def describe_handover(handover: Handover) -> dict[str, Any]:
    stages = [
        {field.name: getattr(stage, field.name) for field in fields(stage)}
        | {"calibrator": describe_calibrator(stage.calibrator)}
        for stage in handover.stages
    ]
    fixed = handover.fixed and asdict(handover.fixed)
    return {"stages": stages, "fixed": fixed, "is_first_kind": isinstance(handover, FirstHandover)}
