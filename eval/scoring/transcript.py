"""Record the requests that a method really sends, so that a report can show them as the model saw them."""

from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.lm15 import Request
from dspy.utils.callback import BaseCallback

from demur.models.model import Model
from demur.programs.decision import Decision
from demur.reports import Prompt


@dataclass
class Transcribed:
    """Stands in for a method. `prompts` holds the calls of the decision that made the most."""

    method: dspy.Module
    prompts: list[Prompt] = field(default_factory=list)

    def __call__(self, **request: Any) -> Decision:
        listener = _Listener()
        with dspy.context(callbacks=[*dspy.settings.callbacks, listener]):
            decision: Decision = self.method(**request)
        if not decision.error and len(listener.prompts) > len(self.prompts):
            self.prompts = listener.prompts
        return decision


class _Listener(BaseCallback):
    def __init__(self) -> None:
        self.prompts: list[Prompt] = []

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        request = inputs.get("prompt")
        if not isinstance(instance, Model) or not isinstance(request, Request):
            return
        turns = [("system", request.system), *((message.role, message.text) for message in request.messages)]
        messages = [{"role": role, "content": str(text)} for role, text in turns if text]
        prompt: Prompt = {"model": instance.card.name, "messages": messages}
        if prompt not in self.prompts:  # samples repeat one prompt
            self.prompts.append(prompt)


def as_text(prompts: list[Prompt]) -> str:
    return "\n\n".join(
        f"===== Call {number}, to {prompt['model']} =====\n\n"
        + "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in prompt["messages"])
        for number, prompt in enumerate(prompts, 1)
    )
