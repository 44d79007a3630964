"""The study's grid: models × datasets × methods × wordings × risks, with compiled programs as further rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any, cast

import dspy

from demur.console import say
from demur.data.columns import InformedLayout, Layout
from demur.data.dataset import Dataset, load_dataset
from demur.data.split import in_traffic_order, shuffled_groups
from demur.errors import InputError
from demur.eval.experiments.evr import expected_value_rate
from demur.eval.experiments.grid import Cell, Grid
from demur.eval.reports.compare.report import build_report, write_outputs
from demur.eval.reports.files import prepare_folder
from demur.eval.reports.tables import Fields
from demur.eval.scoring.runner import Runner
from demur.eval.tracking import run_name, tracked
from demur.flags import takes
from demur.models import estimate
from demur.models.connect import ModelLike, connect, default_threads, for_run, reconnect, same_model
from demur.models.meter import Purse
from demur.models.model import Model
from demur.options import CompareOptions, File
from demur.programs.baselines import ABLATIONS, METHODS, check_method, hand_written
from demur.programs.program import Program, load, read_state
from demur.programs.signals.own import CheckerFunction
from demur.programs.storage import program_file
from demur.progress import Ticker
from demur.question import Question, Task
from demur.reports import CompareReport, GridRow
from demur.risk import ALL_RISKS, PAPER_RISKS, Risk, as_typed
from demur.signatures.steps import WORDING_COUNT


@dataclass(frozen=True)
class Comparison:
    """`rows` has one entry for each cell; `report` is what report.json holds. Both are empty after a dry run."""

    rows: list[GridRow]
    report: CompareReport


@takes(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """`demur compare` as a function. Each flag that repeats is a list here, named in the plural."""
    stakes = as_typed(options.risks or PAPER_RISKS)
    if options.refusal_rates:
        stakes |= {risk: typed for risk, typed in as_typed(ALL_RISKS).items() if risk not in stakes}
    names = _method_names(options)
    if not 1 <= options.wordings <= WORDING_COUNT or (options.limit is not None and options.limit < 1):
        raise InputError(f"--wordings is from 1 to {WORDING_COUNT}, and --limit is at least 1.")
    compiled = _load_programs(options.programs, options.signals)
    if by_label := {program.risk.given(Risk(1, 0)) for program in compiled.values()} - {Risk(1, 0)}:
        if len(by_label) > 1:
            raise InputError("These programs have different payoffs by label, so they cannot be scored side by side.")
        stakes = {next(iter(by_label)).given(risk): typed for risk, typed in stakes.items()}
    loaded = _load_datasets(options, next((program.chain.task for program in compiled.values()), Task()))

    connected = connect_all(options.models, options.api_bases, compiled, options.generation)
    purse = Purse(options.max_cost)
    lms, ticker, grids = [for_run(lm, cache=options.cache, purse=purse) for lm in connected], Ticker(), []
    for lm, dataset in product(lms, loaded):
        reasons = lm.reasons(options.reasoning)
        if "chain-sees-reasoning" in names and not reasons:
            raise InputError("chain-sees-reasoning has nothing to see without reasoning. Add --reasoning.")
        questions, left_out = _unfitted(dataset, compiled, options.seed)
        cells = _cells(dataset, names, options.wordings, list(stakes), reasons, _programs_for(lm, lms, compiled))
        runner = Runner(lm, options.threads or default_threads(lm), options.match, ticker)
        grids.append(Grid(runner, dataset, questions[: options.limit], left_out, stakes, reasons, cells))
    judge = _judge(options, purse)

    _announce(grids, judge, options.max_calls)
    if options.dry_run:
        return Comparison([], cast(CompareReport, {}))
    return _run(grids, judge, prepare_folder(options.out), options.seed, options.max_calls, options.trace)


def _method_names(options: CompareOptions) -> list[str]:
    wanted = [*(options.methods or METHODS), *(("no-risk", "chain", *ABLATIONS) if options.ablations else ())]
    names = [name for name in dict.fromkeys(wanted) if not (options.programs and name == "compiled")]
    for name in names:
        check_method(name)
    return names


def _load_datasets(options: CompareOptions, task: Task) -> list[Dataset]:
    """The hand-written methods are told as much about the task as a program is."""
    load_one = partial(
        load_dataset,
        layout=InformedLayout.of(options.layout or Layout(), remembered=task.question_columns),
        labels=options.labels or task.labels,
        free_text=options.free_text or task.free_text or bool(options.match),
        instructions=options.instructions or task.instructions,
        seed=options.seed,
    )
    sources = options.datasets
    return [load_one(data) for data in ([sources] if isinstance(sources, str | os.PathLike) else sources or [None])]


def _judge(options: CompareOptions, purse: Purse) -> Model | None:
    if options.judge_model is None:
        return None
    shares_address = len(options.api_bases) == 1 and isinstance(options.judge_model, str)
    address = options.judge_api_base or (options.api_bases[0] if shares_address else None)
    judge = connect(options.judge_model, None if address == "none" else address, timeout=options.timeout)
    return for_run(judge, cache=options.cache, purse=purse)


def _run(grids: Sequence[Grid], judge: Model | None, out: Path, seed: int, cap: int | None, trace: bool) -> Comparison:
    lms = list(dict.fromkeys([*(grid.runner.model for grid in grids), *([judge] if judge else [])]))

    def allow_what_is_left(lm: Model) -> None:
        lm.meter.max_calls = cap and cap - sum(other.meter.paid.calls for other in lms if other is not lm)

    settings = {"seed": seed, "judge": judge and judge.card.name}
    data, models = ([grid.names[part] for grid in grids] for part in ("data", "model"))
    title = run_name("compare", data, models, list(grids[0].risks.values()))
    with tracked(title, "compare", settings, trace=trace) as tracker:
        with grids[0].runner.ticker as ticker:
            for index, grid in enumerate(grids):
                allow_what_is_left(grid.runner.model)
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


def _load_programs(paths: Sequence[File], signals: Sequence[dspy.Module | CheckerFunction]) -> dict[str, Program]:
    names = ["compiled"] if len(paths) == 1 else [f"compiled:{os.fspath(path)}" for path in paths]
    for path in paths:
        saved = program_file.from_state(read_state(path), os.fspath(path))
        if saved.handover or saved.answer.kind == "module":
            raise InputError(
                f"{path} is a cascade or guards a module of your own, and compare runs one model on questions. "
                "To score it on new rows, use `demur compile --from`: its report shows it as 'previous'."
            )
    return {name: load(path, signals=signals) for name, path in zip(names, paths, strict=True)}


def connect_all(
    models: Sequence[ModelLike], api_bases: Sequence[str], programs: Mapping[str, Program], settings: dict[str, Any]
) -> list[Model]:
    """With no model named, the programs' own models; with no programs either, the embedded one."""
    cards = {program.card.name: program.card for program in programs.values()}
    wanted = list(models or cards or [None])
    if len(api_bases) not in (0, 1, len(wanted)):
        raise InputError("Give --api-base once for all models, or once for each (`none` for a hosted one).")
    lms = []
    for model, address in zip(wanted, cycle(api_bases or ["none"])):
        reach = partial(reconnect, cards[model]) if isinstance(model, str) and model in cards else connect
        lms.append(reach(model, None if address == "none" else address, **settings))
    return lms


def _programs_for(lm: Model, lms: Sequence[Model], programs: Mapping[str, Program]) -> dict[str, Program]:
    """A program runs on its own model if that is in the grid, and otherwise on all of them, with a warning."""
    bound = {}
    for name, program in programs.items():
        if same_model(lm.card, program.card) or not any(same_model(other.card, program.card) for other in lms):
            bound[name] = Program(program.chain, program.card, lm=lm)
    return bound


def _unfitted(dataset: Dataset, programs: Mapping[str, Program], seed: int) -> tuple[list[Question], int]:
    """The evaluation questions, shuffled, without any that a program was fitted on; and how many those were."""
    questions = in_traffic_order(shuffled_groups(dataset.held_out or dataset.questions, dataset.task, seed))
    fitted = frozenset().union(*(program.fitted_on for program in programs.values()))
    unseen = [question for question in questions if dataset.task.digest(question) not in fitted]
    if not unseen:
        raise InputError(f"A --program was fitted on every question of {dataset.name}. Compare on other data.")
    for name, program in programs.items():
        try:
            program.check(unseen[0].question, list(unseen[0].choices))
        except InputError as error:
            raise InputError(f"{dataset.name} is not the kind of task that {name!r} was made for. {error}") from None
    return unseen, len(questions) - len(unseen)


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
