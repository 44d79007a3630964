"""What a saved program records about its model."""

from dataclasses import dataclass, field
from typing import Any, Literal

SharedKeys = Literal["any", "demur", "none"]  # each stricter than the last


@dataclass(frozen=True)
class ModelCard:
    """It holds no key and no address."""

    name: str
    needs_address: bool = False  # reached through --api-base or a custom LM, so the name alone must not be called
    weights: str | None = None  # SHA-256 of a GGUF file, or "onnx1-" and that of a checkpoint
    temperature: float | None = None  # None: send none
    max_tokens: int | None = None
    shared_keys: SharedKeys = "any"  # which its server may be sent, of those that name no model
    # These can be learnt in mid-run, and the card still stands for the same model.
    rejects: tuple[str, ...] = field(default=(), compare=False)  # settings that are never sent, whoever asks
    most_top_tokens: int | None = field(default=None, compare=False)  # its server's limit on alternatives to a token
    settings: dict[str, Any] = field(default_factory=dict, hash=False)  # all others that shape a reply

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"settings": {}, **state})  # which a released pickle lacks

    @property
    def is_hosted(self) -> bool:
        return not self.needs_address and self.weights is None


NO_MODEL = ModelCard("no model")  # of a program that answers from its memory alone
