"""How the files of `release-1439e2a` are opened and asked. Their expected results rest on these models: keep them."""

import hashlib
import json
import math
import random
import re
import socket
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import dspy

import demur

import modules
from endpoint import Endpoint
from routing import LABELS, stored_words
from scripted import Reply, scripted

STORED = Path(__file__).parent.parent / "fixtures/release-1439e2a"
UNREADABLE = 5007  # the item to which a garbling model gives no answer
FIXED_ADDRESS = "http://127.0.0.1:14392/v1"


@dataclass
class Spread(Reply):
    """Its last token has these rivals."""

    shares: dict = field(default_factory=dict)

    def as_completion(self, call):
        completion, (head, _) = super().as_completion(call), self.text.rsplit(" ", 1)
        if call.wants_logprobs:
            ranked = sorted(self.shares.items(), key=lambda share: -share[1])
            tops = [{"token": f" {key}", "logprob": math.log(share)} for key, share in ranked]
            tokens = [{"token": head, "logprob": 0.0}, tops[0] | {"top_logprobs": tops}]
            completion["choices"][0]["logprobs"] = {"content": tokens}
        return completion


@dataclass(frozen=True)
class Pupil:
    """Sure of each item to another degree, so that the whole of a calibrator is used. Demonstrations help it."""

    skill: float
    bias: float = 0  # for the first label
    gives_logprobs: bool = True
    garbles: bool = False

    def draw(self, *about):
        return random.Random(repr((float(self.skill), *about))).random()

    def __call__(self, call):
        if self.garbles and call.n == UNREADABLE:
            return "Who knows?"
        if options := re.findall(r"^([A-D])\. (thing \w+)", call.text, re.MULTILINE):
            keys, truth = {name: key for key, name in options}, f"thing {call.n}{'abcd'[call.n % 4]}"
        else:
            keys, truth = {label: label for label in LABELS if label in call.system}, LABELS[call.n % 4]
        if call.labels == ["ANSWER"]:
            return self.answer(call, keys, truth)
        if call.labels == ["CHOICE"]:
            return f"Weighing it.\nCHOICE: {'Y' if call.chance > call.threshold else 'N'}"
        if "ANSWER" in call.labels:
            lines = {"ANSWER": keys[truth], "CONFIDENCE": "90%", "CHOICE": "Y"}
            return "\n".join(f"{label}: {lines[label]}" for label in call.labels)
        is_right = truth in call.text.partition("Proposal:")[2]
        belief = 0.02 + 0.36 * is_right + 0.6 * self.draw(call.n, call.labels)
        if call.labels:
            return f"CONFIDENCE: {belief:.0%}"
        return Spread(f"CORRECT: {'Yes' if belief > 0.5 else 'No'}", shares={"Yes": belief, "No": 1 - belief})

    def answer(self, call, keys, truth):
        lead = (self.skill + 2 * bool(call.demos)) * self.draw(call.n)
        odds = {
            key: math.exp(
                4 * self.draw(call.n, name, bool(call.temperature))
                + lead * (name == truth)
                + self.bias * (name == LABELS[0])
            )
            for name, key in keys.items()
        }
        text = "Thinking.\n" * call.reasons + f"ANSWER: {max(odds, key=odds.get)}"
        shares = {key: odd / sum(odds.values()) for key, odd in odds.items()}
        return Spread(text, shares=shares) if self.gives_logprobs else text


def by_number(question, reply):
    return int(re.search(r"\d+", question)[0]) % 11


TWO_MODELS = {"x/small": Pupil(7, garbles=True), "x/big": Pupil(14)}
PROGRAMS = {
    "memory": {},
    "memory-payoffs": {},
    "memory-capped": {},
    "memory-advised": {"x/model": Pupil(15, garbles=True)},
    "memory-then-adviser": {"x/model": Pupil(15, garbles=True)},
    "cascade-costs": TWO_MODELS,
    "cascade-capped": TWO_MODELS,
    "labels-bias": {"x/model": Pupil(4, bias=2, garbles=True)},
    "signals": {"x/model": Pupil(3)},
    "stated": {"x/model": Pupil(3, gives_logprobs=False)},
    "reasoned": {"x/model": Pupil(4, gives_logprobs=False)},
}
GUARDED = {"guarded": modules.TwoSteps, "guarded-labels": lambda: dspy.ChainOfThought(modules.Classify)}
POLICIES = ("policy", "policy-capped", "policy-refusals", "policy-cascade", "policy-cascade-capped")


def models_of(name):
    return {model: scripted(script, model) for model, script in PROGRAMS[name].items()}


@contextmanager
def shop():
    """DSPy's configured model, for a guarded module. It gives a list of the calls."""
    calls, script = [], modules.Shopkeeper(needs_demos=True)
    with (
        closing(Endpoint(lambda call: calls.append(call) or script(call))) as server,
        dspy.context(lm=modules.lm_at(server)),
    ):
        yield calls


@contextmanager
def at_the_fixed_address(script):
    """A cache's keys depend on the server's address. No port is sure to be free, so every connection is led here."""
    connect = socket.socket.connect
    with (
        closing(Endpoint(script)) as server,
        patch.object(socket.socket, "connect", lambda self, _: connect(self, server.server_address)),
    ):
        yield server


@contextmanager
def opened(name, path=None, **options):
    """The program, and a function that gives the prompts that were sent since it was last called."""
    path = path or STORED / name / "program.json"
    if name in GUARDED:  # DSPy words these prompts, so only the rows that go into them are pinned
        with shop() as calls:
            program = demur.load(path, module=GUARDED[name](), **options)
            yield program, lambda: [" ".join(re.findall(r"item (\d+)", str(call.messages))) for call in _taken(calls)]
        return
    lms = models_of(name)
    lm = lms if len(lms) > 1 else lms.get("x/model")
    program = demur.load(path, lm, embedder=stored_words, signals=[by_number] * (name == "signals"), **options)
    yield program, lambda: sorted(_digest(model, call) for model in lms for call in _taken(lms[model].engine.calls))


def _taken(calls):
    taken, calls[:] = calls[:], []
    return taken


def _digest(model, call):
    sent = json.dumps([call.messages, call.wants_logprobs, call.temperature])
    return f"{model} {hashlib.sha256(sent.encode()).hexdigest()[:12]}"


def outcome(decision):
    """All that a decision holds, but for its wording."""
    plain = ("action", "answer", "best_guess", "model", "confidence", "raw_confidence", "threshold", "probabilities")
    fields = {name: decision.get(name) for name in (*plain, "signals")} | {
        "runners_up": [[rival["answer"], rival["probability"]] for rival in decision.runners_up],
        "nearest": [row["id"] for row in decision.nearest],
        "failures": list(decision.get("failures") or ()),
        "failed": True if decision.error else None,
    }
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def decided(name, requests, path=None):
    if name in POLICIES:
        policy = demur.load_policy(path or STORED / name / "policy.json")
        return [_played(policy, **request) for request in requests]
    with opened(name, path) as (program, prompts):
        return [outcome(program(**request)) | {"prompts": prompts()} for request in requests]


def _played(policy, risk, id, confidence=None, confidences=None, answers=None):
    if confidences is None:
        return outcome(policy.decide(confidence, risk, id=id))
    seen = {}
    while (step := policy.step(seen, risk, answers={name: answers[name] for name in seen}, id=id)).action == "ask":
        seen[step.model] = confidences[step.model]
    return outcome(step) | {"asked": list(seen)}


def expected(name):
    """The requests, and what 1439e2a made of them."""
    rows = json.loads((STORED / f"{name}.expected.json").read_bytes())
    return [row["request"] for row in rows], [row["result"] for row in rows]
