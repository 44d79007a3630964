"""Share out a compile's rows among the splits, and its calls among the steps."""

import math
from collections.abc import Sequence
from dataclasses import replace

from demur.data.dataset import Dataset
from demur.data.drawn import in_proportion, only_drawn, with_undrawn
from demur.data.split import Split, split
from demur.models.connect import same_model
from demur.models.model import NO_MODEL, Model
from demur.optimize.calibration.caps import fewest_answers, rows_for_refusals
from demur.optimize.memory.ridge import MOST_HELD_OUT
from demur.optimize.presets import LONGEST_WITH_SIGNALS, MOST_TESTED_BY_MEMORY, Budget, preset_for
from demur.optimize.refit import unseen_by
from demur.optimize.search.candidates import sort_signals
from demur.options import CompileOptions
from demur.programs.program import Program
from demur.question import Question


def share_out(
    dataset: Dataset,
    options: CompileOptions,
    previous: Program | None,
    model: Model,
    models: int,
    validation: Sequence[Question] | None,
    *,
    has_memory: bool,
) -> tuple[Split, Budget]:
    """A memory that answers alone gets every test row and the whole fourth split, whatever the budget."""
    (own, asked_for), max_error, max_refusals = sort_signals(options.signals), options.max_error, options.max_refusals
    preset = preset_for(
        str(options.auto), embedded=model.prefills, validation=options.validation_rows, test=options.test_rows
    )
    if not options.demos:  # two more wordings take the place of the race
        preset = replace(preset, trials=preset.trials - preset.demo_sets - 2 * preset.later_sets + 4, demo_sets=0)
    preset = replace(preset, trials=1 if previous else preset.trials + len(asked_for) + len(own))
    to_certify = 0 if max_error is None else max(2 * preset.rows.validation, 4 * fewest_answers(max_error))
    if_spare = (
        0 if max_refusals is None or has_memory else max(rows_for_refusals(max_refusals) - preset.rows.validation, 0)
    )
    most = preset.rows
    if has_memory:  # no more rows than it can meet as if for the first time
        most = replace(most, validation=min(most.validation, MOST_HELD_OUT))
    if has_memory and not options.test_rows:
        most = replace(most, test=len(dataset.held_out or ()) or max(most.test, MOST_TESTED_BY_MEMORY))
    if previous and dataset.weights:  # its prompts stay, and these labels were dear
        most = replace(most, train=0)
    if previous and not has_memory and _keeps_its_caps(previous, options, model, len(dataset.questions)):
        to_certify = if_spare = 0
    is_relearnt = bool(previous and has_memory)
    rows = split(
        only_drawn(dataset),
        most,
        options.seed,
        min(to_certify, len(only_drawn(dataset).questions) // 4) if is_relearnt else to_certify,
        if_spare=if_spare,
        for_memory=has_memory,
        learns_certify=is_relearnt,
        validation_rows=validation,
    )
    rows = with_undrawn(rows, dataset)
    rows = in_proportion(unseen_by(rows, previous, dataset, to_certify) if previous else rows, dataset.weights)
    # Under a cap on calls, room for long decisions would come out of the rows.
    longest = LONGEST_WITH_SIGNALS if asked_for or (options.auto != "light" and options.max_calls is None) else 3
    frequent = 0 if max_error is None and max_refusals is None else len(rows.frequent)
    sizes = replace(rows.sizes, test=min(len(rows.test), preset.rows.test))
    budget = Budget(preset, sizes, model.prefills, longest, len(rows.certify) + frequent, models=models)
    if model.card == NO_MODEL:
        return rows, budget
    budget = budget.within(options.max_calls)
    if has_memory:
        spare = math.inf if options.max_calls is None else (options.max_calls - budget.most_for_test) // 4
        budget = replace(budget, advice=int(min(budget.rows.validation, spare)))
        return rows.cut(replace(budget.rows, test=len(rows.test))), budget
    return replace(rows.cut(budget.rows), certify=rows.certify[: max(budget.certify - frequent, 0)]), budget


def _keeps_its_caps(previous: Program, options: CompileOptions, model: Model, rows: int) -> bool:
    """Few new rows can only move a model's curve, which leaves the caps' thresholds where they were."""
    caps = previous.chain.caps
    is_same = caps and (caps.max_error, caps.max_refusals) == (options.max_error, options.max_refusals)
    is_alone = not previous.chain.handover and same_model(previous.card, model.card) and not options.rename
    return bool(is_same and is_alone and 2 * rows < len(previous.fitted_on))
