"""Payoffs that differ from row to row or from field to field: a wrong refund costs its amount."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Self, TypeAlias

from demur.errors import InputError
from demur.risk import Risk, RiskLike, Stakes

EVERY = "*"  # in place of a field's name
Pricing = Callable[[Any, Any], Any]
"""From a request's inputs and the prediction to a risk."""

AnyRisk: TypeAlias = RiskLike | Pricing | Mapping[str, Any] | Sequence[str]


@dataclass(frozen=True)
class RowRisk(Risk):
    """Each row brings its own payoffs, or `pricing` gives them. The three payoffs are the usual ones."""

    pricing: Pricing | None = None
    is_scaled: bool = False  # whether a right answer earns the same on every row

    is_by_row = True

    @property
    def function(self) -> Pricing | None:
        return self.pricing

    def for_row(self, own: Risk | None) -> Risk:
        return self if self.function else own or self.plain

    def usually(self, risks: Sequence[Risk]) -> Self:
        """With the mean of these as its three payoffs."""
        payoffs: dict[str, Any] = {
            name: float(f"{fmean(getattr(risk, name) for risk in risks):.3g}") for name in ("wrong", "refuse")
        }
        earned = {risk.correct for risk in risks}
        is_scaled = len(earned) == 1 and not self.function and not any(risk.function for risk in risks)
        correct = earned.pop() if is_scaled else float(f"{fmean(risk.correct for risk in risks):.3g}")
        return replace(self, correct=max(correct, payoffs["wrong"]), is_scaled=is_scaled, **payoffs)

    @property
    def mildest(self) -> Stakes:
        """A function may need a prediction, so the first call is always worth making."""
        return Stakes(None, None, 1e12, 0.0, 0.0) if self.function else super().mildest

    @property
    def has_score(self) -> bool:
        return self.is_scaled and self.correct > 0


@dataclass(frozen=True)
class FieldRisk(RowRisk):
    """By the name of a field, or `EVERY` for the others."""

    by_field: Mapping[str, Risk] = field(default_factory=dict, hash=False)

    def for_row(self, own: Risk | None) -> Risk:
        return by_field({name: its.for_row(of_field(own, name)) for name, its in self.by_field.items()})

    def given(self, request: Risk) -> Risk:
        """What a request leaves open stays as it is."""
        own = for_each("risk", as_by_field(request).by_field, list(self.by_field))
        return by_field({name: own[name] or its for name, its in self.by_field.items()})

    def __str__(self) -> str:
        shown = [str(risk) for risk in self.by_field.values()]
        usual = str(self.by_field.get(EVERY) or max(shown, key=shown.count))
        others = [f"{name}={text}" for name, text in zip(self.by_field, shown, strict=True) if text != usual]
        return (
            "; ".join([usual, *others]) if EVERY in self.by_field or len(shown) > 1 else f"{min(self.by_field)}={usual}"
        )


def by_field(risks: Mapping[str, Risk]) -> FieldRisk:
    return FieldRisk(0, -1, by_field=dict(risks)).usually(list(risks.values()))


def as_by_field(risk: Risk) -> FieldRisk:
    return risk if isinstance(risk, FieldRisk) else by_field({EVERY: risk})


def of_field(risk: Risk | None, name: str) -> Risk | None:
    return risk.by_field.get(name) or risk.by_field.get(EVERY) if isinstance(risk, FieldRisk) else risk


def parse_risk(risk: AnyRisk | None) -> Risk:
    """As `Risk.parse`, or a function, or payoffs by field: a mapping, or text such as "1,-4; total=1,-20"."""
    if isinstance(risk, Risk):
        return risk
    if callable(risk):
        return RowRisk(0, -1, pricing=risk)
    named: Any = by_name(risk) if isinstance(risk, str | list | tuple) and "=" in str(risk) else risk
    if isinstance(named, Mapping) and named and not named.keys() <= {"correct", "wrong", "refuse"}:
        return by_field({name: parse_risk(its) for name, its in named.items()})
    return Risk.parse(risk)  # type: ignore[arg-type]


def by_name(given: str | Sequence[Any]) -> dict[str, str]:
    """From texts that are each VALUE or NAME=VALUE. As with any flag, the last counts."""
    parts = (part.rpartition("=") for part in (given.split(";") if isinstance(given, str) else map(str, given)))
    return {name.strip() or EVERY: value.strip() for name, _, value in parts}


def functions_of(risk: Risk) -> dict[str, Pricing]:
    return {name: its.function for name, its in as_by_field(risk).by_field.items() if its.function}


def for_each(setting: str, given: Any, outputs: Sequence[str]) -> dict[str, Any]:
    """From one value for all fields, or a mapping by field."""
    values = given if isinstance(given, Mapping) else {EVERY: given}
    if unknown := values.keys() - {*outputs, EVERY}:
        raise InputError(f"The {setting} names {min(unknown)!r}, and the fields are {', '.join(outputs)}.")
    return {name: values.get(name, values.get(EVERY)) for name in outputs}


def name_of(function: Pricing) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def as_typed(risks: AnyRisk | Sequence[AnyRisk]) -> dict[Risk, str]:
    """One risk or several, each with the text that the user gave for it."""
    is_one = not isinstance(risks, Sequence) or isinstance(risks, str) or all(isinstance(n, int | float) for n in risks)
    each: Any = [risks] if is_one else risks
    parsed = {parse_risk(risk): risk for risk in each}
    return {
        risk: typed if isinstance(typed, str) else name_of(risk.function) if risk.function else str(risk)
        for risk, typed in parsed.items()
    }
