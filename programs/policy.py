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
from demur.payoffs import Cell, with_table
from demur.percentages import DIGITS, ROUNDING, Scale, from_percent, read_number
from demur.programs.calibrator import Calibrator
from demur.programs.caps import Caps
from demur.programs.decider import NOT_WORTH_A_CALL, Decider
from demur.programs.decision import Belief, Decision, Guess
from demur.programs.handover import Handover
from demur.programs.reference import Reference
from demur.programs.scores import NONE, Candidates, Scores
from demur.programs.skills.expected_value import by_expected_value
from demur.programs.storage import records
from demur.programs.storage.calibration_record import (
    SavedCalibrator,
    SavedHandover,
    describe_calibrator,
    describe_handover,
)
from demur.question import fold
from demur.released.formats import upgraded
from demur.reports import PolicyReport
from demur.risk import Risk, RiskLike

FORMAT = 3  # `upgraded` brings older files to it


class _Saved(records.Record):
    format: Literal[1, 2, 3]
    kind: Literal["policy"]
    risk: Risk
    payoffs: tuple[Cell, ...] = ()
    refuse_labels: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    calibrator: SavedCalibrator
    caps: Caps | None
    scale: Scale
    report: dict[str, Any]
    handover: SavedHandover | None = None
    offered: tuple[str, ...] = ()
    takes_answers: bool = False
    reference: Reference | None = None


class _Wanted(Exception):
    """The decider wants a model that the caller has not asked yet."""


@dataclass(frozen=True)
class Policy:
    """What `demur.calibrate` returns. `report` says what to expect of it at `risk`.

    Example:
        >>> policy = demur.load_policy("policy.json")
        >>> policy.decide(0.97).action
        'answer'
    """

    calibrator: Calibrator
    risk: Risk
    caps: Caps | None = None
    scale: Scale = "fractions"  # of its log's confidences
    report: PolicyReport = field(default_factory=lambda: cast(PolicyReport, {}), repr=False)
    handover: Handover | None = field(default=None, repr=False)  # where the log had several models
    offered: tuple[str, ...] = ()  # those models
    takes_answers: bool = False  # whether it goes by the answers too: by their label, or by whether they agree
    reference: Reference | None = field(default=None, repr=False)  # what `demur check` compares a log with
    labels: tuple[str, ...] = ()  # where the answers are a few labels

    def decide(
        self, confidence: float | str, risk: RiskLike | None = None, *, id: object = None, answer: object = None
    ) -> Decision:
        """Answer or refuse, for one model's answer.

        Args:
            confidence: From 0 to 1, or text such as "97%". If the log held percentages, 97 is one too.
            risk: This question's own payoffs.
            id: With it, a cap on refusals can refuse some of the questions that tie at its threshold.
            answer: The answer itself, which a policy that was calibrated with `answers` may need.
        """
        names = self.handover.names if self.handover else [""]
        if len(names) > 1:
            raise InputError(f"This policy asks {', '.join(names)} in turn. Call step({{}}), and do as it says.")
        self._read(confidence)  # only `step` takes None, for a failed call
        return self._step(names, {names[0]: confidence}, {} if answer is None else {names[0]: answer}, risk, id)

    def step(
        self,
        confidences: Mapping[str, float | str | None] | None = None,
        risk: RiskLike | None = None,
        *,
        answers: Mapping[str, object] | None = None,
        id: object = None,
    ) -> Decision:
        """Given each model's confidence so far, or None for a call that failed: answer, refuse, or ask `model`.

        Example:
            >>> policy.step({"small": 0.8})
            Decision(ask big: Asking big earns more on average than stopping here.)
        """
        if not self.handover:
            raise InputError("This policy is for one model: call decide(confidence), or calibrate with --model-column.")
        if unknown := set(confidences or ()) - set(self.offered):
            raise InputError(f"This policy does not know {min(unknown)!r}. Its models are {', '.join(self.offered)}.")
        return self._step(self.handover.names, confidences or {}, answers or {}, risk, id)

    def _step(
        self, names: list[str], given: Mapping[str, Any], answers: Mapping[str, Any], risk: RiskLike | None, id: object
    ) -> Decision:
        stakes = self.risk.given(Risk.parse(self.risk if risk is None else risk))
        decider, candidates = Decider(self.calibrator, self.handover, self.caps), Candidates(self.labels)

        def score(number: int) -> Scores:
            name = names[number]
            if name not in given:
                raise _Wanted(name)
            if given[name] is None:
                return Scores.logged(np.array([np.nan]), options=len(self.labels))
            guess = self._candidate(name, given, answers, candidates)
            return Scores.logged(np.array([self._read(given[name])]), guess, len(self.labels))

        # What has been paid for is used, but caps hold only for the way that the policy itself would have gone.
        known = 0 if self.caps else [*(name in given for name in names), False].index(False)
        try:
            outcome = decider.run(score, stakes, known=known)
        except _Wanted as wanted:
            decision = Decision.of(False, f"Asking {wanted} earns more on average than stopping here.", stakes)
            decision.action, decision.model = "ask", str(wanted)
            return decision
        beliefs, decision = outcome.beliefs, Decision.of(False, NOT_WORTH_A_CALL, stakes)
        if beliefs.guess[0] != NONE:
            name, raw = names[beliefs.stage[0]], float(beliefs.raw[0])
            guess = Guess(candidates.names[beliefs.guess[0]]) if self.labels and name in answers else None
            belief = beliefs.belief(0, candidates) if guess else Belief(float(beliefs.probability[0]))
            weigh, key = partial(by_expected_value, belief=belief, guess=guess), None if id is None else str(id)
            decision = decider.conclude(guess, belief, raw, weigh, stakes, self.risk, key)
            decision.raw_confidence, decision.model = raw, name or None
        if decision.action == "refuse" and outcome.last_failed[0]:
            decision.reason = "Refused because the last call failed."
            decision.error = f"{names[outcome.asked[0] - 1]} gave no confidence."
        return decision

    def _candidate(
        self, model: str, given: Mapping[str, Any], answers: Mapping[str, object], candidates: Candidates
    ) -> int:
        """Where nothing is known of the answers, each stage's is a candidate of its own."""
        if model not in answers:
            if self.takes_answers and (self.labels or sum(one is not None for one in given.values()) > 1):
                how = f"answers={{{model!r}: …}}" if model else "answer=…"
                raise InputError(f"This policy goes by the answer as well as its confidence. Give {how} too.")
            return candidates.number(f"the answer of {model}")
        text = fold(str(answers[model]))
        label = next((label for label in self.labels if fold(label) == text), None)
        if label is None and self.risk.is_by_label:
            raise InputError(f"The payoffs by label do not know the answer {answers[model]!r}.")
        return candidates.number(label or text)

    def save(self, path: str | os.PathLike[str]) -> None:
        state = {
            "format": FORMAT,
            "kind": "policy",
            "risk": asdict(self.risk.plain),
            "payoffs": getattr(self.risk, "table", ()),
            "refuse_labels": getattr(self.risk, "refuse_labels", ()),
            "labels": self.labels,
            "calibrator": describe_calibrator(self.calibrator),
            "caps": self.caps and asdict(self.caps),
            "scale": self.scale,
            "report": self.report,
            "handover": self.handover and describe_handover(self.handover),
            "offered": self.offered,
            "takes_answers": self.takes_answers,
            "reference": self.reference and asdict(self.reference),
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
        return number if self.handover or getattr(self.calibrator, "exact", False) else round(number, DIGITS)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Open a policy.

    Args:
        path: A file that `demur calibrate` or `Policy.save` wrote.

    Example:
        >>> demur.load_policy("policy.json").decide("97%", risk="1,-20").action
        'answer'
    """
    try:
        state = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the policy {path}: {error.strerror}. `demur calibrate` writes one.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a whole demur policy; it may be truncated ({error}).") from None
    if_edited = "was edited after it was fitted, so its report and caps no longer hold. Restore it or calibrate again."
    body = records.unsealed(state, os.fspath(path), "policy", FORMAT, if_edited)
    try:
        saved = _Saved.model_validate(body if body["format"] == FORMAT else upgraded(body))
    except ValidationError as error:
        raise records.invalid(os.fspath(path), "policy", error) from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not a valid policy: its stages are malformed.") from None
    return Policy(
        saved.calibrator.build(),
        with_table(saved.risk, saved.labels, saved.payoffs, saved.refuse_labels),
        saved.caps,
        saved.scale,
        cast(PolicyReport, saved.report),
        saved.handover.build() if saved.handover else None,
        saved.offered,
        saved.takes_answers,
        saved.reference,
        saved.labels,
    )
