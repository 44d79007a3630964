"""Settle a compile's payoffs, where each row has its own."""

import warnings
from dataclasses import replace

from demur import conflicts
from demur.data.dataset import Dataset
from demur.data.records import of_output
from demur.errors import InputError
from demur.eval.scoring.runner import Runner
from demur.optimize.module_traces import as_it_came
from demur.programs.decision import Decision, Guess
from demur.programs.inputs import Asked, text_of
from demur.programs.method import Method
from demur.programs.skills.module import OwnModule
from demur.question import Question, Task
from demur.risk import Risk
from demur.stakes import FieldRisk, RowRisk, as_by_field, by_field, for_each

TRIED = 12  # rows on which a function is tried before the search


def by_row(given: Risk | None, dataset: Dataset, *, has_table: bool) -> Risk:
    """A `risk` column prices its rows, and the given risk any that it leaves blank."""
    rows = [*dataset.questions, *(dataset.held_out or ())]
    own = [row.risk for row in rows if row.risk]
    if any(isinstance(risk, FieldRisk) for risk in (given, *own)):
        raise InputError(conflicts.ONE_FIELD)
    if given and given.function and has_table:
        raise InputError(conflicts.TABLE_OR_FUNCTION)
    if own and has_table:
        warnings.warn("The column `risk` is not used: the payoffs by label price every row.", stacklevel=2)
    if not own or has_table or (given and given.function):
        return Risk.parse(given)
    if not given and (blank := next((row for row in rows if not row.risk), None)):
        raise InputError(f"Row {blank.id} has no risk. Fill it in, or give --risk for such rows.")
    usual = RowRisk(0, -1).usually([*own, *filter(None, [given])])
    return replace(usual, correct=given.correct, wrong=given.wrong, refuse=given.refuse) if given else usual


def for_fields(given: Risk | None, dataset: Dataset, *, has_table: bool) -> Risk:
    if has_table:
        raise InputError(conflicts.NO_TABLE_FOR_FIELDS)
    each = for_each("risk", given and as_by_field(given).by_field, list(dataset.task.fields))
    is_priced = any(row.risk for row in dataset.questions)
    if given and not is_priced and (lacking := [name for name, its in each.items() if not its]):
        raise InputError(f"There are no payoffs for {lacking[0]!r}. Add a --risk with no name, for all other fields.")
    return by_field({name: by_row(its, of_output(dataset, name), has_table=False) for name, its in each.items()})


def tried(risk: Risk, rows: list[Question], task: Task, module: OwnModule | None, runner: Runner) -> Risk:
    """A function with its usual payoffs. This stops the run if it gives none."""
    if not (isinstance(risk, RowRisk) and risk.function and rows):
        return risk
    rows = [replace(row, risk=None) for row in rows[:TRIED]]
    method = as_it_came(module, task) if module else _Knowing(task, rows)
    results = runner.run(method, rows, risk)
    if not (priced := [result.priced for result in results if result.priced]):
        raise InputError(f"None of the first {len(rows)} rows could be priced. {results[-1].error}")
    return risk.usually(priced)


class _Knowing(Method):
    """It gives each row's right answer, with no call."""

    def __init__(self, task: Task, rows: list[Question]) -> None:
        super().__init__(task)
        self.answers = {text_of(row.question): str(row.answer) for row in rows}

    def decide(self, question: Asked, choices: list[str], risk: Risk) -> Decision:
        return Decision.of(True, "", risk, Guess(self.answers[text_of(question)]))
