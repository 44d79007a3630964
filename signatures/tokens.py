"""How probable the model found its answer, and the other options, from token log-probabilities."""

import math
from collections.abc import Sequence
from itertools import accumulate

from dspy.lm15 import TokenLogprob

from demur.question import option_keys
from demur.signatures.replies import Reading, find_labels

_AROUND_A_KEY = " \t\n*`$().:"


def option_probabilities(tokens: Sequence[TokenLogprob], reading: Reading, choices: Sequence[str]) -> dict[str, float]:
    """The probability of the answer and of any other option that the alternatives name, by option text."""
    span = _span(tokens, reading.written)
    if reading.text is None or not span:
        return {}
    by_key = dict(zip(option_keys(len(choices)), choices, strict=True))
    probabilities: dict[str, float] = {}
    reach, prefix = 1.0, ""  # the probability of the tokens so far, and their text
    for token in tokens[span.start : span.stop]:
        for other in token.top:
            key = (prefix + other.token).strip(_AROUND_A_KEY)
            # Where each digit is a token, "2" may be the start of "27", so its mass belongs to no one option.
            unfinished = len(token.token.strip()) == 1 and f"{key}0" in by_key
            if other.token != token.token and key in by_key and not unfinished:
                option = by_key[key]
                probabilities[option] = probabilities.get(option, 0.0) + reach * math.exp(other.logprob)
        reach *= math.exp(token.logprob)
        prefix += token.token

    # A whole answer includes stopping there: "1" must not take the mass of "12", nor "card" that of "card lost".
    for other in tokens[span.stop].top if span.stop < len(tokens) else ():
        longer = (prefix + other.token).strip(_AROUND_A_KEY).casefold()
        if longer != prefix.strip(_AROUND_A_KEY).casefold() and other.token != tokens[span.stop].token:
            names = by_key if reading.written.upper() in by_key else {choice: choice for choice in choices}
            if any(name.casefold().startswith(longer) for name in names):
                reach *= 1 - min(math.exp(other.logprob), 1.0)
    probabilities[reading.text] = min(probabilities.get(reading.text, 0.0) + reach, 1.0)
    return probabilities


def _span(tokens: Sequence[TokenLogprob], written: str) -> range:
    """The tokens that spell the answer. After a prefilled label, they come first."""
    text = "".join(token.token for token in tokens)
    starts = [0, *(label.end() for label in find_labels(text, "ANSWER"))]
    if (prose := text.lower().rfind("answer is")) >= 0:
        starts.insert(1, prose + len("answer is"))
    start = next((at for begin in reversed(starts) if (at := text.find(written, begin)) >= 0), None)
    if start is None or not written:
        return range(0)
    ends = list(accumulate(len(token.token) for token in tokens))
    first = next(index for index, end in enumerate(ends) if end > start)
    last = next(index for index, end in enumerate(ends) if end >= start + len(written))
    return range(first, last + 1)
