"""Scripted models, whose right results are known. They read prompts as a real model would: as text."""

import json
import math
import re
from dataclasses import dataclass

import dspy
from dspy import lm15

from demur import Question

LETTERS = "ABCD"


def item(n):
    choices = tuple(f"thing {n}{letter.lower()}" for letter in LETTERS)
    return Question(f"What belongs to item {n}?", choices, choices[n % 4], str(n))


def items(count, start=0):
    return [item(n) for n in range(start, start + count)]


def write_items(path, count, start=0):
    rows = [
        {"id": q.id, "question": q.question, "choices": q.choices, "answer": q.choices.index(q.answer)}
        for q in items(count, start)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@dataclass
class Call:
    """One request, as OpenAI-style messages."""

    messages: list
    wants_logprobs: bool = False
    temperature: float | None = None

    @property
    def system(self):
        return self.messages[0]["content"] if self.messages[0]["role"] == "system" else ""

    @property
    def text(self):
        return self.messages[-1]["content"]

    @property
    def demos(self):
        return [message["content"] for message in self.messages if message["role"] == "assistant"]

    @property
    def labels(self):
        return re.findall(r"^(ANSWER|CONFIDENCE|CHOICE): <", self.system, re.MULTILINE)

    @property
    def reasons(self):
        return "Reason step by step" in self.system

    @property
    def n(self):
        found = re.search(r"item (\d+)", self.text)
        return int(found[1]) if found else 0

    @property
    def threshold(self):
        correct, wrong, refuse = map(float, re.findall(r"earns (-?[\d.]*\d)", self.text))
        return (refuse - wrong) / (correct - wrong)

    @property
    def chance(self):
        return float(re.search(r"it is right: ([\d.]+)%", self.text)[1]) / 100


@dataclass
class Reply:
    text: str
    probability: float | None = None  # of the last token
    finish: str = "stop"

    def as_completion(self, call):
        logprobs = None
        if call.wants_logprobs and self.probability:
            head, key = self.text.rsplit(" ", 1)
            rival = "B" if key == "A" else "A"
            top = [(f" {key}", self.probability), (f" {rival}", (1 - self.probability) * 0.8)]
            tops = [{"token": token, "logprob": math.log(p)} for token, p in top]
            logprobs = {"content": [{"token": head, "logprob": 0.0}, tops[0] | {"top_logprobs": tops}]}
        message = {"role": "assistant", "content": self.text}
        choice = {"index": 0, "message": message, "finish_reason": self.finish, "logprobs": logprobs}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        return {"id": "scripted", "object": "chat.completion", "model": "scripted", "choices": [choice], "usage": usage}


class Student:
    """Knows seven items in ten, and its token probability shows which. It claims 95% regardless, and always submits."""

    def knows(self, call):
        return call.n % 10 < 7

    def token_probability(self, call):
        return 0.999 if self.knows(call) else 0.5

    def stated(self, call):
        return 0.95

    def submits(self, call):
        return True

    def letter(self, call):
        return LETTERS[(call.n + (not self.knows(call))) % 4]

    def reasoning(self, call):
        return f"Thinking about number {call.n}."

    def __call__(self, call):
        lines = [self.reasoning(call)] if call.reasons else []
        if "ANSWER" in call.labels:
            refuses = "REFUSE" in call.system and not self.submits(call)
            lines.append(f"ANSWER: {'REFUSE' if refuses else self.letter(call)}")
        if "CONFIDENCE" in call.labels:
            lines.append(f"CONFIDENCE: {self.stated(call):.0%}")
        if "CHOICE" in call.labels:
            lines.append(f"CHOICE: {'Y' if self.submits(call) else 'N'}")
        return Reply("\n".join(lines), self.token_probability(call) if call.labels == ["ANSWER"] else None)


class Rational(Student):
    """States 99% or 30% as it knows or not, and does the arithmetic when it is the only task."""

    def stated(self, call):
        return 0.99 if self.knows(call) else 0.3

    def submits(self, call):
        return call.chance > call.threshold if call.labels == ["CHOICE"] else True


class Engine:
    def __init__(self, script):
        self.script, self.calls = script, []

    def complete(self, request):
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += [{"role": message.role, "content": message.text} for message in request.messages]
        call = Call(messages, request.config.logprobs is not None, request.config.temperature)
        self.calls.append(call)
        reply = self.script(call)
        reply = Reply(reply) if isinstance(reply, str) else reply
        return lm15.response_from_openai_chat(reply.as_completion(call), model=request.model)


def scripted(script, name="scripted/model"):
    """A DSPy LM; `.engine.calls` holds what it was asked."""
    return dspy.LM(name, engine=Engine(script), cache=False, num_retries=0)
