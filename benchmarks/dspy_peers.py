"""DSPy's MIPROv2 and ReAnchor, each set up for the embedded model. `ladder.py` runs them."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import dspy
from dspy.experimental import Noul, ReAnchor

import demur
from demur import Question, Risk
from demur.eval.scoring.runner import Runner
from demur.optimize.search.dspy_optimizers import NEVER, shifted_metric
from demur.programs.chain import Chain
from demur.programs.decision import Belief, Decision, Guess
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.answer import Answer
from demur.programs.skills.expected_value import ExactExpectedValue

PROPOSAL_TOKENS = 200


def examples(questions: Sequence[Question]) -> list[dspy.Example]:
    rows = (dspy.Example(question=q.question, choices=list(q.choices), answer=q.answer) for q in questions)
    return [row.with_inputs("question", "choices") for row in rows]


class Lenient(dspy.ChatAdapter):
    """A small model forgets the field markers, and its proposal would be thrown away for that alone."""

    def parse(self, signature: type[dspy.Signature], completion: str) -> dict[str, Any]:
        try:
            return super().parse(signature, completion)
        except dspy.AdapterParseError:
            return dict.fromkeys(signature.output_fields, completion.strip())


def mipro(train: Sequence[Question], validation: Sequence[Question], runner: Runner, risk: Risk, seed: int) -> Chain:
    """MIPROv2 light on the one-call chain: it tunes the answer's instructions and demonstrations for S."""
    student = Chain(Answer(logprobs=True, sheet=True), TokenProbability(), ExactExpectedValue(), risk=risk)
    optimizer = dspy.MIPROv2(
        shifted_metric(risk),
        prompt_model=runner.model.copy(max_tokens=PROPOSAL_TOKENS),
        task_model=runner.model,
        auto="light",
        metric_threshold=1,
        max_errors=NEVER,
        num_threads=runner.threads,
        seed=seed,
    )
    with dspy.context(lm=runner.model, adapter=Lenient(use_json_adapter_fallback=False)):
        # The program's source is plumbing that says nothing of the task, and takes minutes to read on two cores.
        return optimizer.compile(
            student, trainset=examples(train), valset=examples(validation), program_aware_proposer=False
        )


class MeanReading(dspy.Module):
    """Several signals as one probability, for a rule that has no calibrator to weigh them."""

    def __init__(self, confidence: dspy.Module) -> None:
        super().__init__()
        self.confidence = confidence

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        belief = self.confidence(question=question, choices=choices, guess=guess)
        return Belief(fmean(belief.signals.values() or [belief.probability]))


class Submit(dspy.Signature):
    probability: float = dspy.InputField()
    submit: Noul = dspy.OutputField(desc="Is the proposed answer right?")


class PassesTheProbabilityOn(dspy.Adapter):
    """ReAnchor needs a probability behind its `Noul`. This hands it the confidence skill's, at no further call."""

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: dict[str, Any]) -> list[Any]:
        return [{"submit": {"noul": inputs["probability"]}}]


class NoulDecision(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = dspy.Predict(Submit)

    def forward(self, question: str, choices: list[str], guess: Guess, belief: Belief, risk: Risk) -> Decision:
        with dspy.context(adapter=PassesTheProbabilityOn()):
            submit = self.gate(probability=belief.probability).submit
        return Decision.of(bool(submit), "ReAnchor's threshold.", risk, guess, belief)


def reanchor(
    answer: dspy.Module, confidence: dspy.Module, validation: Sequence[Question], runner: Runner, risk: Risk
) -> Chain:
    student = Chain(answer, confidence, NoulDecision(), risk=risk)
    student.expected_value.gate.fields = {"submit": {"threshold": risk.threshold}}  # a better start than its own 0.5
    with dspy.context(lm=runner.model):
        optimizer = ReAnchor(demur.metric(risk), num_threads=1, require_cache=False)  # the runner has its own cache
        return optimizer.compile(student, trainset=examples(validation))
