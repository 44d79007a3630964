"""The token probability of one output field, in a reply of one of DSPy's own formats: XML, chat or JSON."""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from dspy.lm15 import TokenLogprob

from demur.question import NOT_PRESENT
from demur.signatures.tokens import spelt

_AROUND = b" \t\r\n\"'>:"
_NEXT_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_JSON = json.JSONDecoder(strict=False)


def field_probabilities(
    tokens: Sequence[TokenLogprob], field: str, answer: str, labels: Sequence[str] = ()
) -> dict[str, float]:
    """Of the field's value as it was written, and of any other label that the alternatives name. Empty if unknown."""
    pieces = [spelt(token) for token in tokens]
    reply = b"".join(pieces).decode(errors="surrogateescape")
    if not (place := next(filter(None, (find(reply, field) for find in _FINDERS)), None)):
        return {}
    written = reply[place[0] : place[1]]
    if answer != NOT_PRESENT and not _spells(
        written, answer
    ):  # the list has lost tokens, and is no evidence of this value
        return {}
    start, stop = (len(reply[:at].encode(errors="surrogateescape")) for at in place)
    ends = list(accumulate(map(len, pieces)))
    first = bisect_right(ends, start)
    last = max(bisect_left(ends, stop), first)  # an empty value is chosen by the token that ends it

    spellings = {label.casefold().encode(): label for label in labels}
    probabilities: dict[str, float] = defaultdict(float)
    reach, prefix = 1.0, b""
    for at in range(first, last + 2 if labels else last + 1):
        if at == len(tokens):
            break
        lost = 0.0
        for other in (other for other in tokens[at].top if labels and spelt(other) != pieces[at]):
            begun = (prefix + spelt(other)).lstrip(_AROUND).lower()
            named = [label for spelling, label in spellings.items() if begun and spelling.startswith(begun)]
            lost += math.exp(other.logprob) * bool(named)
            if len(named) == 1:
                probabilities[named[0]] += reach * math.exp(other.logprob)
        # After the value, only going on to a longer label counts against it, and not how the reply is laid out.
        reach *= math.exp(tokens[at].logprob) if at <= last else max(1 - lost, 0)
        prefix += pieces[at]
    probabilities[answer] = min(probabilities[answer] + reach, 1.0)
    return dict(probabilities)


def _spells(written: str, answer: str) -> bool:
    """A value may be quoted, escaped or respelt as it is parsed, but does not gain words."""
    letters = [re.sub(r"[\W_]", "", text).casefold().rstrip("0") for text in (written, answer)]
    return bool(written) and (len(letters[0]) >= len(letters[1]) or answer[:1] in "[{")


def _in_chat(reply: str, field: str) -> tuple[int, int] | None:
    found = re.search(rf"(?ms)^[ \t]*\[\[ ## {re.escape(field)} ## \]\]\s*(.*?)\s*(?=^[ \t]*\[\[ ## |\Z)", reply)
    return found.span(1) if found else None


def _in_xml(reply: str, field: str) -> tuple[int, int] | None:
    """The last such element, since reasoning may quote its tag."""
    opening = reply.rfind(f"<{field}>")
    found = opening >= 0 and re.compile(rf"(?s)<[^>]+>\s*(.*?)\s*</{re.escape(field)}>").match(reply, opening)
    found = found or re.search(rf"<{re.escape(field)}( ?/>)", reply)
    return found.span(1) if found and not reply.lstrip().startswith("{") else None


def _in_json(reply: str, field: str) -> tuple[int, int] | None:
    """Key by key, so that a nested object or a quotation is never taken for the field."""
    at = max(reply.find("{", max(reply.rfind("</think>"), 0)), 0)
    while key := _NEXT_KEY.match(reply, at):
        try:
            value, at = _JSON.raw_decode(reply, key.end())
        except ValueError:
            return None
        if key[1] == json.dumps(field, ensure_ascii=False):
            quotes = isinstance(value, str)
            return key.end() + quotes, at - quotes
    return None


def _in_arguments(reply: str, field: str) -> tuple[int, int] | None:
    """An agent gives its outputs as the arguments of its last tool call."""
    at = reply.rfind(f'"{field}"')
    return _in_json(" " * (at - 1) + "{" + reply[at:], field) if at > 0 else None


_FINDERS = (_in_chat, _in_xml, _in_json, _in_arguments)
