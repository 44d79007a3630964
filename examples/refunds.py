"""An agent that pays a refund, and what a wrong one costs. The tickets in refunds.csv are model-written."""

import re

import dspy

import demur


def refund(item: str) -> str:
    """Pay an item back."""
    print(f"Paying back the {item}.")
    return "Paid."


def prices_in(basket: str) -> dict[str, float]:
    return {item: float(price) for item, price in re.findall(r"(\w+) \$(\d+)", basket)}


class PickItem(dspy.Signature):
    """Which one of the items does the customer want to return?"""

    items: str = dspy.InputField()
    ticket: str = dspy.InputField()
    item: str = dspy.OutputField(desc="one word")


class Refunds(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pick = dspy.Predict(PickItem, max_tokens=40)
        self.refund = dspy.Tool(demur.gate(refund))

    def forward(self, ticket: str, basket: str) -> dspy.Prediction:
        with dspy.context(adapter=dspy.JSONAdapter()):
            item = self.pick(items=", ".join(prices_in(basket)), ticket=ticket).item
        self.refund(item=item)
        return dspy.Prediction(item=item)


def is_right(example: dspy.Example, prediction: dspy.Prediction, trace: object = None) -> bool:
    return [call.arguments["item"] for call in prediction.calls] == [example.item]


def stakes(inputs: dspy.Example, prediction: dspy.Prediction) -> demur.Risk:
    """A wrong refund costs its amount, and a person's time costs 6. What is not in the basket counts as the dearest."""
    prices = prices_in(inputs["basket"])
    return demur.Risk(correct=0, wrong=-prices.get(prediction.item, max(prices.values())), refuse=-6)
