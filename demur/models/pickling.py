"""What a pickle may keep of a connection: enough to make it again, and nothing that would let a reader in."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import urlsplit

import dspy

from demur.errors import SetupError

_MAY_HOLD_A_SECRET = re.compile(
    r"(?<!cache_)key|secret|password|credential|auth|header|query|(?:^|_)token(?!_ids|_budget|_limit)(?:_|$)",
    re.IGNORECASE,
)
_SCHEMAS = ("response_format", "guided_json", "tools")  # whose names are those of the user's fields


def bare_address(address: str | None) -> str | None:
    """Without a user, a password or a query."""
    if not address:
        return None
    parts = urlsplit(address)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: bare_address(value)
        if name in ("api_base", "base_url")
        else value
        if name in _SCHEMAS
        else _cleaned(value)
        for name, value in settings.items()
        if not _MAY_HOLD_A_SECRET.search(str(name))
    }


def _cleaned(value: Any) -> Any:
    return without_secrets(value) if isinstance(value, Mapping) else value


def packed(lm: dspy.BaseLM) -> dict[str, Any]:
    """DSPy's own record of an LM. An engine is in it only if its `dump_state` says what is safe to keep."""
    try:
        return without_secrets(lm.dump_state())
    except TypeError:
        return {"model": lm.model, "left_out": True}


def unpacked(state: dict[str, Any]) -> dspy.BaseLM:
    if state.get("left_out"):
        return dspy.LM(state["model"], engine=_LeftOut(), cache=False, num_retries=0)
    return dspy.BaseLM.load_state(state, allow_custom_lm_class=True)  # a pickle is trusted with more than that


class _LeftOut:
    def complete(self, request: object) -> NoReturn:
        raise SetupError("A custom engine may hold a key, so it was not pickled. Give the model again with set_lm.")
