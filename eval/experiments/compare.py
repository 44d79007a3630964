"""The study's grid: models × datasets × methods × wordings × risks, with compiled programs as further rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, cast

from demur import conflicts
from demur.console import say
from demur.data.columns import InformedLayout, Layout
from demur.data.dataset import Dataset, load_dataset
from demur.data.module_rows import module_data
from demur.errors import InputError
from demur.eval.experiments.evr import expected_value_rate
from demur.eval.experiments.gate import gate
from demur.eval.experiments.grid import Cell, Grid
from demur.eval.experiments.programs import connect_all as connect_all
from demur.eval.experiments.programs import costs_of, load_programs, programs_for, unfitted
from demur.eval.reports.compare.report import build_report, write_outputs
from demur.eval.reports.files import prepare_folder
from demur.eval.reports.tables import Fields
from demur.eval.scoring.runner import Runner
from demur.eval.tracking import run_name, tracked
from demur.flags import takes
from demur.kinds import COMPARISON
from demur.models import estimate
from demur.models.connect import connect, default_threads, for_run
from demur.models.foreign import ForeignCalls
from demur.models.meter import Purse
from demur.models.model import Model
from demur.options import CompareOptions, CompileOptions
from demur.programs.baselines import ABLATIONS, METHODS, check_method, hand_written
from demur.programs.program import Program
from demur.programs.skills.module import module_of
from demur.programs.skills.recall import memory_of
from demur.progress import Ticker
from demur.question import Question, Task
from demur.reports import CompareReport, GridRow
from demur.risk import ALL_RISKS, PAPER_RISKS, Risk
from demur.signatures.steps import WORDING_COUNT
from demur.stakes import as_typed


@dataclass(frozen=True)
class Comparison:
    """`rows` has one entry for each cell; `report` is what report.json holds. Both are empty after a dry run.

    With `against`, the rows are the new program's and the old one's, and the report is a `GateReport`.
    """

    rows: list[GridRow]
    report: CompareReport


@takes(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """`demur compare` as a function. Each flag that repeats is a list here, named in the plural.

    Example:
        >>> rows = demur.compare(["questions.csv"], risks=["1,-8"], programs=["compiled"], limit=200).rows
        >>> {row["method"]: row["S"] for row in rows}
        >>> demur.compare("held_out.csv", programs=["new"], against="old").report["loses"]
        False
    """
    if options.against:
        report: Any = gate(options)
        return Comparison(report.get("rows", []), report)
    if options.max_drop is not None or options.model_cost or options.call_cost:
        raise InputError(conflicts.FOR_A_GATE)
    stakes = as_typed(options.risks or PAPER_RISKS)
    if options.refusal_rates:
        stakes |= {risk: typed for risk, typed in as_typed(ALL_RISKS).items() if risk not in stakes}
    names = _method_names(options)
    if not 1 <= options.wordings <= WORDING_COUNT or (options.limit is not None and options.limit < 1):
        raise InputError(f"--wordings is from 1 to {WORDING_COUNT}, and --limit is at least 1.")
    compiled, addresses = load_programs(options)
    if by_label := {program.risk.given(Risk(1, 0)) for program in compiled.values()} - {Risk(1, 0)}:
        if len(by_label) > 1:
            raise InputError("These programs have different payoffs by label, so they cannot be scored side by side.")
        stakes = {next(iter(by_label)).given(risk): typed for risk, typed in stakes.items()}
    loaded = _load_datasets(options, next(iter(compiled.values()), None))

    connected = connect_all(options.models, addresses, compiled, options.generation)
    purse, costs = Purse(options.max_cost), costs_of(compiled)
    for memory in filter(None, map(memory_of, compiled.values())):
        memory.join_run(purse, cache=options.cache)
    lms, ticker, grids = [for_run(lm, cache=options.cache, purse=purse) for lm in connected], Ticker(), []
    for lm, dataset in product(lms, loaded):
        reasons = lm.reasons(options.reasoning)
        if "chain-sees-reasoning" in names and not reasons:
            raise InputError("chain-sees-reasoning has nothing to see without reasoning. Add --reasoning.")
        questions, left_out = unfitted(dataset, compiled, options.seed)
        cells = _cells(dataset, names, options.wordings, list(stakes), reasons, programs_for(lm, lms, compiled))
        foreign = ForeignCalls(lm.meter) if options.module or options.parts else None
        threads, by_model = options.threads or default_threads(lm), len(lms) > 1 or bool(foreign or costs.named)
        runner = Runner(lm, threads, options.match, ticker, by_model, foreign, costs=costs)
        grids.append(Grid(runner, dataset, questions[: options.limit], left_out, stakes, reasons, cells))
    judge = _judge(options, purse)

    _announce(grids, judge, options.max_calls)
    if options.dry_run:
        return Comparison([], cast(CompareReport, {}))
    return _run(grids, judge, prepare_folder(options.out, COMPARISON), options.seed, options.max_calls, options.trace)


def _method_names(options: CompareOptions) -> list[str]:
    wanted = [*(options.methods or METHODS), *(("no-risk", "chain", *ABLATIONS) if options.ablations else ())]
    names = [name for name in dict.fromkeys(wanted) if not (options.programs and name == "compiled")]
    for name in names:
        check_method(name)
    return names


def _load_datasets(options: CompareOptions, program: Program | None) -> list[Dataset]:
    """The hand-written methods are told as much about the task as a program is."""
    task, given = program.chain.task if program else Task(), options.datasets
    sources = [given] if isinstance(given, str | os.PathLike) else given or [None]
    if skill := module_of(program):
        reading: dict[str, Any] = {name: getattr(options, name) for name in ("layout", "metric", "pass_mark")}
        each = (CompileOptions(data, labels=task.labels, instructions=task.instructions, **reading) for data in sources)
        return [module_data(skill.module, one, skill)[1] for one in each]
    load_one = partial(
        load_dataset,
        layout=InformedLayout.of(options.layout or Layout(), remembered=task.question_columns),
        labels=options.labels or task.labels,
        free_text=options.free_text or task.free_text or bool(options.match),
        instructions=options.instructions or task.instructions,
        seed=options.seed,
    )
    return [load_one(data) for data in sources]


def _judge(options: CompareOptions, purse: Purse) -> Model | None:
    if options.judge_model is None:
        return None
    shares_address = len(options.api_bases) == 1 and isinstance(options.judge_model, str)
    address = options.judge_api_base or (options.api_bases[0] if shares_address else None)
    judge = connect(options.judge_model, None if address == "none" else address, timeout=options.timeout)
    return for_run(judge, cache=options.cache, purse=purse)


def _run(grids: Sequence[Grid], judge: Model | None, out: Path, seed: int, cap: int | None, trace: bool) -> Comparison:
    lms = list(dict.fromkeys([*(grid.runner.model for grid in grids), *([judge] if judge else [])]))

    def allow_what_is_left(*called: Model) -> None:
        for lm in called if cap else ():
            left = (cap or 0) - sum(other.meter.paid.calls for other in lms)
            lm.meter.max_calls = lm.meter.paid.calls + left // len(called)

    settings = {"seed": seed, "judge": judge and judge.card.name}
    data, models = ([grid.names[part] for grid in grids] for part in ("data", "model"))
    title = run_name("compare", data, models, list(grids[0].risks.values()))
    with tracked(title, "compare", settings, trace=trace) as tracker:
        with grids[0].runner.ticker as ticker:
            for index, grid in enumerate(grids):
                cards = {
                    card for cell in grid.cells for card in getattr(cell.module, "cards", ()) if cell.wording is None
                }
                allow_what_is_left(
                    *(lm for lm in lms if lm is grid.runner.model or (lm.card in cards and lm is not judge))
                )
                if trace and tracker.run_id:
                    grid.runner.tracer.start({"test": grid.questions})
                    grid.runner.tracer.name((cell.method, cell.module) for cell in grid.cells)
                grid.run(sum(later.calls for later in grids[index + 1 :]))
                if judge:
                    ticker.stage("Judging the reasoning")
                    allow_what_is_left(judge)
                    for cell in grid.cells:
                        cell.judged = expected_value_rate(cell.results, judge, default_threads(judge))

        report = build_report(grids, lms, settings)
        files, pictures = write_outputs(out, report, grids)
        fingerprints = {grid.dataset.name: grid.dataset.fingerprint for grid in grids}
        for row in report["rows"]:
            params = {
                name: cast(Fields, row)[name] for name in ("model", "data", "method", "wording", "risk", "reasoning")
            }
            method = row["method"] + (f" wording {row['wording']}" if row["wording"] else "")
            name = run_name(method, row["data"], row["model"], row["risk"])
            metrics = {key: value for key, value in row.items() if key not in params}
            params["wording"] = row["wording"] or "own"  # left empty, MLflow would plot it as 1.01
            tracker.child(name, "cell", params | settings | {"data_fingerprint": fingerprints[row["data"]]}, metrics)
        tracker.log({}, {"calls": report["calls"]})
        tracker.attach(files)
        tracker.attach_pictures(pictures)
    return Comparison(report["rows"], report)


def _cells(
    dataset: Dataset,
    methods: Sequence[str],
    wordings: int,
    risks: Sequence[Risk],
    reasoning: bool,
    programs: Mapping[str, Program],
) -> list[Cell]:
    cells = []
    for risk in risks:
        cells += [Cell(name, None, risk, program) for name, program in programs.items()]
        for name, wording in product(methods, range(wordings)):
            module = hand_written(name, dataset.task, wording=wording, reasoning=reasoning)
            cells.append(Cell(name, wording + 1, risk, module))
    return cells


def _announce(grids: Sequence[Grid], judge: Model | None, max_calls: int | None) -> None:
    for grid in grids:
        left_out = f" ({grid.left_out} left out: a program was fitted on them)" if grid.left_out else ""
        say("{model} on {data}: ".format(**grid.names) + f"{len(grid.questions):,} questions{left_out}.")
        lm, task = grid.runner.model, grid.dataset.task
        planned = estimate.estimate(lm.card, grid.calls, grid.questions, task, reasoned_share=grid.reasoning)
        say(estimate.describe(estimate.watch(lm, planned)))
    if judge and (replies := sum(len(g.questions) * len(g.cells) for g in grids if g.reasoning)):
        sample = [Question("x" * estimate.REASONED_REPLY_TOKENS * estimate.CHARACTERS_PER_TOKEN)]
        planned = estimate.estimate(judge.card, replies, sample, Task(), demos=0.7)
        say("The judge: " + estimate.describe(estimate.watch(judge, planned)))
    if max_calls and max_calls < sum(grid.calls for grid in grids):
        say(
            "Unless the cache covers the difference, --max-calls will stop this run before it has results; see --limit."
        )
