"""The payoffs for a dataset, where each row or field may have its own."""

import warnings
from dataclasses import replace

from demur import conflicts
from demur.data.dataset import Dataset
from demur.data.records import of_output
from demur.errors import InputError
from demur.risk import Risk
from demur.stakes import FieldRisk, RowRisk, as_by_field, by_field, for_each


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
