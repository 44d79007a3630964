"""An agent that pays refunds, and a scripted model for it."""

import json
import math
import re

import dspy
from dspy import lm15

import demur

paid = []


def refund(order: str, amount: float) -> str:
    """Pay an order back."""
    paid.append((order, amount))
    return f"Paid {amount:g}."


def look_up(order: str) -> str:
    """Find an order."""
    return "It was delivered."


def amount_of(n):
    return (2.0, 20.0, 2000.0)[n % 3]


def knows(n):
    return n % 10 < 7


def tickets(count, start=0):
    rows = (
        dspy.Example(ticket=f"Refund order {n}.", amount=amount_of(n), order=f"A{n}")
        for n in range(start, start + count)
    )
    return [row.with_inputs("ticket", "amount") for row in rows]


def is_right(example, prediction, trace=None):
    return [call.arguments["order"] for call in prediction.calls] == [example.order]


def stakes(inputs, prediction):
    return demur.Risk(correct=0, wrong=-float(inputs["amount"]), refuse=-6)


def agent():
    return dspy.ReAct("ticket, amount: float -> reply", tools=[look_up, demur.gate(refund)])


def completed(request, tokens):
    content = [{"token": token, "logprob": math.log(p), "top_logprobs": []} for token, p in tokens]
    message = {"role": "assistant", "content": "".join(token for token, _ in tokens)}
    logprobs = None if request.config.logprobs is None else {"content": content}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": logprobs}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return lm15.response_from_openai_chat({"id": "1", "model": "m", "choices": [choice], "usage": usage}, model="m")


class Clerk:
    """It refunds the wrong order in three tickets of ten. Only that argument's token shows it."""

    def __init__(self):
        self.judged = []

    def complete(self, request):
        texts = [message.text or "" for message in request.messages]
        if "CONFIDENCE" in request.system or "CORRECT" in request.system:
            self.judged.append(texts[-1])
            return completed(request, [("CONFIDENCE: 90%" if "CONFIDENCE" in request.system else "CORRECT: Yes", 1)])
        n = int(re.findall(r"Refund order (\d+)", " ".join(texts))[-1])
        call = {"name": "refund", "args": {"order": "§", "amount": amount_of(n)}}
        if "Turn 1 of" not in texts[-1]:
            call = {"name": "submit", "args": {"reply": "Done."}}
        calls = json.dumps({"tool_calls": [call]}, ensure_ascii=False)
        reply = f"<next_thought>\nGo on.\n</next_thought>\n<tool_calls>\n{calls}\n</tool_calls>"
        head, mark, tail = reply.partition("§")
        order = (f"A{n}", 0.999) if knows(n) else (f"B{n}", 0.5)
        return completed(request, [(head, 1), order, (tail, 1)] if mark else [(reply, 1)])


def clerk():
    return dspy.LM("scripted/clerk", engine=Clerk(), cache=False, num_retries=0)
