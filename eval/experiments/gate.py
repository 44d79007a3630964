"""A gate for a release: does a new program earn less than the old one, on rows that neither was fitted on?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from demur import conflicts
from demur.console import say
from demur.data.dataset import Dataset
from demur.data.stakes import by_row, for_fields
from demur.errors import InputError
from demur.eval.experiments.pair import Pair, costs_for, open_pair, reach, read_rows, unseen_rows
from demur.eval.reports.compare.gate import gate_report, write_outputs
from demur.eval.reports.files import prepare_folder
from demur.eval.scoring.runner import Result, Runner
from demur.eval.tracking import run_name, tracked
from demur.kinds import COMPARISON
from demur.models import estimate
from demur.models.card import NO_MODEL
from demur.models.connect import default_threads
from demur.models.foreign import ForeignCalls
from demur.models.meter import Meter
from demur.models.purse import Purse
from demur.options import CompareOptions
from demur.programs.decision import Decision
from demur.programs.program import Program
from demur.programs.skills.recall import memory_of
from demur.progress import Ticker
from demur.question import Question
from demur.reports import GateReport
from demur.risk import Risk
from demur.stakes import as_by_field, as_typed, parse_risk


def gate(options: CompareOptions) -> GateReport:
    """A dry run gives an empty report."""
    source, given = _one_of_each(options)
    pair, purse = open_pair(options, given), Purse(options.max_cost)
    dataset = read_rows(source, pair, options)
    rows, notes = unseen_rows(dataset, pair, options.seed)
    rows, risk = rows[: options.limit], _risk_for(dataset, pair["new"])
    for name, program in pair.items():
        try:
            program.check(rows[0].asked, _choices(program, rows[0].choices))
        except InputError as error:
            raise InputError(f"{dataset.name} is not the kind of task that the {name} program takes. {error}") from None
    reach(pair, options, purse)
    costs = costs_for(pair, options)
    _announce(pair, dataset, rows)
    if options.dry_run:
        return cast(GateReport, {})

    out, results = prepare_folder(options.out, COMPARISON), {}
    with Ticker() as ticker:
        for name, program in pair.items():
            for card in program.cards:
                program.models[card.name].meter.endures_unusable = True
            foreign = ForeignCalls(program.lm.meter) if options.module or options.parts else None
            threads = options.threads or max(default_threads(program.models[card.name]) for card in program.cards)
            runner = Runner(program.lm, threads, options.match, ticker, True, foreign, costs=costs)
            ticker.stage(f"Scoring the {name} program", remaining=len(rows) * program.calls_a_model)
            decide = _decider(program, rows, pair["new"].chain.task.renamed)
            results[name] = _by_field(runner.run(decide, rows, risk), risk)

    paths = {"new": str(options.programs[0]), "old": str(options.against)}
    about = {
        name: {"program": paths[name], "model": ", ".join(card.name for card in program.cards), "data": dataset.name}
        for name, program in pair.items()
    }
    meters = [meter for program in pair.values() for meter in _meters(program)]
    report = gate_report(results, about, risk, options.max_drop or 0.0, notes, meters)
    files = write_outputs(out, report, results)
    params = {**paths, "data": dataset.name, "risk": str(risk), "max_drop": report["max_drop"]}
    with tracked(run_name("gate", dataset.name, list(paths.values()), str(risk)), "gate", params) as tracker:
        for row in report["rows"]:
            tracker.child(row["method"], "method", {**about[row["method"]], "method": row["method"]}, row)
        tracker.log({}, {"new_minus_old": report["new_minus_old"], "loses": report["loses"], "calls": report["calls"]})
        tracker.attach(files)
    return report


def _one_of_each(options: CompareOptions) -> tuple[Any, Risk | None]:
    """The data and any risk."""
    given = options.datasets
    sources = list(given) if isinstance(given, list | tuple) else [given]
    if len(options.programs) != 1 or len(sources) > 1:
        raise InputError(conflicts.ONE_PAIR)
    others = (options.methods, options.ablations, options.refusal_rates, options.judge_model, options.instructions)
    settings = (options.temperature, options.max_tokens, options.reasoning)
    if any((*others, options.settings, options.labels, options.trace)) or any(one is not None for one in settings):
        raise InputError(conflicts.AS_MEASURED)
    if not (options.max_drop or 0) >= 0 or (options.limit is not None and options.limit < 1):
        raise InputError("--max-drop is a number from 0, and --limit is at least 1.")
    risks = options.risks
    is_by_field = isinstance(risks, list | tuple) and any(isinstance(one, str) and "=" in one for one in risks)
    parsed = [] if not risks else [parse_risk(cast(Any, risks))] if is_by_field else list(as_typed(risks))
    if len(parsed) > 1:
        raise InputError(conflicts.ONE_PAIR)
    return next(iter(sources), None), next(iter(parsed), None)


def _risk_for(dataset: Dataset, new: Program) -> Risk:
    """Both are scored by the new program's payoffs, or by a row's own."""
    if dataset.task.fields:
        return for_fields(new.risk, dataset, has_table=False)
    return by_row(new.risk, dataset, has_table=new.risk.is_by_label).under(list(dataset.task.labels))


def _announce(pair: Pair, dataset: Dataset, rows: Sequence[Question]) -> None:
    say(f"Data: {dataset.name}, {len(rows):,} rows that neither program was fitted on ({dataset.read_from}).")
    for name, program in pair.items():
        calls = len(rows) * max(len(program.chain.predictors()) // len(program.cards), 1)
        for card in (card for card in program.cards if card != NO_MODEL):
            planned = estimate.estimate(card, calls, rows, dataset.task)
            say(f"The {name} program, on {card.name}. {estimate.describe(planned)}")


def _meters(program: Program) -> list[Meter]:
    meters = [program.models[card.name].meter for card in program.cards]
    memory = memory_of(program)
    return [*meters, memory.embedder.hosted.meter] if memory and memory.embedder and memory.embedder.hosted else meters


def _choices(program: Program, choices: Sequence[str]) -> list[str] | None:
    """Each program has its own labels, whichever the rows have."""
    task = program.chain.task
    return None if task.labels or task.free_text else list(choices)


def _decider(program: Program, rows: Sequence[Question], renamed: Mapping[str, str]) -> Callable[..., Decision]:
    """Its chain alone, so that nothing is logged and no gated tool runs."""
    chain = program.chain.given(program.chain.read_ahead(row.question for row in rows))

    def decide(question: Any, choices: list[str], risk: Risk) -> Decision:
        told = risk.plain if risk.is_by_label else risk  # it decides by its own table
        decision: Decision = chain(question, choices=_choices(program, choices), risk=told)
        if not program.chain.task.fields:
            decision.best_guess = renamed.get(decision["best_guess"], decision.best_guess)
        return decision

    return decide


def _by_field(results: Sequence[Result], risk: Risk) -> list[Result]:
    """A record's fields count one by one, each at its own payoffs and with a share of the cost."""
    risks = as_by_field(risk).by_field
    fields = [
        replace(one, priced=one.stakes(risks[name]), cost=record.cost / len(record.fields))
        for record in results
        if record.fields
        for name, one in record.fields.items()
    ]
    return fields or list(results)
