"""A policy keeps no log of its own, so its decisions are made again from the application's table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from demur.data.tables import Record, as_text
from demur.errors import InputError
from demur.programs.decision import Decision
from demur.programs.policy import Policy
from demur.risk import Risk

ANSWER_NAMES = ("answer", "prediction", "best_guess")

Numbered = tuple[int, Record]  # a row, and its number in the log


def by_question(rows: Iterator[Numbered], policy: Policy) -> Iterator[Sequence[Numbered]]:
    """A policy of several models has a row for each call, and one question's rows share its id."""
    if not policy.handover or len(policy.handover.names) == 1:
        yield from ([row] for row in rows)
        return
    questions: list[dict[str, Numbered]] = []
    latest: dict[str, dict[str, Numbered]] = {}
    for row in rows:
        place, cells = row[1]
        name, model = as_text(cells.get("id")), as_text(cells.get("model"))
        if not name or not model:
            raise InputError(f"{place}: This policy asks several models, so each row needs an id and a model.")
        if name not in latest or model in latest[name]:  # the question has come again
            latest[name] = {}
            questions.append(latest[name])
        latest[name][model] = row
    yield from (list(calls.values()) for calls in questions)


def replay(policy: Policy, rows: Sequence[Numbered], risk: Risk) -> tuple[Numbered, Decision | None]:
    """The row whose answer was weighed, and the decision; None for a failure."""
    first = rows[0][1].cells
    if "confidence" not in first:
        raise InputError(f"A policy's log needs the columns id and confidence. It has: {', '.join(first)}.")
    if not policy.handover or len(policy.handover.names) == 1:
        if not as_text(first["confidence"]):
            return rows[0], None
        return rows[0], policy.decide(first["confidence"], risk, id=first.get("id"), answer=_answer(first))
    calls = {as_text(row[1].cells["model"]): row for row in rows}
    answers = {model: answer for model, row in calls.items() if (answer := _answer(row[1].cells))}
    confidences: dict[str, Any] = {}
    while (decision := policy.step(confidences, risk, answers=answers, id=first["id"])).action == "ask":
        row = calls.get(decision.model or "")  # a call that was due, and is not in the log, counts as failed
        confidences[str(decision.model)] = row and (as_text(row[1].cells["confidence"]) or None)
    return calls.get(decision.model or "", rows[0]), None if decision.confidence is None or decision.error else decision


def _answer(cells: Mapping[str, Any]) -> str | None:
    return next(filter(None, (as_text(cells.get(name)) for name in ANSWER_NAMES)), None)
