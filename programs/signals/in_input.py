"""The signal `in-input`."""

import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from difflib import SequenceMatcher

from demur.programs.decision import Belief, Guess
from demur.programs.inputs import as_text
from demur.programs.signals.registry import Signal, register
from demur.question import NOT_PRESENT, fold

WHOLE, WITHIN_A_WORD, PARTLY = 0.95, 0.7, 0.6  # the last is for all but the whole of it
LONGEST = 300  # characters of a value that are looked for in part
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*"
_PART, _GAP = rf"(\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?", r"(?:[\s./,-]{1,3}(?:of )?|(?<=[a-z])|(?=[a-z]))"
_DATE = re.compile(rf"(?<![\da-z])(?={_PART}{_GAP}{_PART}{_GAP}(\d{{1,4}})(?!\d))")
_NUMBER = re.compile(r"\d+(?:[.,']\d+)*")
_SPACED_NUMBER = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3})+(?:[.,]\d+)?")
_AMOUNT = re.compile(r"[^\d]{0,4}\d[\d.,' ]*[^\d]{0,4}")  # with room for a currency or a unit


@register
class InInput(Signal):
    """Whether the answer occurs in the input, however its case, spacing, numbers and dates are spelt. No call."""

    name = "in-input"
    needs = ("free text",)
    turn = 15

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        if guess.answer == NOT_PRESENT:  # nothing was made up
            return Belief(WHOLE)
        text = fold(guess.inputs.text if guess.inputs else question)
        value = guess.prediction and guess.inputs and guess.prediction.get(guess.inputs.output)
        items = value if isinstance(value, list) and value else [guess.answer]
        return Belief(min(occurrence(fold(as_text(item)), text) for item in items))


def occurrence(value: str, text: str) -> float:
    """Of folded texts."""
    if _DATE.match(value) and _days(value) & _days(text):
        return WHOLE
    if _AMOUNT.fullmatch(value) and _numbers(value, whole=True) & _numbers(text):
        return WHOLE
    letters, among = (re.sub(r"[\W_]", "", one) for one in (value, text))
    if letters and letters in among:
        spelt = r"[\W_]*".join(map(re.escape, letters[:LONGEST]))
        is_whole = len(letters) > LONGEST or re.search(rf"(?<![^\W_]){spelt}(?![^\W_])", text)
        return WITHIN_A_WORD if not is_whole or _AMOUNT.fullmatch(value) else WHOLE
    longest = SequenceMatcher(None, among, letters[:LONGEST], autojunk=False).find_longest_match().size
    return PARTLY * longest / max(len(letters[:LONGEST]), 1)


def _days(text: str) -> set[tuple[int, int, int]]:
    """Each year, month and day that its dates may mean."""
    days = set()
    for parts in _DATE.findall(text):
        first, second, third = (int(part) if part.isdigit() else MONTHS.index(part[:3]) + 1 for part in parts)
        readings = [(first, second, third)] if len(parts[0]) == 4 and parts[0].isdigit() else []
        if not readings:
            readings += [(third, second, first)] * parts[0].isdigit() + [(third, first, second)] * parts[1].isdigit()
        days |= {(year % 100, month, day) for year, month, day in readings if month <= 12 and day <= 31}
    return days


def _numbers(text: str, *, whole: bool = False) -> set[Decimal]:
    """With a point or a comma before the decimals. With `whole`, the groups of a spaced number are no numbers."""
    spaced, numbers = _SPACED_NUMBER.findall(text), set()
    for written in spaced if whole and spaced else (*spaced, *_NUMBER.findall(text)):
        for point, others in ((".", ", '"), (",", ". '")):
            integer, _, decimals = written.partition(point)
            if all(len(group) == 3 for group in re.split(f"[{others}]", integer)[1:]):
                with suppress(InvalidOperation):
                    numbers.add(Decimal(f"{re.sub(f'[{others}]', '', integer)}.{decimals}"))
    return numbers
