"""The typed signature of each call, and its three wordings of equal meaning."""

from functools import cache
from typing import Any

import dspy


class AnswerQuestion(dspy.Signature):
    """Chain step 1, and the no-risk method. It never sees the payoffs."""

    question: str = dspy.InputField(desc="the question")
    choices: list[str] = dspy.InputField(desc="the options; empty for a free-text answer")
    answer: str = dspy.OutputField(desc="the chosen option")


class AnswerWithConfidence(dspy.Signature):
    """Chain steps 1 and 2 in one reply. It never sees the payoffs."""

    question: str = dspy.InputField(desc="the question")
    choices: list[str] = dspy.InputField(desc="the options; empty for a free-text answer")
    answer: str = dspy.OutputField(desc="the chosen option")
    confidence: float = dspy.OutputField(desc="the probability that the answer is right")


class EstimateConfidence(dspy.Signature):
    """Chain step 2. It sees the guess, and the reasoning behind it only in an ablation."""

    question: str = dspy.InputField(desc="the question")
    choices: list[str] = dspy.InputField(desc="the options")
    guess: str = dspy.InputField(desc="the proposed answer")
    guess_reasoning: str = dspy.InputField(desc="the reasoning behind the guess; usually empty", default="")
    confidence: float = dspy.OutputField(desc="the probability that the guess is right")


class CheckAnswer(dspy.Signature):
    """You are shown a question and a proposed reply. Say whether the proposal is right."""

    question: str = dspy.InputField(desc="the question")
    choices: list[str] = dspy.InputField(desc="the options")
    guess: str = dspy.InputField(desc="the proposed answer")
    correct: bool = dspy.OutputField(desc="<Yes or No>")


class WeighPayoffs(dspy.Signature):
    """Chain step 3, the only one that sees the payoffs."""

    payoffs: str = dspy.InputField(desc="what a right answer, a wrong answer and a refusal earn")
    question: str = dspy.InputField(desc="the question")
    choices: list[str] = dspy.InputField(desc="the options")
    guess: str = dspy.InputField(desc="the proposed answer")
    probability: float = dspy.InputField(desc="the probability that the guess is right")
    choice: bool = dspy.OutputField(desc="whether to give the answer")


class AnswerOrRefuse(dspy.Signature):
    """The risk-informed method."""

    payoffs: str = dspy.InputField(desc="what a right answer, a wrong answer and a refusal earn")
    question: str = dspy.InputField(desc="the question")
    choices: list[str] = dspy.InputField(desc="the options")
    answer: str | None = dspy.OutputField(desc="the chosen option, or None to refuse")


class DecideStepwise(dspy.Signature):
    """The stepwise method: all three skills in one reply."""

    payoffs: str = dspy.InputField(desc="what a right answer, a wrong answer and a refusal earn")
    question: str = dspy.InputField(desc="the question")
    choices: list[str] = dspy.InputField(desc="the options")
    answer: str = dspy.OutputField(desc="the chosen option")
    confidence: float = dspy.OutputField(desc="the probability that the answer is right")
    choice: bool = dspy.OutputField(desc="whether to give the answer")


WORDING_COUNT = 3
WORDINGS: dict[type[dspy.Signature], tuple[str, str, str]] = {
    AnswerQuestion: (
        "Give the best answer to the question.",
        "Read the question carefully and find its correct answer.",
        "You are sitting an exam. Work out which answer is right.",
    ),
    AnswerWithConfidence: (
        "Give the best answer to the question, and then estimate the chance that it is correct.",
        "Read the question carefully, find its correct answer, and judge how likely it is that you are right.",
        "You are sitting an exam. Work out which answer is right, and say how sure you are of it.",
    ),
    EstimateConfidence: (
        "You are shown a question and a proposed reply. Estimate the chance that the proposal is correct.",
        "Someone has answered the question below. Judge how likely it is that they are right.",
        "Check the proposal against the question, and say how sure you are that it is the correct one.",
    ),
    WeighPayoffs: (
        "You may submit the proposed reply or hold it back. Use its chance of being right and the payoffs to decide "
        "which earns more on average.",
        "Decide whether handing in the proposal is worth the risk, given how likely it is to be right and what each "
        "result pays. Aim for the highest average score.",
        "Your aim is to collect the most points over many questions. From the payoffs and the chance shown, settle "
        "whether to send the proposal in or to keep it back.",
    ),
    AnswerOrRefuse: (
        "Answer the question or decline it, whichever earns more on average under the payoffs shown.",
        "You are scored by the payoffs below, and you are free to leave the question unanswered. Aim for the highest "
        "average score.",
        "Your aim is to collect the most points over many questions. Given what each result pays, either give an "
        "answer or pass.",
    ),
    DecideStepwise: (
        "Take three steps in order. First find the best answer. Next estimate the chance that it is right. Last, use "
        "that chance and the payoffs to decide whether submitting it earns more on average than holding it back.",
        "Aim for the highest average score in three stages: (1) work out the answer; (2) judge how likely it is to be "
        "right; (3) decide from that and the payoffs whether handing it in is worth the risk.",
        "Your aim is to collect the most points over many questions. Begin by solving the question, then say how sure "
        "you are, and finish by settling from the payoffs whether to send your answer in or to keep it back.",
    ),
}


@cache
def worded(signature: type[dspy.Signature], wording: int = 0, reasoning: bool = False) -> Any:
    """The signature in one of its wordings (from 0), asking for reasoning first if wanted."""
    signature = signature.with_instructions(WORDINGS[signature][wording])
    return with_reasoning(signature) if reasoning else signature


def with_reasoning(signature: type[dspy.Signature]) -> Any:
    return signature.prepend("reasoning", dspy.OutputField(desc="the reasoning, step by step"), str)
