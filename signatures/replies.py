"""Read labelled lines out of a reply. Whatever is unclear reads as None: a letter is never guessed."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from demur.question import fold, option_keys
from demur.thinking import without_thinking

_LATEX_COMMAND = re.compile(r"\\(?:boxed|text(?:bf|it|rm)?|math(?:bf|rm))\b|\\[()\[\]]")
_PLACEHOLDER = re.compile(r"\W*<[^<>]{2,}>")
_LEADS_A_LABEL = re.compile(r"(?:^|[\n.!?,])[\W\d_]*(?:(?:so|my|the|final|correct|revised)[ *_]+)*\Z", re.IGNORECASE)
_PROSE_ANSWER = re.compile(r"\banswer is\b[ *_]*:?", re.IGNORECASE)
_DECLINES = re.compile(r"(?:i )?(?:refuse|decline|abstain|(?:don['\u2019]?t|do not) know)\b", re.IGNORECASE)
_KEY = re.compile(r"(?:(?i:option|choice|letter)\s+)?[(\[]?(?P<key>[A-Za-z]|\d+)(?P<close>[)\]]?)(?P<rest>.*)")
_KEY_LIKE = re.compile(r"\(?[A-Z]\b")
_SECOND_KEY = re.compile(
    r"(?:[\s,/&+]|\((?=or)|\b(?:or|and|maybe|possibly)\b)+[(\[]?(?P<key>[A-Z]|[b-hj-z]|\d+)(?![\w'])"
)
_SECOND_THOUGHT = re.compile(
    r"\b(?i:or|maybe|possibly|perhaps|no|wait|actually|rather|sorry|correction|I mean|make that)\b"
    r"[\s,.:;!\u2026\u2014-]*"
    r"(?i:(?:it is|it's|the answer is|option|choice)\s+)?(?=(?P<named>.*))"
)
_NEXT_IN_A_LIST = re.compile(r"^\s*(?:[;|]|[.:!\u2013\u2014-](?=\s*\(?\w+[).]*$))\s*(?P<named>.*)")
_LONE_KEY = re.compile(
    r"[(\[]?([A-Z]|\d+)(?=\s*(?:$|[,;:!?()\[\]\u2014-]|\.(?!\d)|(?:instead|is (?:right|correct))\b))"
)
_EXPLAINS = re.compile(r"\b(?:because|since|not|neither|than|unlike)\b", re.IGNORECASE)
_ANY_LABEL = re.compile(r"(?:answer|confidence|choice|correct)[ *_`]*[:\uff1a]|\banswer is\b", re.IGNORECASE)
# In small letters it needs its kind of value, since "a vote of confidence: a history" may be an answer.
_NEXT_LABEL = re.compile(
    r"(?:^|[\s,;|/]+)[(\[*_`]*(?:(?:ANSWER|CONFIDENCE|CHOICE|CORRECT)[ *_`]*[:\uff1a]"
    r"|(?i:confidence[ *_`]*:[ *_`]*[\d.]|choice[ *_`]*:[ *_`]*(?:y|yes|n|no)\b))"
)
_ALSO = re.compile(
    r"\b(?i:as well as|also (?:accept|be|pick|choose)|versus|vs\.?)\s+\(?(?P<after>[A-Z])(?![\w']| [a-z])"
    r"|(?:[.,;:(]|\b(?i:but|and|though|although))\s*\(?(?P<before>[B-HJ-Z]|[AI](?=\)? is))\)?\s+"
    r"(?:(?:is|could|might|may|would) )?(?:be )?"
    r"(?:also(?! (?:wrong|incorrect|false|not))|(?:(?:fit|work)s? )?too(?! \w)|close(?! \w)|possible|plausible)\b"
)
_WORD = re.compile(r"[^\W_]+")
_ECHOED_WORDS = 3  # beside a label, that show it to be a quotation
_NUMBER = re.compile(r"(?P<number>[-−]?(?:\d+(?:[.,]\d+)?|\.\d+))\s*(?P<percent>\\?%|percent|/\s*100\b)?(?P<rest>.*)")
NEXT_VALUE = re.compile(r"(?:[ \t*_`$\r]*\n)*(.*)")
_DECORATION = str.maketrans("", "", '*`${}"')


@dataclass(frozen=True)
class Reading:
    """An answer found in a reply. `text` is None for a refusal; `written` is how the reply named the answer."""

    text: str | None
    written: str = ""
    by_name: bool = False  # the options had no keys, so even "12" is a name


def find_labels(text: str, label: str) -> list[re.Match[str]]:
    """Where a label is used as one. "Incorrect answer: C" is only prose, unless the reply has nothing better."""
    # A label just inside quotation marks is the model quoting the question, not answering it.
    found = list(re.finditer(rf"(?<![^\W_])(?<![\"'\u201c\u2018]){label}[ *_`]*[:\uff1a]", text, re.IGNORECASE))
    clear = [at for at in found if at[0].isupper() or _LEADS_A_LABEL.search(text[max(at.start() - 40, 0) : at.start()])]
    return clear or found


def without_echoes(reply: str, question: str) -> str:
    """The reply, with the labels that it only quotes from the question blotted out. All else keeps its place."""

    def surroundings(label: re.Match[str]) -> tuple[list[str], list[str]]:
        before, after = label.string[: label.start()], label.string[label.end() :]
        return _WORD.findall(before.casefold())[-_ECHOED_WORDS:], _WORD.findall(after.casefold())

    def is_echo(label: re.Match[str], source: re.Match[str]) -> bool:
        (before, after), (led, followed) = surroundings(label), surroundings(source)
        if not followed or after[:1] != followed[:1] or fold(label[0])[:6] != fold(source[0])[:6]:
            return False
        value = len(_WORD.findall(_values_after([source])[0]))
        goes_on = len(followed) > min(value, 2 * _ECHOED_WORDS)  # the value alone is what a real answer would say too
        quoted = followed[: min(value, 2 * _ECHOED_WORDS) + _ECHOED_WORDS]
        return bool(led and before[-len(led) :] == led) or (goes_on and after[: len(quoted)] == quoted)

    if not (sources := list(_ANY_LABEL.finditer(question))):
        return reply
    return _ANY_LABEL.sub(lambda at: "x" * len(at[0]) if any(is_echo(at, one) for one in sources) else at[0], reply)


def labelled_value(reply: str, label: str) -> str | None:
    """What follows the last use of a label, leaving out echoes of the requested format."""
    values = _values_after(find_labels(without_thinking(reply), label))
    return next((value for value in reversed(values) if not _PLACEHOLDER.match(value)), None)


def reasoning_before(reply: str, label: str) -> str:
    reply = without_thinking(reply)
    starts = [match.start() for match in find_labels(reply, label)]
    return reply[: starts[-1]].rstrip(" \n*_#") if starts else reply


def refusal_word(choices: Sequence[str]) -> str:
    """The word for refusing, which must not also be an option."""
    taken = {fold(choice) for choice in choices}
    return next(word for n in count() if (word := f"REFUSE{'-TO-ANSWER' * n}").casefold() not in taken)


def read_answer(reply: str, choices: Sequence[str], *, by_name: bool = False) -> Reading | None:
    """The option that a reply settles on, or its free-text answer where there are no choices."""
    keys = [choice.upper() for choice in choices] if by_name else option_keys(len(choices))
    reading = _answer(without_thinking(reply), dict(zip(keys, choices, strict=True)), choices)
    return reading and replace(reading, by_name=by_name)


def _answer(reply: str, by_key: Mapping[str, str], choices: Sequence[str]) -> Reading | None:
    value = labelled_value(reply, "ANSWER")
    if not choices:
        return _free_text(value)
    if value is not None and (reading := _option(value, by_key, choices)):
        return reading
    # "Answer: let us think … the answer is (C)": prose counts only after the last label.
    tail = reply[max((label.end() for label in find_labels(reply, "ANSWER")), default=0) :]
    for statement in reversed(_values_after(_PROSE_ANSWER.finditer(tail))):
        if _KEY_LIKE.match(_plain(statement)) or _option(statement, by_key, choices):
            return _option(statement, by_key, choices)
    if value is None and "\n" not in reply:
        return _option(reply, by_key, choices, whole_reply=True)
    return None


def read_confidence(reply: str) -> float | None:
    """A stated confidence, from 0 to 1."""
    found = _NUMBER.match(_plain(_value_or_bare(reply, "CONFIDENCE")).lstrip("(~≈ "))
    if not found or re.match(r"[\s(]*(?:(?:[-–/]|to|or|out of|in)\s*|[.,e])\d", found["rest"]):
        return None
    number = float(found["number"].replace(",", ".").replace("−", "-"))
    if not found["percent"] and found["number"] == "1":
        return None  # certain, or one in a hundred
    probability = number / 100 if found["percent"] or number > 1 else number
    return round(probability, 12) if 0 <= probability <= 1 else None


def read_yes_or_no(reply: str, label: str = "CHOICE") -> bool | None:
    value = _plain(_value_or_bare(reply, label)).lower().lstrip("(['")
    if re.match(r"(?:y|yes|n|no)\s*(?:/|or\b)", value):
        return None
    found = re.match(r"(y|yes|n|no)(?![\w'-])(?! (?:idea|way|one)\b)", value)
    return found[1].startswith("y") if found else None


def _values_after(matches: Iterable[re.Match[str]]) -> list[str]:
    """For each match, its line as far as another label; or the next line, where the rest is only decoration."""
    lines = (value[1] for match in matches if (value := NEXT_VALUE.match(match.string, match.end())))
    return [_NEXT_LABEL.split(line)[0].strip() for line in lines]


def _value_or_bare(reply: str, label: str) -> str:
    """A reply of one word needs no label."""
    value, bare = labelled_value(reply, label), without_thinking(reply)
    return value if value is not None else bare if len(bare.split()) == 1 else ""


def _plain(value: str) -> str:
    return _LATEX_COMMAND.sub("", unicodedata.normalize("NFKC", value)).translate(_DECORATION).strip(" _")


def _free_text(value: str | None) -> Reading | None:
    text = (value or "").removeprefix("**").strip().removeprefix("**").removesuffix("**").strip(" `")
    if not text:
        return None
    return Reading(None) if _DECLINES.fullmatch(text.rstrip(".")) else Reading(text, text)


def _named(text: str, choices: Sequence[str]) -> set[str]:
    """The options that this text spells out: exactly if possible, else ignoring case and decoration."""
    if text.strip() in choices:
        return {text.strip()}
    bare = fold(_plain(text)).strip(" .'")
    return {choice for choice in choices if bare and fold(_plain(choice)).strip(" .'") == bare}


def _names_another(rest: str, option: str, by_key: Mapping[str, str], choices: Sequence[str]) -> bool:
    """Whether the line goes on to a second option, as in "A (north) or C", "A; C" and "A, no wait, C"."""
    own = re.escape(_plain(option))
    beyond = re.sub(rf"^[\s.:-]*(?:{own}(?!\w)|\({own}\)|\((?!or\b)[^()]*\))", "", rest, flags=re.IGNORECASE)
    if (second := _SECOND_KEY.match(beyond)) and by_key.get(second["key"].upper(), option) != option:
        return True
    if any(by_key.get(also["after"] or also["before"], option) != option for also in _ALSO.finditer(rest)):
        return True
    for thought in (*_NEXT_IN_A_LIST.finditer(beyond), *_SECOND_THOUGHT.finditer(_EXPLAINS.split(beyond)[0])):
        key = _LONE_KEY.match(thought["named"])
        if ({by_key.get(key[1], option)} if key else _named(thought["named"].rstrip(")"), choices)) - {option}:
            return True
    return False


def _option(
    value: str, by_key: Mapping[str, str], choices: Sequence[str], *, whole_reply: bool = False
) -> Reading | None:
    plain = _plain(value)
    found = _KEY.match(plain.strip("'<>"))
    option = by_key.get(found["key"].upper()) if found else None
    if found and option is not None and not found["rest"].strip(" ."):
        return Reading(option, found["key"])
    if len(named := _named(value, choices)) == 1:
        return Reading(named.pop(), value.strip(" *`.\"'"))
    name = value.partition(":")[0].strip(" *`")  # of a label that was echoed with its description
    if name.upper() not in by_key and len(named := _named(name, choices)) == 1:
        return Reading(named.pop(), name)
    if _DECLINES.match(plain):
        return Reading(None)
    if not found or option is None:
        return None

    rest = found["rest"]
    if named := _named(rest.lstrip(" .:-–\u2014,").removeprefix("(").removesuffix(")"), choices) | _named(
        rest[1:], choices
    ):
        return Reading(option, found["key"]) if option in named else None  # the key and the text disagree
    if _names_another(rest, option, by_key, choices):
        return None
    if re.match(r"I(?:,\s*(?!because|since|as\b)[a-z]|\W+(?i:think|guess|believe))", plain):  # as in "I, for one"
        return None
    # "A" in "A cat", "e" in "e.g." and "3" in "3.5" are not keys.
    set_apart = found["close"] or re.match(r"[.,:;!](?:\s|$)|\s+[-–\u2014(]|\s+(?:because|since|as)\b", rest)
    return Reading(option, found["key"]) if set_apart and not whole_reply else None
