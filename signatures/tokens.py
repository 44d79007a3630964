"""How probable the model found its answer, and the other options, from token log-probabilities."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from dspy.lm15 import TokenLogprob

from demur.question import option_keys
from demur.signatures.replies import NEXT_VALUE, Reading, find_labels
from demur.thinking import without_thinking

_AROUND_A_KEY = " \t\n*`$().:"
_SPACE = re.compile(r"[\s\u0120\u010a\u2581]")  # with the marks that tokenizers write for it
_END_OF_TURN = re.compile(r"(?:<[^<>]+>)+$")


def option_probabilities(
    tokens: Sequence[TokenLogprob], reading: Reading, choices: Sequence[str], reply: str | None = None
) -> dict[str, float]:
    """The probability of the answer and of any other option that the alternatives name, by option text.

    `reply` is the text that the tokens should spell. Where they do not, there are no probabilities.
    """
    if reading.text is None or not (span := _span(tokens, reply, "ANSWER", re.escape(reading.written))):
        return {}
    by_key = dict(zip(option_keys(len(choices)), choices, strict=True))
    keyed = reading.written.upper() in by_key
    spellings = by_key if keyed else {choice.casefold(): choice for choice in choices}

    def begun_by(text: str) -> set[str]:
        """The options whose spelling could start like this."""
        start = text.strip(_AROUND_A_KEY) if keyed else text.strip(_AROUND_A_KEY).casefold()
        return {option for spelling, option in spellings.items() if start and spelling.startswith(start)}

    probabilities: dict[str, float] = defaultdict(float)
    reach, prefix = 1.0, ""  # the probability of the tokens so far, and their text
    for token in tokens[span.start : span.stop]:
        for other in token.top:
            # "2" may be the start of "27", and "card" of two labels: such mass belongs to no one option.
            if other.token != token.token and len(options := begun_by(prefix + other.token)) == 1:
                probabilities[options.pop()] += reach * math.exp(other.logprob)
        reach *= math.exp(token.logprob)
        prefix += token.token

    # A whole answer includes stopping there: "1" must not take the mass of "12", nor "card" that of "card lost".
    following = tokens[span.stop].top if span.stop < len(tokens) else ()
    going_on = [other for other in following if other.token.strip(_AROUND_A_KEY) and begun_by(prefix + other.token)]
    reach *= max(1 - sum(math.exp(other.logprob) for other in going_on), 0)
    probabilities[reading.text] = min(probabilities[reading.text] + reach, 1.0)
    return dict(probabilities)


def yes_probability(tokens: Sequence[TokenLogprob], reply: str | None = None) -> float | None:
    """Yes against no, at the token that says either after the label."""

    def word(text: str) -> str:
        return text.strip(_AROUND_A_KEY).casefold()

    if not (span := _span(tokens, reply, "CORRECT", "(?i:yes|y|no|n)")):
        return None
    said = tokens[span.start]
    mass = {other.token: math.exp(other.logprob) for other in (*said.top, said)}
    yes, no = (sum(p for text, p in mass.items() if word(text) in forms) for forms in (("y", "yes"), ("n", "no")))
    # The side that is not among the top tokens is given what they leave.
    rest = max(1 - sum(mass.values()), 0)
    return (yes or rest) / ((yes or rest) + (no or rest)) if yes or no else None


def _span(tokens: Sequence[TokenLogprob], reply: str | None, label: str, value: str) -> range:
    """The tokens at the place where the reply gives the label's value. None, if the list has lost any of them."""
    reply = "".join(token.token for token in tokens) if reply is None else reply
    if not (place := _place(reply, label, value)):
        return range(0)
    # Servers trim and spell white space in ways of their own, so places are counted without it.
    lead, start, stop = (len(_squeezed(reply[:at])) for at in place)
    spelt = [_squeezed(token.token) for token in tokens]
    whole, listed = _squeezed(reply), "".join(spelt)
    if listed.startswith(whole[:stop]):
        shift = 0
    elif not whole.startswith(listed) and _END_OF_TURN.sub("", listed).endswith(whole[lead:]):
        shift = len(_END_OF_TURN.sub("", listed)) - len(whole)  # the list differs only before the label
    else:
        return range(0)
    ends = list(accumulate(map(len, spelt)))
    return range(bisect_right(ends, start + shift), bisect_left(ends, stop + shift) + 1)


def _place(reply: str, label: str, value: str) -> tuple[int, int, int] | None:
    """Where the label that counts begins, and where its value begins and ends."""
    visible = without_thinking(reply)
    offset = reply.rfind(visible)
    labels = [found.span() for found in find_labels(visible, label)] or [(0, 0)]
    prose = [found.span() for found in re.finditer(r"\banswer is\b[ *_]*:?", visible, re.IGNORECASE)]
    whole_word = re.compile(rf"(?<![A-Za-z\d]){value}(?![A-Za-z\d])")
    # As replies are read: the last label's own value, else prose after that label, else an earlier label's value.
    last, after = labels[-1], [span for span in reversed(prose) if span[0] >= labels[-1][1]]
    for lead, begin in (last, *after, *reversed(labels)) if last[1] else (*after, last):
        line = NEXT_VALUE.match(visible, begin)
        if offset >= 0 and line and (found := whole_word.search(visible, begin, line.end())):
            return offset + lead, offset + found.start(), offset + found.end()
    return None


def _squeezed(text: str) -> str:
    return _SPACE.sub("", text)
