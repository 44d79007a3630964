"""An agent that pays a refund, and what a wrong one costs. The tickets in refunds.csv are model-written."""

import re

import dspy

import demur


def refund(order: str) -> str:
    """Pay an order back."""
    print(f"Paying back {order}.")
    return "Paid."


class PickOrder(dspy.Signature):
    """Which order does the customer want refunded?"""

    ticket: str = dspy.InputField()
    orders: str = dspy.InputField()
    order: str = dspy.OutputField(desc="its code alone, such as A12")


class Refunds(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pick = dspy.Predict(PickOrder, max_tokens=24)
        self.refund = dspy.Tool(demur.gate(refund))

    def forward(self, ticket: str, orders: str) -> dspy.Prediction:
        with dspy.context(adapter=dspy.JSONAdapter()):
            order = self.pick(ticket=ticket, orders=orders).order
        self.refund(order=order)
        return dspy.Prediction(order=order)


def is_right(example: dspy.Example, prediction: dspy.Prediction, trace: object = None) -> bool:
    return [call.arguments["order"] for call in prediction.calls] == [example.order]


def stakes(inputs: dspy.Example, prediction: dspy.Prediction) -> demur.Risk:
    """A wrong refund costs its amount, and a person's time costs 6. A code that is no order's counts as the dearest."""
    prices = {code: float(price) for code, price in re.findall(r"(\w+) \w+ \$(\d+)", inputs["orders"])}
    return demur.Risk(correct=0, wrong=-prices.get(prediction.order, max(prices.values())), refuse=-6)
