"""question ─▶ a cheap stage ─▶ a dearer one ─▶ … ─▶ a person, stopping wherever that pays most."""

from collections.abc import Mapping

from demur.models.model import ModelCard
from demur.programs.chain import Chain
from demur.programs.handover import Handover


class Cascade(Chain):
    """A chain of several stages. It keeps the skills of `first`, and takes the first two of each `later` chain.

    `cards` describes the stages that are models. Set `models` to what calls them, by the same names.
    """

    def __init__(
        self, first: Chain, later: Mapping[str, Chain], handover: Handover, cards: Mapping[str, ModelCard]
    ) -> None:
        super().__init__(
            first.answer, first.confidence, first.expected_value, caps=first.caps, task=first.task, risk=first.risk
        )
        self.later, self.handover, self.cards = dict(later), handover, dict(cards)
