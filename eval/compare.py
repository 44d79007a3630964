"""The study's grid: models × datasets × methods × wordings × risks, with compiled programs as further rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import dspy

from demur.console import say
from demur.data.columns import Layout
from demur.data.dataset import Dataset, Labels, load_dataset
from demur.data.split import in_traffic_order, shuffled_groups
from demur.errors import InputError
from demur.eval import estimate
from demur.eval.compare_report import build_report, write_outputs
from demur.eval.evr import expected_value_rate
from demur.eval.grid import Cell, Grid
from demur.eval.outputs import prepare_folder
from demur.eval.results import Runner
from demur.eval.tracking import tracked
from demur.models.connect import ModelLike, connect, default_threads, for_run, reconnect, same_model
from demur.models.model import Model
from demur.programs.baselines import ABLATIONS, METHODS, check_method, hand_written
from demur.programs.program import Program, load
from demur.programs.signals import CheckerFunction
from demur.progress import Ticker
from demur.question import Matcher, Question, Task
from demur.risk import ALL_RISKS, PAPER_RISKS, Risk, RiskLike, as_typed
from demur.signatures.steps import WORDING_COUNT

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Comparison:
    """`rows` has one entry for each cell; `report` is what report.json holds. Both are empty after a dry run."""

    rows: list[dict[str, Any]]
    report: dict[str, Any]


def compare(
    datasets: Sequence[Any] | File = (None,),
    *,
    risks: RiskLike | Sequence[RiskLike] | None = None,
    models: Sequence[ModelLike] = (),
    api_bases: Sequence[str] = (),
    methods: Sequence[str] = (),
    programs: Sequence[File] = (),
    wordings: int = WORDING_COUNT,
    limit: int | None = None,
    refusal_rates: bool = False,
    ablations: bool = False,
    judge_model: ModelLike = None,
    judge_api_base: str | None = None,
    seed: int = 0,
    out: File = "compared",
    layout: Layout | None = None,
    labels: Labels = None,
    free_text: bool = False,
    match: Matcher | None = None,
    instructions: str = "",
    reasoning: bool | None = None,
    threads: int | None = None,
    max_calls: int | None = None,
    dry_run: bool = False,
    cache: bool = True,
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float | None = None,
    trace: bool = False,
    signals: Sequence[dspy.Module | CheckerFunction] = (),
) -> Comparison:
    """`demur compare` as a function. Each flag that repeats is a list here, named in the plural."""
    stakes = as_typed(risks or PAPER_RISKS)
    stakes |= {risk: typed for risk, typed in as_typed(ALL_RISKS).items() if refusal_rates and risk not in stakes}
    names = list(dict.fromkeys([*(methods or METHODS), *(("no-risk", "chain", *ABLATIONS) if ablations else ())]))
    names = [name for name in names if not (programs and name == "compiled")]
    for name in names:
        check_method(name)
    if not 1 <= wordings <= WORDING_COUNT or (limit is not None and limit < 1):
        raise InputError(f"--wordings is from 1 to {WORDING_COUNT}, and --limit is at least 1.")
    compiled = _load_programs(programs, signals)
    if compiled:  # the hand-written methods are told as much about the task as the program is
        task = next(iter(compiled.values())).chain.task
        labels, free_text, instructions = (
            labels or task.labels,
            free_text or task.free_text,
            instructions or task.instructions,
        )
    free_text = free_text or bool(match)
    loaded = [
        load_dataset(data, layout=layout, labels=labels, free_text=free_text, instructions=instructions, seed=seed)
        for data in ([datasets] if isinstance(datasets, str | os.PathLike) else datasets or [None])
    ]

    settings = {"temperature": temperature, "max_tokens": max_tokens, "timeout": timeout}
    lms = [for_run(lm, cache=cache) for lm in connect_all(models, api_bases, compiled, settings)]
    ticker, grids = Ticker(), []
    for lm, dataset in product(lms, loaded):
        reasons = lm.reasons(reasoning)
        if "chain-sees-reasoning" in names and not reasons:
            raise InputError("chain-sees-reasoning has nothing to see without reasoning. Add --reasoning.")
        questions, left_out = _unfitted(dataset, compiled, seed)
        cells = _cells(dataset, names, wordings, list(stakes), reasons, _programs_for(lm, lms, compiled))
        runner = Runner(lm, threads or default_threads(lm), match, ticker)
        grids.append(Grid(runner, dataset, questions[:limit], left_out, stakes, reasons, cells))
    judge = None
    if judge_model is not None:
        address = judge_api_base or (api_bases[0] if len(api_bases) == 1 and isinstance(judge_model, str) else None)
        judge = for_run(connect(judge_model, None if address == "none" else address, timeout=timeout), cache=cache)

    _announce(grids, judge, max_calls)
    if dry_run:
        return Comparison([], {})
    return _run(grids, judge, prepare_folder(out), seed, max_calls, trace)


def _run(grids: Sequence[Grid], judge: Model | None, out: Path, seed: int, cap: int | None, trace: bool) -> Comparison:
    lms = list(dict.fromkeys([*(grid.runner.model for grid in grids), *([judge] if judge else [])]))

    def allow_what_is_left(lm: Model) -> None:
        lm.meter.max_calls = cap and cap - sum(other.meter.paid.calls for other in lms if other is not lm)

    settings = {"seed": seed, "judge": judge and judge.card.name}
    title = "compare " + ", ".join(dict.fromkeys(Path(grid.dataset.name).name for grid in grids))
    with tracked(title, "compare", settings, trace=trace) as tracker:
        with grids[0].runner.ticker as ticker:
            for index, grid in enumerate(grids):
                allow_what_is_left(grid.runner.model)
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
            params = {name: row[name] for name in ("model", "data", "method", "wording", "risk", "reasoning")}
            name = f"{row['method']} {row['risk']}" + (f" wording {row['wording']}" if row["wording"] else "")
            metrics = {key: value for key, value in row.items() if key not in params}
            params["wording"] = row["wording"] or "own"  # left empty, MLflow would plot it as 1.01
            tracker.child(name, "cell", params | settings | {"data_fingerprint": fingerprints[row["data"]]}, metrics)
        tracker.log({}, {"calls": report["calls"]})
        tracker.attach(files)
        tracker.attach_pictures(pictures)
    return Comparison(report["rows"], report)


def _load_programs(paths: Sequence[File], signals: Sequence[dspy.Module | CheckerFunction]) -> dict[str, Program]:
    names = ["compiled"] if len(paths) == 1 else [f"compiled:{os.fspath(path)}" for path in paths]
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
        card, task = grid.runner.model.card, grid.dataset.task
        say(estimate.describe(estimate.estimate(card, grid.calls, grid.questions, task, reasoned_share=grid.reasoning)))
    if judge and (replies := sum(len(g.questions) * len(g.cells) for g in grids if g.reasoning)):
        sample = [Question("x" * estimate.REASONED_REPLY_TOKENS * estimate.CHARACTERS_PER_TOKEN)]
        say("The judge: " + estimate.describe(estimate.estimate(judge.card, replies, sample, Task(), demos=0.7)))
    if max_calls and max_calls < sum(grid.calls for grid in grids):
        say(
            "Unless the cache covers the difference, --max-calls will stop this run before it has results; see --limit."
        )
