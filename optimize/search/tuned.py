"""Choose among the forms of a chain whose prompts one of DSPy's optimizers has settled."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from demur.errors import OutOfCalls
from demur.eval.scoring.runner import Runner
from demur.models.model import TOP_TOKENS
from demur.optimize.calibration.chain import variant
from demur.optimize.search.assess import assess, choose
from demur.optimize.search.optimizer import Found, Trial
from demur.programs.chain import Chain
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.question import Question
from demur.risk import Risk


def finish_tuned(tuned: Chain, first: Found, validation: Sequence[Question], runner: Runner, **judging: Any) -> Found:
    """Choose among the first trial, the tuned chain and its calibrated forms. `judging` goes to `assess`."""
    variants: dict[str, tuple[Chain, bool]] = {}
    if isinstance(first.winner.confidence, TokenProbability) and not tuned.answer.step.reasons:
        answer = tuned.answer.deepcopy()
        answer.step.config |= {"logprobs": True, "top_logprobs": TOP_TOKENS}
        by_token = {"answer": answer, "confidence": TokenProbability(), "expected_value": ExactExpectedValue()}
        variants["tuned, calibrated token probability"] = _with(tuned, by_token), True
    variants["tuned, calibrated stated confidence"] = _with(tuned, {"expected_value": ExactExpectedValue()}), True
    risk = Risk.parse(tuned.risk)
    if not (risk.is_by_label or risk.is_by_row):  # the model is told only the three payoffs
        variants["tuned"] = _with(tuned, {}), False

    chains, trials, ran_out = [first.winner], list(first.trials), False
    for name, (chain, calibrated) in variants.items():
        try:
            assessment, fitted = assess(chain, validation, runner, calibrated=calibrated, **judging)
        except OutOfCalls:
            ran_out = True
            break
        chains.append(fitted)
        trials.append(Trial(len(trials), {"chain": name}, assessment))
    chosen = choose([trial.assessment for trial in trials])
    return Found(chains[chosen], first.winner, trials, chosen, ran_out)


def _with(chain: Chain, skills: Mapping[str, dspy.Module]) -> Chain:
    return variant(chain, takes_blind_gains=True, **skills)
