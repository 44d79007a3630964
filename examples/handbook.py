"""A small retrieval program, as a DSPy user would write it. It knows nothing of demur.

The handbook is of a made-up campsite. It and the questions are model-written. A third of those have no answer in it.
"""

import re
from pathlib import Path

import dspy

PASSAGES = Path(__file__).with_name("handbook.txt").read_text(encoding="utf-8").splitlines()


def stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{3,}", text.lower())}


class AnswerFromPassage(dspy.Signature):
    """Answer in a few words."""

    passage: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField()


class Handbook(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.read = dspy.Predict(AnswerFromPassage, max_tokens=48)
        self.stems = [stems(passage) for passage in PASSAGES]

    def forward(self, question: str) -> dspy.Prediction:
        rarity = {stem: 1 / max(sum(stem in held for held in self.stems), 1) for stem in stems(question)}
        scores = [sum(rarity[stem] for stem in sorted(rarity.keys() & held)) for held in self.stems]
        passage = PASSAGES[scores.index(max(scores))]
        with dspy.context(adapter=dspy.JSONAdapter()):
            answer = self.read(passage=passage, question=question).answer
        return dspy.Prediction(answer=answer, passage=passage, match=max(scores) / (sum(rarity.values()) or 1))


def is_right(example: dspy.Example, prediction: dspy.Prediction, trace: object = None) -> bool:
    """Where the handbook has no answer, any answer is wrong."""
    return bool(example.answer and re.search(rf"(?<![\w.]){re.escape(example.answer)}(?!\d)", prediction.answer, re.I))


def retrieval_score(inputs: dspy.Example, prediction: dspy.Prediction) -> float:
    return float(prediction.match)
