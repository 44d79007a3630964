"""A calibrated rule that decides from a confidence alone, for answers that come from somewhere else."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
from pydantic import ValidationError

from demur.errors import InputError
from demur.files import write_text
from demur.percentages import DIGITS, ROUNDING, Scale, from_percent, read_number
from demur.programs.calibrator import Calibrator
from demur.programs.caps import Caps
from demur.programs.decision import Belief, Decision
from demur.programs.handover import Handover
from demur.programs.reference import Reference
from demur.programs.skills.expected_value import by_arithmetic
from demur.programs.storage import records
from demur.question import fold
from demur.reports import PolicyReport
from demur.risk import Risk, RiskLike

FORMAT = 2  # adds fields with defaults, so a file of format 1 reads as it is


class _Saved(records.Record):
    format: Literal[1, 2]
    kind: Literal["policy"]
    risk: Risk
    calibrator: records.SavedCalibrator
    caps: Caps | None
    scale: Scale
    report: dict[str, Any]
    handover: Handover | None = None
    offered: tuple[str, ...] = ()
    takes_answers: bool = False
    reference: Reference | None = None


@dataclass(frozen=True)
class Policy:
    """`report` says what to expect of it at `risk`. `scale` is that of its log's confidences."""

    calibrator: Calibrator
    risk: Risk
    caps: Caps | None = None
    scale: Scale = "fractions"
    report: PolicyReport = field(default_factory=lambda: cast(PolicyReport, {}), repr=False)
    handover: Handover | None = field(default=None, repr=False)  # where the log had several models
    offered: tuple[str, ...] = ()  # those models
    takes_answers: bool = False  # whether it goes by their agreement
    reference: Reference | None = field(default=None, repr=False)  # what `demur check` compares a log with

    def decide(self, confidence: float | str, risk: RiskLike | None = None, *, id: object = None) -> Decision:
        """`confidence` is from 0 to 1, or text such as "97%". If the log held percentages, 97 is one too.

        With the question's `id`, a cap on refusals can refuse some of the questions that tie at its threshold.
        """
        stakes = Risk.parse(self.risk if risk is None else risk)
        if not self.handover:
            return self._weigh(self._read(confidence), stakes, id)
        if len(names := self.handover.names) > 1:
            raise InputError(f"This policy asks {', '.join(names)} in turn. Call step({{}}), and do as it says.")
        return self.step({names[0]: confidence}, stakes, id=id)

    def step(
        self,
        confidences: Mapping[str, float | str | None] | None = None,
        risk: RiskLike | None = None,
        *,
        answers: Mapping[str, object] | None = None,
        id: object = None,
    ) -> Decision:
        """Given each model's confidence so far, or None for a call that failed: answer, refuse, or ask `model`."""
        given, stakes = dict(confidences or {}), Risk.parse(self.risk if risk is None else risk)
        if not (handover := self.handover):
            raise InputError("This policy is for one model: call decide(confidence), or calibrate with --model-column.")
        if unknown := set(given) - set(self.offered):
            raise InputError(f"This policy does not know {min(unknown)!r}. Its models are {', '.join(self.offered)}.")
        raw, chances = dict[str, float | None](), np.empty(0)
        for name in handover.names:
            is_wanted = handover.asks_next(chances, stakes)
            if is_wanted and name not in given:
                asking = Decision.of(False, f"Asking {name} earns more on average than stopping here.", stakes)
                asking.action, asking.model = "ask", name
                return asking
            if not is_wanted and (name not in given or self.caps):  # caps hold for the way that it would have gone
                break
            raw[name] = None if (confidence := given[name]) is None else self._read(confidence)
            chances = handover.read(list(raw.values()), self._answers(raw, answers or {}))

        if np.isfinite(chances).any():
            decision = self._weigh(float(np.nanmax(chances)), stakes, id)
            decision.model = handover.names[int(np.nanargmax(chances))]
        else:
            decision = Decision.of(False, "At these payoffs no answer is worth the cost of a call.", stakes)
        if decision.action == "refuse" and raw and np.isnan(chances[-1]):
            decision.reason, decision.error = (
                "Refused because the last call failed.",
                f"{list(raw)[-1]} gave no confidence.",
            )
        return decision

    def _answers(self, raw: Mapping[str, float | None], answers: Mapping[str, object]) -> list[str] | None:
        if not self.takes_answers or len(raw) < 2:
            return None
        if missing := [name for name, confidence in raw.items() if confidence is not None and name not in answers]:
            raise InputError(f"This policy goes by whether the models agree. Give answers={{{missing[0]!r}: …}} too.")
        return [fold(str(answers.get(name))) for name in raw]

    def _weigh(self, raw: float, risk: Risk, id: object) -> Decision:
        belief = self.calibrator(Belief(raw))
        weigh, key = partial(by_arithmetic, risk, belief), None if id is None else str(id)
        decision = self.caps.decide(raw, self.calibrator, risk, None, belief, weigh, key) if self.caps else weigh()
        decision.raw_confidence = raw
        return decision

    def save(self, path: str | os.PathLike[str]) -> None:
        state = {
            "format": FORMAT,
            "kind": "policy",
            "risk": asdict(self.risk),
            "calibrator": records.describe_calibrator(self.calibrator),
            "caps": self.caps and asdict(self.caps),
            "scale": self.scale,
            "report": self.report,
        }
        if self.reference:
            state["reference"] = asdict(self.reference)
        if self.handover:
            state |= {"handover": asdict(self.handover), "offered": self.offered, "takes_answers": self.takes_answers}
        try:
            write_text(Path(path), json.dumps(records.sealed(state), indent=2) + "\n")
        except OSError as error:
            raise InputError(f"Cannot write the policy to {path}: {error.strerror}.") from None

    def _read(self, confidence: float | str) -> float:
        number, has_sign = read_number(confidence)
        # On a scale of 100, a whole 1 is next to no confidence, and must not pass for certainty.
        is_whole = isinstance(confidence, Integral) or str(confidence).strip().isdigit()
        is_percentage = self.scale == "percentages" or (self.scale == "either" and (number > 1 + ROUNDING or is_whole))
        if is_percentage and not has_sign:
            number = from_percent(number)
        if not -ROUNDING <= number <= 1 + ROUNDING:
            raise InputError(f'A confidence is a number from 0 to 1, or text such as "97%"; got {confidence!r}.')
        number = min(max(number, 0.0), 1.0)
        return number if self.handover or getattr(self.calibrator, "exact", False) else round(number, DIGITS)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Open a policy that `demur calibrate` or `Policy.save` wrote."""
    try:
        state = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the policy {path}: {error.strerror}. `demur calibrate` writes one.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a whole demur policy; it may be truncated ({error}).") from None
    if_edited = "was edited after it was fitted, so its report and caps no longer hold. Restore it or calibrate again."
    try:
        saved = _Saved.model_validate(records.unsealed(state, os.fspath(path), "policy", FORMAT, if_edited))
    except ValidationError as error:
        raise records.invalid(os.fspath(path), "policy", error) from None
    report, stages = cast(PolicyReport, saved.report), (saved.handover, saved.offered, saved.takes_answers)
    return Policy(saved.calibrator.build(), saved.risk, saved.caps, saved.scale, report, *stages, saved.reference)
