"""The leanest way to ask a local model: it continues a sheet of questions and answers, by one letter."""

import math
import string
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.clients.requests import build_request
from dspy.lm15 import Message

from demur.question import option_keys
from demur.signatures import prompts
from demur.signatures.adapter import LabelledLines, Signature, UnreadableReply, usable_demos

REQUEST = "Write out each question with its correct answer."


class QuizSheet(LabelledLines):
    """For the answer step. Where a reply cannot be begun for the model, or letters run out, it asks in lines."""

    def __call__(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: Signature,
        demos: Sequence[Mapping[str, Any]],
        inputs: dict[str, Any],
    ) -> list[dict[str, Any]]:
        choices = inputs["choices"]
        if not getattr(lm, "prefills", False) or not 0 < len(choices) <= len(string.ascii_uppercase):
            return super().__call__(lm, lm_kwargs, signature, demos, inputs)
        prompt = Prompt(system=prompts.sheet_system_text(signature, self.task), messages=[Message.user(REQUEST)])
        request = build_request(lm, prompt, lm_kwargs)
        sheet = Message.assistant(prompts.sheet_text(usable_demos(signature, demos), inputs))
        config = replace(request.config, max_tokens=1)
        written = list(lm(replace(request, messages=(*request.messages, sheet), config=config)).logprobs or ())

        by_key = dict(zip(option_keys(len(choices)), choices, strict=True))
        probabilities: dict[str, float] = defaultdict(float)
        for token, logprob in {other.token: other.logprob for own in written[:1] for other in (*own.top, own)}.items():
            if option := by_key.get(token.strip()):
                probabilities[option] = min(probabilities[option] + math.exp(logprob), 1.0)
        if not probabilities:
            raise UnreadableReply("None of the options' letters is among the tokens that the model finds likely.")
        answer = by_key.get(written[0].token.strip()) or max(probabilities, key=probabilities.__getitem__)
        return [{"answer": answer, "token_probabilities": dict(probabilities)}]
