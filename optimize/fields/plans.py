"""Two views of a plan for records: one field alone, and every field of every record as a row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from demur.data.records import of_output, rows_of
from demur.optimize.plan import Plan
from demur.optimize.stakes import tried
from demur.question import FOUND, Question
from demur.stakes import RowRisk, as_by_field

BLOCK = 16  # records whose first fields are asked for together, so that the others find their replies waiting
SPLITS = ("train", "validation", "test", "certify", "known", "disputed", "later")


def field_plan(plan: Plan, output: str) -> Plan:
    parts: dict[str, Any] = {name: rows_of(getattr(plan.split, name), output) for name in SPLITS}
    frequent = {row: share for record, share in plan.split.frequent.items() for row in rows_of([record], output)}
    own: dict[str, Any] = {"risk": as_by_field(plan.risk).by_field[output], **plan.caps_by_field[output]}
    costs = replace(plan.runner.costs, otherwise=plan.runner.costs.otherwise / len(plan.dataset.task.fields))
    its = replace(
        plan,
        runner=replace(plan.runner, costs=costs),  # the fields share each call
        options=replace(plan.options, **own),
        dataset=of_output(plan.dataset, output),
        split=replace(plan.split, **parts, frequent=frequent),
    )
    return its.at(tried(its.risk, its.split.validation, its.dataset.task, its.module, its.runner))


def pooled_plan(plan: Plan) -> Plan:
    """For the search. The fields share a prompt and their signals, so one study serves them all."""
    risk, task = as_by_field(plan.risk), plan.dataset.task

    def apart(record: Question, row: Question) -> Question:
        its = risk.by_field[row.output].for_row(row.risk)
        return replace(row, group=f"{FOUND}{task.group_of(record)} {row.output}", risk=its)

    return replace(
        plan.at(RowRisk(risk.correct, risk.wrong, risk.refuse, is_scaled=risk.is_scaled)),
        dataset=replace(plan.dataset, task=task.parts[0].for_signals),
        split=replace(plan.split, validation=[apart(*pair) for pair in _in_blocks(plan.split.validation)]),
    )


def _in_blocks(records: Sequence[Question]) -> list[tuple[Question, Question]]:
    placed = [
        ((number // BLOCK, rank), record, row)
        for number, record in enumerate(records)
        for rank, row in enumerate((record.fields or {}).values())
    ]
    return [(record, row) for _, record, row in sorted(placed, key=lambda one: one[0])]
