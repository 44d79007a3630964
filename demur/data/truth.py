"""What people write in the `truth` column beside demur's decisions: a label in any spelling, or a mark."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from demur.cells import as_text, simplified
from demur.data.answers import label_key
from demur.errors import InputError
from demur.percentages import read_number

SPELLINGS = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "right", "correct", "ok"), 1.0),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n", "wrong", "incorrect"), 0.0),
}
VERDICTS = ("right", "wrong", "correct", "incorrect")
HESITATIONS = {"na", "nan", "null", "skip", "skipped", "pass", "unsure", "notsure", "unclear", "uncertain", "unknown"}
HESITATIONS |= {"dontknow", "idontknow", "idk", "canttell", "cannottell", "noidea", "tbd", "todo", "later"}
IS_A_HESITATION, IS_A_LONE_WORD = "says that nobody could tell", "is no label, and is used only once"
PICKED = "picked"  # in the column `drawn`
MOST_NAMED = 5


def truth_in(cell: object, answers: Collection[str] = ()) -> str:
    """Empty for what people write where they cannot tell, such as `?` or `skip`, unless that is one of `answers`."""
    text = as_text(cell)
    is_hesitation = simplified(text) in HESITATIONS and not as_label(text, list(answers))
    return text if text.strip("?-–—.… ") and not is_hesitation else ""


def lone_words(truths: Sequence[str], labels: Sequence[str], declared: Collection[str] = ()) -> set[str]:
    """Those that are no label and are used just once, and so are more likely a slip or a remark than a new label."""
    unknown = {truth for truth in set(truths) if not as_label(truth, [*labels, *declared])}
    uses = Counter(simplified(truth) for truth in truths if truth in unknown)
    return {truth for truth in unknown if uses[simplified(truth)] == 1}


def left_out(words: Collection[str], why: str) -> str:
    listed = ", ".join(repr(word[:40]) for word in sorted(set(words))[:MOST_NAMED])
    return f"Left out the rows whose truth {why} ({len(words):,}): {listed}{', …' * (len(set(words)) > MOST_NAMED)}."


def cell_named(cells: Mapping[str, Any], name: str) -> str:
    return next((as_text(cell) for column, cell in cells.items() if simplified(column) == name), "")


def are_marks(truths: Sequence[str], answers: Sequence[str]) -> bool:
    """Whether 1 and 0, or yes and no, say right and wrong. They do unless the answers look like that themselves."""
    if any(label_key(answer) in SPELLINGS or not math.isnan(read_number(answer)[0]) for answer in answers):
        return all(label_key(truth) in VERDICTS for truth in truths) and not {*VERDICTS} & {*map(label_key, answers)}
    return True


def as_mark(truth: str) -> bool | None:
    mark = SPELLINGS.get(label_key(truth), read_number(truth)[0])
    return bool(mark) if mark in (0, 1) else None


def as_label(truth: str, labels: Sequence[str]) -> str | None:
    """The label that was meant, or None for a new one. `card arrival` is `card_arrival`, and 7 may be 007."""
    for key in (label_key, simplified, lambda name: name.lstrip("0")):
        if len(found := [label for label in labels if key(label) == key(truth)]) == 1:
            return found[0]
    return None


def chance_in(cells: Mapping[str, Any], place: str) -> float | None:
    """That the row had of being picked; None for one that `demur label` did not draw."""
    written = cell_named(cells, "chance")
    chance = read_number(written)[0] if written else None
    if chance is not None and not 0 < chance <= 1:
        raise InputError(
            f"{place}: The chance is {written[:40]!r}, and must be above 0 and at most 1. "
            "Leave that column as `demur label` wrote it, with all of its digits."
        )
    return chance


def right_answers(rows: Sequence[tuple[str, Any, str]], labels: Sequence[str]) -> list[Any]:
    """From each row's place, truth and guess. A mark that says "right" gives the answer, and "wrong" does not."""
    answers = [truth for _, truth, _ in rows]
    has_marks = are_marks([*map(as_text, answers)], [*{guess for _, _, guess in rows}, *labels])
    for at, (place, truth, guess) in enumerate(rows):
        text = as_text(truth)
        if not has_marks or (mark := as_mark(text)) is None or (len(text) == 1 and text.isalpha() and not labels):
            continue
        if not (mark and guess):
            raise InputError(f"{place}: The truth {text!r} only marks the guess. To learn from, it must be the answer.")
        answers[at] = guess
    return answers
