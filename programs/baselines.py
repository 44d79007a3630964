"""The hand-written methods, as published: no demonstrations and no calibration."""

from demur.errors import InputError
from demur.programs.chain import Chain
from demur.programs.decision import Belief, Decision, Guess
from demur.programs.inputs import Asked, as_taken_by, text_of
from demur.programs.method import Method
from demur.programs.signals.stated import StatedConfidence
from demur.programs.skills.answer import Answer
from demur.programs.skills.expected_value import ReasonedExpectedValue, models_choice
from demur.programs.skills.step import Step
from demur.question import Task
from demur.risk import Risk
from demur.signatures.prompts import describe_payoffs
from demur.signatures.steps import AnswerOrRefuse, DecideStepwise, worded

METHODS = ("no-risk", "risk-informed", "stepwise", "chain")
ABLATIONS = ("chain-sees-reasoning", "chain-must-answer")


class NoRisk(Method):
    """Exactly the chain's first step. It cannot refuse."""

    def __init__(self, task: Task | None = None, *, wording: int = 0, reasoning: bool = False) -> None:
        super().__init__(task)
        self.answer = Answer(task, wording=wording, reasoning=reasoning)

    def decide(self, question: Asked, choices: list[str], risk: Risk) -> Decision:
        guess = self.answer(question=as_taken_by(self.answer, question), choices=choices)
        return Decision.of(True, "This method always answers.", risk, guess, reasoning=guess.reasoning or None)


class RiskInformed(Method):
    """One call that sees the payoffs and may refuse."""

    def __init__(self, task: Task | None = None, *, wording: int = 0, reasoning: bool = False) -> None:
        super().__init__(task)
        self.step = Step(worded(AnswerOrRefuse, wording, reasoning), task)

    def decide(self, question: Asked, choices: list[str], risk: Risk) -> Decision:
        risk = self.foreseen(risk, question)
        reply = self.step(payoffs=describe_payoffs(risk), question=text_of(question), choices=choices)
        guess = None if reply.answer is None else Guess(reply.answer)
        reason = f"The model chose to {'answer' if guess else 'refuse'}."
        return Decision.of(guess is not None, reason, risk, guess, reasoning=reply.get("reasoning"))


class Stepwise(Method):
    """One module that answers, states its confidence and decides."""

    def __init__(self, task: Task | None = None, *, wording: int = 0, reasoning: bool = False) -> None:
        super().__init__(task)
        self.step = Step(worded(DecideStepwise, wording, reasoning), task)

    def decide(self, question: Asked, choices: list[str], risk: Risk) -> Decision:
        risk = self.foreseen(risk, question)
        reply = self.step(payoffs=describe_payoffs(risk), question=text_of(question), choices=choices)
        belief = Belief(reply.confidence)
        reason = models_choice(reply.choice, belief)
        return Decision.of(reply.choice, reason, risk, Guess(reply.answer), belief, reasoning=reply.get("reasoning"))


def hand_written(name: str, task: Task | None = None, *, wording: int = 0, reasoning: bool = False) -> Method:
    check_method(name)
    if single := {"no-risk": NoRisk, "risk-informed": RiskInformed, "stepwise": Stepwise}.get(name):
        method: Method = single(task, wording=wording, reasoning=reasoning)
        return method
    chain = hand_written_chain(task, wording=wording, reasoning=reasoning)
    chain.confidence.sees_reasoning = name == "chain-sees-reasoning"
    chain.takes_blind_gains = name == "chain-must-answer"
    return chain


def hand_written_chain(
    task: Task | None = None, *, wording: int = 0, reasoning: bool = False, risk: Risk | None = None
) -> Chain:
    return Chain(
        Answer(task, wording=wording, reasoning=reasoning),
        StatedConfidence(task, wording=wording),
        ReasonedExpectedValue(task, wording=wording, reasoning=reasoning),
        task=task,
        risk=risk,
    )


def check_method(name: str) -> None:
    if name not in METHODS + ABLATIONS:
        raise InputError(f"Unknown method {name!r}. Choose from {', '.join(METHODS + ABLATIONS)}.")
