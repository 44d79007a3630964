"""A scripted model that replies in DSPy's own formats, and modules of the kinds that users have."""

import json
import math
import re
from typing import Literal

import dspy

from endpoint import Raw

ADAPTERS = {"xml": dspy.XMLAdapter, "chat": dspy.ChatAdapter, "json": dspy.JSONAdapter}
COLOURS = ("red", "green", "dark green", "grün")


def examples(count, start=0):
    rows = (
        dspy.Example(context=f"Shelf {n % 7}.", question=f"What colour is item {n}?", answer=COLOURS[n % 4])
        for n in range(start, start + count)
    )
    return [row.with_inputs("context", "question") for row in rows]


def is_right(example, prediction, trace=None):
    return example.answer == prediction.answer


def knows(n):
    return n % 10 < 7


def item_is_easy(inputs, prediction):
    return float(knows(int(re.search(r"\d+", inputs.question)[0])))


class Shopkeeper:
    """Knows seven items in ten, and shows which by the probability of its answer's first token."""

    def __init__(self, gives_logprobs=True, needs_demos=False):
        self.gives_logprobs, self.needs_demos = gives_logprobs, needs_demos

    def __call__(self, call):
        asked = [m["content"] for m in call.messages if m["role"] == "user" and "item " in str(m["content"])]
        n = int(re.findall(r"item (\d+)", str(asked[-1]))[-1])
        is_sure = knows(n) and (bool(call.demos) or not self.needs_demos or n % 10 == 0)
        if call.labels:
            return f"CONFIDENCE: {95 if is_sure else 40}%"
        if "CORRECT:" in call.system:
            return "CORRECT: Yes"
        colour = COLOURS[(n + (not is_sure)) % 4]
        submit = {"tool_calls": [{"name": "submit", "args": {"answer": "§"}}]}
        fields = re.findall(r"^\d+\. `(\w+)`", call.system.partition("Your output fields are:")[2], re.MULTILINE)
        values = {name: "§" if name in ("answer", "colour") else f"Not {COLOURS[0]}, I think." for name in fields}
        values |= {"tool_calls": submit} if "tool_calls" in fields else {}
        text = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in values.items()
        }
        if "Outputs will be a JSON object" in call.system:
            reply = json.dumps(values, ensure_ascii=False)
        elif "[[ ## completed ## ]]" in call.system:
            reply = (
                "".join(f"[[ ## {name} ## ]]\n{value}\n\n" for name, value in text.items()) + "[[ ## completed ## ]]"
            )
        else:
            reply = "\n".join(f"<{name}>\n{value}\n</{name}>" for name, value in text.items())
        head, mark, tail = reply.partition("§")
        tokens = [(head, 0.5), *[(colour[:1], 0.999 if is_sure else 0.5), (colour[1:], 1), (tail, 0.5)] * bool(mark)]
        content = [{"token": token, "logprob": math.log(p), "top_logprobs": []} for token, p in tokens]
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": reply.replace("§", colour)},
            "finish_reason": "stop",
            "logprobs": {"content": content} if call.wants_logprobs and self.gives_logprobs else None,
        }
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        return Raw(200, {"id": "1", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage})


def lm_at(endpoint, name="openai/scripted"):
    return dspy.LM(name, "chat", api_base=endpoint.url, api_key="sk-dummy-module-key", cache=False, num_retries=0)


def predict():
    return dspy.Predict("context, question -> answer")


def chain_of_thought():
    return dspy.ChainOfThought("context, question -> answer")


def react():
    def look(shelf: str) -> str:
        """Look at a shelf."""
        return "It is full."

    return dspy.ReAct("context, question -> answer", tools=[look])


class TwoSteps(dspy.Module):
    """It passes on a field of another name."""

    def __init__(self):
        self.plan = dspy.Predict("question -> plan")
        self.pick = dspy.Predict("context, question, plan -> colour")

    def forward(self, context, question):
        plan = self.plan(question=question).plan
        return dspy.Prediction(answer=self.pick(context=context, question=question, plan=plan).colour, plan=plan)


class Awaited(dspy.Module):
    def __init__(self):
        self.pick = predict()

    async def aforward(self, context, question):
        return await self.pick.acall(context=context, question=question)


class Classify(dspy.Signature):
    context: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: Literal[COLOURS] = dspy.OutputField()
