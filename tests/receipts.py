"""Made-up receipts, a module that reads them, and a scripted model for it."""

import json
import re

import dspy
from refunds import completed

OUTPUTS = ["vendor", "total", "tax"]


class Receipt(dspy.Signature):
    text: str = dspy.InputField()
    vendor: str = dspy.OutputField()
    total: float = dspy.OutputField()
    tax: str | None = dspy.OutputField()


def reader():
    return dspy.Predict(Receipt)


def gold(n):
    return {"vendor": f"Shop {n % 17}", "total": f"{1000 + n}.50", "tax": "VAT" if n % 2 else None}


def text(n):
    return f"Receipt {n} from SHOP  {n % 17}. Due: {1000 + n:,}.50{' with VAT' * (n % 2)}"


def examples(count, start=0):
    return [dspy.Example(text=text(n), **gold(n)).with_inputs("text") for n in range(start, start + count)]


def invents_total(n):
    return n % 4 == 0


def doubts_vendor(n):
    return n % 5 == 0


class Reader:
    """A wrong vendor shows only in its tokens, and a wrong total only in not being on the receipt."""

    def __init__(self, garbled=lambda n: False):
        self.read, self.garbled = [], garbled

    def complete(self, request):
        if "CONFIDENCE" in request.system or "CORRECT" in request.system:
            return completed(request, [("CONFIDENCE: 90%" if "CONFIDENCE" in request.system else "CORRECT: Yes", 1)])
        n = int(re.findall(r"Receipt (\d+)", request.messages[-1].text)[-1])
        self.read.append(n)
        total = "a lot" if self.garbled(n) else "7.25" if invents_total(n) else gold(n)["total"]
        vendor = ("Receipt", 0.4) if doubts_vendor(n) else (gold(n)["vendor"], 0.99)
        values = {"vendor": vendor, "total": (total, 0.99), "tax": (gold(n)["tax"], 0.99)}
        tokens = []
        for name, (value, probability) in values.items():
            if "JSON" in request.system:
                tokens += [(f'{"," if tokens else "{"}"{name}": ', 1), (json.dumps(value), probability)]
            else:
                tokens += [(f"<{name}>", 1), *[(value, probability)] * bool(value), (f"</{name}>", 1)]
        return completed(request, tokens + [("}", 1)] * ("JSON" in request.system))


def model(**habits):
    return dspy.LM("scripted/reader", engine=Reader(**habits), cache=False, num_retries=0)
