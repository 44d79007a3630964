"""A calibrated rule that decides from a confidence alone, for answers that come from somewhere else."""

import json
import os
from dataclasses import asdict, dataclass, field
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import ValidationError

from demur.errors import InputError
from demur.files import write_text
from demur.percentages import DIGITS, ROUNDING, Scale, from_percent, read_number
from demur.programs.calibrator import Calibrator
from demur.programs.caps import Caps
from demur.programs.decision import Belief, Decision
from demur.programs.skills.expected_value import by_arithmetic
from demur.programs.storage import records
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


@dataclass(frozen=True)
class Policy:
    """`report` says what to expect of it at `risk`. `scale` is that of its log's confidences."""

    calibrator: Calibrator
    risk: Risk
    caps: Caps | None = None
    scale: Scale = "fractions"
    report: PolicyReport = field(default_factory=lambda: cast(PolicyReport, {}), repr=False)

    def decide(self, confidence: float | str, risk: RiskLike | None = None, *, id: object = None) -> Decision:
        """`confidence` is from 0 to 1, or text such as "97%". If the log held percentages, 97 is one too.

        With the question's `id`, a cap on refusals can refuse some of the questions that tie at its threshold.
        """
        raw, stakes = self._read(confidence), Risk.parse(self.risk if risk is None else risk)
        belief = self.calibrator(Belief(raw))
        weigh, key = partial(by_arithmetic, stakes, belief), None if id is None else str(id)
        return self.caps.decide(raw, self.calibrator, stakes, None, belief, weigh, key) if self.caps else weigh()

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
        return number if getattr(self.calibrator, "exact", False) else round(number, DIGITS)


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
    return Policy(saved.calibrator.build(), saved.risk, saved.caps, saved.scale, cast(PolicyReport, saved.report))
