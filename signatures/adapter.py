"""The one adapter: it writes plain prompts and reads replies that end in labelled lines."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.clients.requests import build_request
from dspy.lm15 import Message, Request, Response, TokenLogprob

from demur.question import Task, option_keys
from demur.signatures import naming, prompts, replies
from demur.signatures.tokens import option_probabilities, yes_probability

Signature = type[dspy.Signature]


class UnreadableReply(dspy.DSPyError):
    """The model replied, but not with anything that can be acted on."""


class LabelledLines(dspy.Adapter):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def __call__(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: Signature,
        demos: Sequence[Mapping[str, Any]],
        inputs: dict[str, Any],
    ) -> list[dict[str, Any]]:
        if getattr(lm, "prefills", False) and (keyed := naming.for_llama_cpp(self.task)) is not self.task:
            return type(self)(keyed)(lm, lm_kwargs, signature, demos, inputs)
        request = build_request(lm, self.format(signature, demos, inputs), lm_kwargs)
        choices = inputs.get("choices") or []
        names = prompts.output_labels(signature)
        if "reasoning" in signature.fields or not getattr(lm, "prefills", False):
            return [self._ask(lm, request, signature, names, inputs)]
        # A slow local model writes only the values: each label is written for it, in turn.
        outputs: dict[str, Any] = {}
        for name in names:
            opening = f"{prompts.reply_text(signature, outputs, self.task, choices)}\n{name.upper()}:".lstrip()
            prefilled = _prefilled(request, opening, _grammar(signature, name, self.task, choices), self.task)
            outputs |= self._ask(lm, prefilled, signature, [name], inputs)
        return [outputs]

    def format(self, signature: Signature, demos: Sequence[Mapping[str, Any]], inputs: Mapping[str, Any]) -> Prompt:
        messages = []
        for demo in usable_demos(signature, demos):
            shown = {name: demo[name] for name in signature.input_fields if name in demo}
            choices = shown["choices"] = demo.get("choices") or list(self.task.labels)
            messages.append(Message.user(prompts.user_text(shown, self.task)))
            messages.append(Message.assistant(prompts.reply_text(signature, demo, self.task, choices)))
        messages.append(Message.user(prompts.user_text(inputs, self.task)))
        return Prompt(system=prompts.system_text(signature, self.task, inputs.get("choices") or []), messages=messages)

    def _ask(
        self,
        lm: dspy.BaseLM,
        request: Request,
        signature: Signature,
        names: Sequence[str],
        inputs: Mapping[str, Any],
    ) -> dict[str, Any]:
        response = lm(request)
        try:
            if response.finish_reason == "length":
                raise UnreadableReply(f"The reply was truncated at the limit of {request.config.max_tokens} tokens.")
            last = request.messages[-1]
            opening = last.text or "" if last.role == "assistant" else ""
            outputs = _read(response, signature, names, inputs, opening, self.task)
        except UnreadableReply as error:
            if hasattr(lm, "reject"):
                lm.reject(request, error.message)
            raise
        is_lost = outputs.get("answer") and not outputs["token_probabilities"]
        if response.logprobs and (is_lost or outputs.get("yes_probability", 0) is None) and hasattr(lm, "reject"):
            lm.reject(request, "The reply's token probabilities leave out its answer.")
        return outputs


def usable_demos(signature: Signature, demos: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """DSPy's optimizers hand every step the same labelled rows; a step shows those that have its fields."""
    needed = set(signature.fields) - {"reasoning", "guess_reasoning", "choices"}
    return [demo for demo in demos if all(name in demo for name in needed)]


def _prefilled(request: Request, opening: str, grammar: str | None, task: Task) -> Request:
    if grammar:
        extensions = {**(request.config.extensions or {}), "grammar": f'root ::= " " ({grammar})'}
        config = replace(request.config, max_tokens=128 if task.labels else 16, extensions=extensions)
    else:
        config = replace(request.config, max_tokens=48, stop=("\n",))
    return replace(request, messages=(*request.messages, Message.assistant(opening)), config=config)


def _grammar(signature: Signature, name: str, task: Task, choices: Sequence[str]) -> str | None:
    """The values that a label may take, in llama.cpp's notation. Small models otherwise write `CHOICE: B`."""
    if name == "confidence":
        return '("100" | [1-9]? [0-9]) "%"'
    if name != "answer":
        return '"Y" | "N" | "Yes" | "No"'
    answers = [*choices, None] if prompts.may_refuse(signature) else choices
    # By position: two options with one text must each keep their own letter.
    keys = [] if naming.is_by_name(task) else option_keys(len(choices))
    values = dict.fromkeys([*keys, *(prompts.written(answer, task, choices) for answer in answers)])
    return " | ".join(json.dumps(value, ensure_ascii=False) for value in values) if choices else None


def _read(
    response: Response, signature: Signature, names: Sequence[str], inputs: Mapping[str, Any], opening: str, task: Task
) -> dict[str, Any]:
    """A prefilled reply repeats its `opening`, but lists only the tokens after it."""
    tokens = [TokenLogprob(opening, 0.0)] * bool(opening) + list(response.logprobs or ())
    reply = "".join(part.text for part in response.message.parts if part.type == "text")
    choices, question = inputs.get("choices") or [], str(inputs.get("question") or inputs.get("reply") or "")
    own = replies.without_echoes(reply, question)
    outputs: dict[str, Any] = {}
    if "reasoning" in signature.fields:
        outputs["reasoning"] = replies.reasoning_before(own, names[0].upper())
    for name in names:
        value: object
        if name == "answer":
            value = reading = replies.read_answer(own, choices, by_name=naming.is_keyless(task))
            if reading is None and task.unlisted:
                choices = [*choices, *task.unlisted]
                value = reading = replies.read_answer(own, choices, by_name=True)
            if reading and reading.text is None and not prompts.may_refuse(signature):
                raise UnreadableReply("The model declined at a step that has no leave to refuse.")
        elif name == "confidence":
            value = replies.read_confidence(own)
        else:
            value = replies.read_yes_or_no(own, name.upper())
        if value is None:
            raise UnreadableReply(f"The reply has no readable {name.upper()} line. It ends: {reply[-80:]!r}")
        outputs[name] = value.text if isinstance(value, replies.Reading) else value
        if isinstance(value, replies.Reading):
            outputs["token_probabilities"] = option_probabilities(tokens, value, choices, reply, question)
        elif name == "correct":
            outputs["yes_probability"] = yes_probability(tokens, reply, question)
    return outputs
