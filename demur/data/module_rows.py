"""From a module, its examples and its metric to the chain's answer skill and labelled questions."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Any, Literal, cast, get_args, get_origin

import dspy

from demur.cells import as_text as cell_text
from demur.console import say
from demur.data.columns import Layout, is_sample, own_answers
from demur.data.dataset import Dataset, read_labels, weights_of
from demur.data.example_row import ExampleRow, Metric
from demur.data.examples import read_fields
from demur.data.fairness import Decided, why_unfair
from demur.data.records import OWN_DECISIONS, as_record, record_task
from demur.data.risks import with_risks
from demur.data.rows import MOST_NAMED
from demur.data.sources import name_of
from demur.data.tables import Record
from demur.data.times import as_times
from demur.data.truth import chance_in, right_answers, truth_in
from demur.errors import InputError
from demur.options import CompileOptions
from demur.own_code import imported
from demur.programs.inputs import Inputs, as_text
from demur.programs.skills.module import OwnModule, every_predictor, inputs_of, writers_of
from demur.question import MAX_LABELS, NOT_PRESENT, Question, Task, is_absent
from demur.spreadsheet import as_written
from demur.stakes import for_each


def module_data(
    module: dspy.Module, options: CompileOptions, known: OwnModule | None = None
) -> tuple[OwnModule, Dataset, list[Question] | None]:
    """The skill, its rows, and those of them that are for validation. `known` is the skill of a program to refit."""
    if options.data is None:
        raise InputError("A module needs labelled examples: give --data.")
    named = options.output if isinstance(options.output, str | None) else next(iter(options.output), None)
    output = known.output if known else named or _usual_output(module)
    sources = options.data, options.validation_data, options.test_data
    parts = [
        [] if source is None else _examples(source, module, options.outputs or [output], options.layout or Layout())
        for source in sources
    ]
    if empty := [source for source, part in zip(sources, parts, strict=True) if source is not None and not part]:
        raise InputError(f"{name_of(empty[0])} holds no examples.")
    everything = [example for part in parts for example in part]
    if not known and not options.output and _asks_for_answer(module, everything):
        output = "answer"
    outputs = options.outputs or (output,)
    metrics = _metrics(options, outputs)
    keys = list(dict.fromkeys(name for example in everything for name in example.inputs()))
    inputs = (
        known.inputs
        if known
        else [*(n for n in inputs_of(module) if n in keys), *(n for n in keys if n not in inputs_of(module))]
    )
    if given_away := [name for name in outputs if name in inputs]:
        raise InputError(f"{given_away[0]!r} is among the examples' inputs, so the module would be handed its answer.")
    metric = metrics.get(output)
    if options.outputs:
        task = record_task([_field_task(module, name, everything, metrics, options) for name in outputs])
    else:
        golds = [None if (gold := example.get(output)) is None else as_text(gold) for example in everything]
        if not metric and None in golds:
            number = golds.index(None) + 1
            raise InputError(f"Row {number} has no {output!r} to check the module against. Give a metric.")
        labels = _labels(module, output, golds, options)
        task = Task(options.instructions.strip(), labels, free_text=not labels)

    def row(number: int, example: dspy.Example) -> Question:
        given = Inputs({name: example[name] for name in inputs if name in example})
        if not given.text:
            raise InputError(f"Row {number} has no inputs, or they are empty.")
        asked = ExampleRow(given.text, (), None, str(example.get("id", number)), (), example, None, given)
        if not task.fields:
            return _with_gold(asked, task, _annotation(module, output), metric, example.get(output))
        is_labelled = [name for name in outputs if name in example or (name in metrics and name not in golden)]
        fields = {
            name: _with_gold(asked, task.fields[name], kinds[name], metrics.get(name), example.get(name))
            for name in is_labelled
        }
        return as_record(asked, fields)

    kinds = {name: _annotation(module, name) for name in outputs}
    golden = {name for name in outputs if any(name in example for example in everything)}
    read = [_placed([row(n, one) for n, one in enumerate(part, 1)], options) for part in parts]
    read = [_priced(rows, "demur_risk" if "risk" in (*inputs, *outputs) else "risk") for rows in read]
    train, validation, test = _unseen_by(module, read)
    judged = ", ".join(map(repr, outputs)) if len(outputs) <= MOST_NAMED else f"{len(outputs)} outputs"
    read_from = f"inputs from {', '.join(map(repr, inputs))}, judged on {judged}"
    test_name = None if options.test_data is None else name_of(options.test_data)
    rows = [*train, *validation, *test]
    weights = weights_of(rows, [cast(ExampleRow, row).example.get("demur_chance") for row in rows])
    unfair = next(filter(None, (example.get("demur_unfair") for example in everything)), None)
    parted = train + validation, test or None
    dataset = Dataset(name_of(options.data), task, *parted, read_from, test_name, weights, unfair)
    skill = known or OwnModule(module, inputs, output)
    skill.outputs = options.outputs
    return skill, dataset, validation or None


def _metrics(options: CompileOptions, outputs: Sequence[str]) -> dict[str, Metric]:
    given = options.metric
    if given and options.outputs and not isinstance(given, Mapping):
        raise InputError(f"With several outputs, say which a metric judges: metric={{{outputs[0]!r}: …}}.")
    functions = for_each("metric", given, outputs)
    return {
        name: Metric(imported("--metric", one) if isinstance(one, str) else one, options.pass_mark, name)
        for name, one in functions.items()
        if one
    }


def _with_gold(row: ExampleRow, task: Task, kind: Any, metric: Metric | None, gold: Any) -> ExampleRow:
    gold, *others = gold if isinstance(gold, list) and gold and not metric and _is(kind, str) else [gold]
    answer, accepted = as_text(gold), list(map(as_text, others))
    if task.output and answer not in task.labels and is_absent(cell_text(gold)):
        answer = NOT_PRESENT
    if task.output and _is(kind, float):  # the module gives 9.0 for 9.00
        with suppress(ValueError):
            accepted.append(as_text(float(answer.replace(",", ""))))
    return replace(row, choices=tuple(task.labels), answer=answer, also_accepted=tuple(accepted), metric=metric)


def _field_task(
    module: dspy.Module,
    output: str,
    examples: Sequence[dspy.Example],
    metrics: Mapping[str, Metric],
    options: CompileOptions,
) -> Task:
    golds = [example[output] for example in examples if output in example]
    if not golds and output not in metrics:
        raise InputError(f"No row has a {output!r} to check the module against. Give a metric for it, or leave it out.")
    labels = dict.fromkeys(map(as_text, _values(_annotation(module, output))), "")
    is_closed = 1 < len(labels) <= MAX_LABELS and set(map(as_text, golds)) <= set(labels)
    return Task(options.instructions.strip(), labels if is_closed else {}, free_text=not is_closed, output=output)


def _placed(rows: list[Any], options: CompileOptions) -> list[Any]:
    """With their groups and times, where fields were named for those."""

    def cells(name: str) -> list[str]:
        if not any(name in row.example for row in rows):
            raise InputError(f"The examples have no field called {name!r}, only {', '.join(rows[0].example.keys())}.")
        return [cell_text(row.example.get(name)) for row in rows]

    if rows and options.group_column:
        rows = [replace(row, group=group) for row, group in zip(rows, cells(options.group_column), strict=True)]
    if rows and options.time_column:
        times = as_times(cells(options.time_column), [f"Row {row.id}" for row in rows])
        rows = [replace(row, time=time) for row, time in zip(rows, times, strict=True)]
    return rows


def _priced(rows: list[Any], column: str) -> list[Any]:
    cells, are_logged = [row.example.get(column) for row in rows], any("demur_chance" in row.example for row in rows)
    return with_risks(rows, cells, [f"Row {row.id}" for row in rows], are_logged=are_logged)


def _examples(source: Any, module: dspy.Module, outputs: Sequence[str], layout: Layout) -> list[dspy.Example]:
    declared = inputs_of(module)
    if isinstance(source, str | os.PathLike) or hasattr(source, "columns"):
        required = [name for name, is_required in declared.items() if is_required]
        records = list(read_fields(source, layout, required, [*declared, *outputs, "answer", "id", "truth", "risk"]))
        is_own = bool(records and any(is_it(tuple(records[0].cells)) for is_it in (own_answers, is_sample)))
        if is_own and len(outputs) > 1:
            raise InputError(f"{records[0].place}: {OWN_DECISIONS}")
        source = _labelled(records, outputs[0]) if is_own else [cells for _, cells in records]
    examples = [one if isinstance(one, dspy.Example) else dspy.Example(**one) for one in source]
    return [
        one if one._input_keys else one.with_inputs(*(name for name in declared if name in one)) for one in examples
    ]


def _labelled(decisions: Sequence[Record], output: str) -> list[dict[str, Any]]:
    """In a file of demur's own decisions, only `truth` says what is right."""
    filled = [Record(place, {name: as_written(cell) for name, cell in cells.items()}) for place, cells in decisions]
    if not (
        filled := [row for row in filled if truth_in(row.cells.get("truth"), [as_text(row.cells.get("best_guess"))])]
    ):
        raise InputError(f"{decisions[0].place}: These are demur's own decisions. Put the right answers in `truth`.")
    truths = right_answers([(place, cells["truth"], str(cells.get("best_guess") or "")) for place, cells in filled], ())
    decided = [Decided(place, cells, as_text(cells.get("best_guess"))) for place, cells in decisions]
    unfair = why_unfair(decided, {row.place: truth for row, truth in zip(filled, truths, strict=True)})
    return [
        {**cells, output: truth, "demur_chance": chance_in(cells, place), "demur_unfair": unfair}
        for (place, cells), truth in zip(filled, truths, strict=True)
    ]


def _usual_output(module: dspy.Module) -> str:
    signatures = [getattr(module, "signature", None), *(one.signature for one in reversed(every_predictor(module)))]
    fields = [
        list(signature.output_fields) for signature in signatures if signature and hasattr(signature, "output_fields")
    ]
    return "answer" if not fields or any("answer" in names for names in fields) else str(fields[0][-1])


def _asks_for_answer(module: dspy.Module, examples: Sequence[dspy.Example]) -> bool:
    """A `forward` of the user's own may pass on any field under that name. In demur's decisions it is no label."""
    is_own = not type(module).__module__.startswith("dspy.")
    return is_own and all("answer" in one.labels() and "demur_chance" not in one for one in examples)


def _annotation(module: dspy.Module, output: str) -> Any:
    fields = (writer.signature.output_fields.get(output) for writer in reversed(writers_of(module, output)))
    return next((one.annotation for one in fields if one), None)


def _is(kind: Any, wanted: type) -> bool:
    return kind in (wanted, wanted | None)


def _values(kind: Any) -> list[Any]:
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    return list(get_args(kind) if get_origin(kind) is Literal else kind if is_enum else ())


def _labels(module: dspy.Module, output: str, golds: Sequence[str | None], options: CompileOptions) -> dict[str, str]:
    """The output's own set of values; or those in the rows, where payoffs name them. Else it is free text."""
    values = _values(_annotation(module, output))
    labels = read_labels(options.labels, options.layout or Layout()) or dict.fromkeys(map(as_text, values), "")
    if options.payoffs is None and not options.refuse_labels and not options.labels:
        return labels if 1 < len(labels) <= MAX_LABELS and set(golds) <= set(labels) else {}
    labels = labels or dict.fromkeys(sorted(set(filter(None, golds))), "")
    if odd := [number for number, gold in enumerate(golds, 1) if gold not in labels]:
        raise InputError(f"Row {odd[0]}: its {output!r} is {golds[odd[0] - 1]!r}, which is not one of the labels.")
    return labels


def _unseen_by(module: dspy.Module, parts: list[list[Any]]) -> list[list[Question]]:
    """A row that is one of the module's own demonstrations would flatter it."""
    shown = {as_text(value) for one in every_predictor(module) for demo in one.demos for value in demo.values()}
    values = [{name: as_text(value) for name, value in row.inputs.values.items()} for part in parts for row in part]
    telling = max(values[0], key=lambda name: len({row.get(name) for row in values}))
    kept = [[row for row in part if as_text(row.inputs.values.get(telling)) not in shown] for part in parts]
    if lost := sum(map(len, parts)) - sum(map(len, kept)):
        say(f"{lost} rows are among the module's own demonstrations, so they are left out.")
    return kept
