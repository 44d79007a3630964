"""How probable the model found its answer, and the other options, from token log-probabilities."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby

from dspy.lm15 import TokenLogprob, TopLogprob

from demur.question import option_keys
from demur.signatures.replies import NEXT_VALUE, Reading, find_labels, without_echoes
from demur.thinking import without_thinking

_AROUND_A_KEY = b" \t\r\n*`$().:"
_SPACE = re.compile(b"|".join([rb"\s", *(mark.encode() for mark in "\u0120\u010a\u2581\xa0\u3000")]))
_END_OF_TURN = re.compile(rb"(?:<[^<>]+>)+$")
_ESCAPED = re.compile(r"\\x([0-9a-f]{2})|<0x([0-9A-F]{2})>")
_UNKNOWN = "\ufffd".encode()
# Byte-level tokenizers write each byte that has no printable form as a letter from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def spelt(token: TokenLogprob | TopLogprob) -> bytes:
    """A token's bytes, which may be part of a character. A tokenizer's own marks for white space are undone."""
    text = token.token
    if token.bytes and (given := bytes(token.bytes)) != _encoded(text):
        return given
    if "\u0120" in text[:1] or "\u010a" in text:
        return bytes(map(_BYTE_OF.__getitem__, text)) if set(text) <= _BYTE_OF.keys() else _encoded(text)
    if _ESCAPED.search(text):
        escaped = _encoded(text.removeprefix("bytes:")).decode("latin-1")
        return _ESCAPED.sub(lambda byte: chr(int(byte[1] or byte[2], 16)), escaped).encode("latin-1")
    return _encoded(text.replace("\u2581", " "))


def option_probabilities(
    tokens: Sequence[TokenLogprob],
    reading: Reading,
    choices: Sequence[str],
    reply: str | None = None,
    question: str = "",
) -> dict[str, float]:
    """The probability of the answer and of any other option that the alternatives name, by option text.

    `reply` is the text that the tokens should spell. Where they do not, there are no probabilities.
    """
    pieces = _pieces(tokens, reply)
    if reading.text is None or not (span := _span(pieces, reply, "ANSWER", re.escape(reading.written), question)):
        return {}
    by_key = dict(zip(option_keys(len(choices)), choices, strict=True))
    keyed = reading.written.upper() in by_key and not reading.by_name
    names = by_key.items() if keyed else [(name, c) for c in choices for name in (c, c.casefold())]
    spellings = [(_bare(_encoded(name)), option) for name, option in names]

    def meant_by(prefix: bytes, last: bytes, *, whole_numbers: bool) -> set[str]:
        """The options that the reply could be naming, had it gone on from `prefix` with `last`."""
        start = _bare(prefix + _END_OF_TURN.sub(b"", last))
        starts = {start} if keyed else {start, _folded(start)}
        stops = last != b" " and (start == _bare(prefix) or last[-1:] in _AROUND_A_KEY)
        exact = {option for name, option in spellings if name in starts}
        if exact and (stops or (whole_numbers and start.isdigit())):
            return exact
        return {option for name, option in spellings if start and name.startswith(tuple(starts))}

    probabilities: dict[str, float] = defaultdict(float)
    reach, prefix = 1.0, b""  # the probability of the tokens so far, and their bytes
    for at in span:
        token, own = tokens[at], spelt(tokens[at])
        others = [(spelt(other), other.logprob) for other in token.top]
        # llama.cpp joins the pieces of a character, and lists the alternatives to the last piece only.
        last = next((piece for piece, logprob in others if logprob == token.logprob and own.endswith(piece)), own)
        lead = prefix + own.removesuffix(last)
        # Where "27" is one token, "2" is no start of it. Otherwise such mass belongs to no one option.
        whole_numbers = any(re.fullmatch(rb"\d\d+", _bare(piece)) for piece in (own, *(p for p, _ in others)))
        for piece, logprob in others:
            if piece != last and len(options := meant_by(lead, piece, whole_numbers=whole_numbers)) == 1:
                probabilities[options.pop()] += reach * math.exp(logprob)
        reach *= math.exp(token.logprob)
        prefix += pieces[at]

    # A whole answer includes stopping there: "1" must not take the mass of "12", nor "card" that of "card lost".
    going_on = 0.0
    for other in tokens[span.stop].top if span.stop < len(tokens) else ():
        longer = meant_by(prefix, spelt(other), whole_numbers=False)
        if longer and reading.text not in longer:
            going_on += math.exp(other.logprob)
            if len(longer) == 1:
                probabilities[longer.pop()] += reach * math.exp(other.logprob)
    probabilities[reading.text] = min(probabilities[reading.text] + reach * max(1 - going_on, 0), 1.0)
    return dict(probabilities)


def yes_probability(tokens: Sequence[TokenLogprob], reply: str | None = None, question: str = "") -> float | None:
    """Yes against no, at the token that says either after the label."""
    if not (span := _span(_pieces(tokens, reply), reply, "CORRECT", "(?i:yes|y|no|n)", question)):
        return None
    said = tokens[span.start]
    mass = {spelt(other): math.exp(other.logprob) for other in (*said.top, said)}
    yes, no = (
        sum(p for piece, p in mass.items() if _bare(piece).lower() in forms)
        for forms in ((b"y", b"yes"), (b"n", b"no"))
    )
    # The side that is not among the top tokens is given what they leave.
    rest = max(1 - sum(mass.values()), 0)
    return (yes or rest) / ((yes or rest) + (no or rest)) if yes or no else None


def _pieces(tokens: Sequence[TokenLogprob], reply: str | None) -> list[bytes]:
    """Each token's bytes. Ollama and vLLM write U+FFFD for part of a character, so the reply fills those in."""
    pieces = [spelt(token) for token in tokens]
    if reply is None or not any(_UNKNOWN in piece for piece in pieces):
        return pieces
    whole, at, index = _squeezed(_encoded(reply)), 0, 0
    for is_unknown, group in groupby([_squeezed(piece) for piece in pieces], lambda piece: _UNKNOWN in piece):
        run = list(group)
        text, end = b"".join(run), index + len(run)
        if is_unknown:
            known = _END_OF_TURN.sub(b"", _squeezed(b"".join(pieces[end:])).partition(_UNKNOWN)[0])
            shape = rb"[\x80-\xff]+?".join(map(re.escape, re.split(b"(?:%b)+" % _UNKNOWN, text)))
            if not (found := re.compile(b"%b(?=%b)" % (shape, re.escape(known) or rb"\Z")).match(whole, at)):
                break
            text = found[0]  # nothing says where it was split, so each token but the last is given one byte
            pieces[index:end] = [*(text[n : n + 1] for n in range(len(run) - 1)), text[len(run) - 1 :]]
        at, index = at + len(text), end
    return pieces


def _span(pieces: Sequence[bytes], reply: str | None, label: str, value: str, question: str) -> range:
    """The tokens at the place where the reply gives the label's value. None, if the list has lost any of them."""
    reply = b"".join(pieces).decode(errors="replace") if reply is None else reply
    if not (place := _place(without_echoes(reply, question), label, value)):
        return range(0)
    # Servers trim and spell white space in ways of their own, so places are counted without it.
    lead, start, stop = (len(_squeezed(_encoded(reply[:at]))) for at in place)
    squeezed = [_squeezed(piece) for piece in pieces]
    whole, listed = _squeezed(_encoded(reply)), b"".join(squeezed)
    if listed.startswith(whole[:stop]):
        shift = 0
    elif not whole.startswith(listed) and _END_OF_TURN.sub(b"", listed).endswith(whole[lead:]):
        shift = len(_END_OF_TURN.sub(b"", listed)) - len(whole)  # the list differs only before the label
    else:
        return range(0)
    ends = list(accumulate(map(len, squeezed)))
    first = bisect_right(ends, start + shift)
    while first and not pieces[first - 1] and not whole[start : start + 1].isascii():
        first -= 1  # newer vLLM lists a character's first pieces as empty
    return range(first, bisect_left(ends, stop + shift) + 1)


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


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _squeezed(text: bytes) -> bytes:
    return _SPACE.sub(b"", text)


def _bare(text: bytes) -> bytes:
    return _squeezed(text).strip(_AROUND_A_KEY)


def _folded(text: bytes) -> bytes:
    return text.decode(errors="surrogateescape").casefold().encode(errors="surrogateescape")
