"""Learn a program and score it on held-out questions. Run as a script, this is `demur compile`."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

if __name__ == "__main__":  # before the slow imports, so that --help and mistakes in the flags answer at once
    import sys

    from demur.cli.app import main

    main(["compile", *sys.argv[1:]])

import dspy

from demur.console import say
from demur.data.columns import Layout
from demur.data.dataset import Labels, load_dataset
from demur.data.split import split
from demur.errors import InputError
from demur.eval.compile_report import held_out_report, write_outputs
from demur.eval.outputs import prepare_folder
from demur.eval.results import Runner
from demur.eval.tracking import tracked
from demur.models.connect import ModelLike, connect, default_threads, for_run, reconnect
from demur.optimize.candidates import Signal, sort_signals
from demur.optimize.certify import checked_caps, fewest_answers, rows_for_refusals
from demur.optimize.dspy_optimizers import OPTIMIZERS
from demur.optimize.finish import unseen_by
from demur.optimize.job import DEFAULT_OPTIMIZER, Job, trial_fields
from demur.optimize.plan import announce
from demur.optimize.presets import LONGEST_WITH_SIGNALS, Budget, preset_for
from demur.programs import saved
from demur.programs.program import Program, load
from demur.progress import Ticker
from demur.proofs.grading import split_question
from demur.question import Matcher, Task
from demur.risk import Risk, RiskLike
from demur.serving.export import log_program


@dataclass(frozen=True)
class Compiled:
    """`report` is what report.json holds. A dry run has no program, and reports only its plan."""

    program: Program | None
    report: dict[str, Any]


def compile(
    data: Any = None,
    *,
    risk: RiskLike | None = None,
    model: ModelLike = None,
    api_base: str | None = None,
    auto: str | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] = "compiled",
    test_data: Any = None,
    layout: Layout | None = None,
    labels: Labels = None,
    free_text: bool = False,
    match: Matcher | None = None,
    instructions: str = "",
    reasoning: bool | None = None,
    optimizer: str = DEFAULT_OPTIMIZER,
    demos: bool = True,
    from_program: str | os.PathLike[str] | None = None,
    parts: Mapping[str, dspy.Module] | None = None,
    threads: int | None = None,
    max_calls: int | None = None,
    dry_run: bool = False,
    cache: bool = True,
    storage: str | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float | None = None,
    trace: bool = False,
    max_error: float | None = None,
    max_refusals: float | None = None,
    signals: Sequence[Signal] = (),
    call_cost: float = 0,
    validation_rows: int | None = None,
    test_rows: int | None = None,
) -> Compiled:
    """`demur compile` as a function: each argument is the flag of the same name.

    `data` may also be a DataFrame or a list of `dspy.Example`. `parts` puts the user's own modules in place of the
    skills `answer`, `confidence` or `expected_value`. `signals` holds names of built-in signals, the user's own
    modules, and functions from a question and a reply to a number.
    """
    parts = dict(parts or {})
    _check_choices(optimizer, parts, storage, demos, from_program, bool(instructions or labels))
    own, asked_for = sort_signals(signals)
    previous = load(from_program, signals=own.values(), **parts) if from_program else None
    if previous and (caps := previous.chain.caps):  # a refit must not quietly drop a guarantee
        max_error = caps.max_error if max_error is None else max_error
        max_refusals = caps.max_refusals if max_refusals is None else max_refusals
    max_error, max_refusals = checked_caps(max_error, max_refusals)
    if max_error is not None and "expected_value" in parts:
        raise InputError("--max-error decides by a certified threshold, so it cannot use your expected_value part.")
    if not 0 <= call_cost < math.inf:
        raise InputError(f"--call-cost is what one call costs in the units of the payoffs, from 0; got {call_cost:g}.")
    if asked_for and (optimizer != DEFAULT_OPTIMIZER or (previous and len(own) < len(asked_for))):
        raise InputError("--signal needs the default optimizer's search, so it does not go with --optimizer or --from.")
    stakes = previous.risk if previous and risk is None else Risk.parse(risk)
    if previous:
        if data is None and previous.fitted_on.isdisjoint(map(Task().digest, load_dataset().questions)):
            raise InputError("--from needs --data, since this program was not made from the starter questions.")
        task, previous.chain.risk = previous.chain.task, stakes
        labels, free_text, instructions = task.labels, task.free_text, task.instructions
    dataset = load_dataset(
        data,
        test_data,
        layout=layout,
        labels=labels,
        free_text=free_text or bool(match),
        instructions=instructions,
        seed=seed,
    )
    if previous and dataset.task != previous.chain.task:
        raise InputError("--from needs data of the program's own kind: options, fixed labels or free text.")

    if all(split_question(row.question) for row in dataset.questions[:20]):
        if optimizer == DEFAULT_OPTIMIZER and not previous and not parts and "proof" not in asked_for:
            signals, asked_for = [*signals, "proof"], [*asked_for, "proof"]
    elif "proof" in asked_for:
        raise InputError("--signal proof needs problems such as `demur proofs generate` prints.")

    reach = partial(reconnect, previous.card) if previous else connect
    connected = reach(model, api_base, temperature=temperature, max_tokens=max_tokens, timeout=timeout)
    embedded = connected.prefills
    auto = auto or ("light" if embedded else "medium")
    preset = preset_for(auto, embedded=embedded, validation=validation_rows, test=test_rows)
    preset = replace(preset, trials=1 if previous else preset.trials + len(asked_for) + len(own))
    to_certify = 0 if max_error is None else max(2 * preset.rows.validation, 4 * fewest_answers(max_error))
    if_spare = 0 if max_refusals is None else max(rows_for_refusals(max_refusals) - preset.rows.validation, 0)
    rows = split(dataset, preset.rows, seed, to_certify, if_spare=if_spare)
    rows = unseen_by(rows, previous) if previous else rows
    # Under a cap on calls, room for long decisions would come out of the rows.
    longest = LONGEST_WITH_SIGNALS if asked_for or (auto != "light" and max_calls is None) else 3
    frequent = 0 if max_error is None and max_refusals is None else len(rows.frequent)
    budget = Budget(preset, rows.sizes, embedded, longest, len(rows.certify) + frequent).within(max_calls)
    rows = replace(rows.cut(budget.rows), certify=rows.certify[: max(budget.certify - frequent, 0)])

    ticker = Ticker(budget.likely())
    metered = for_run(connected, max_calls=max_calls, cache=cache)
    runner = Runner(metered, threads or default_threads(connected), match, ticker)
    reasons = connected.reasons(reasoning)
    chain = previous.chain if previous else None
    job = Job(dataset, rows, stakes, runner, budget, auto, seed, reasons, optimizer, demos, storage, chain, parts)
    job = replace(job, signals=signals, call_cost=call_cost, max_error=max_error, max_refusals=max_refusals)
    plan = announce(job, max_calls)
    if dry_run:
        return Compiled(None, plan)
    return _run(job, plan, prepare_folder(out), previous, trace)


def _run(job: Job, plan: dict[str, Any], out: Path, previous: Program | None, trace: bool) -> Compiled:
    model, task = job.runner.model, job.dataset.task
    settings = job.settings | {f"split_{name}": rows for name, rows in plan["split"].items()}
    with tracked(f"compile {job.risk}", "compile", settings | {"study": job.study_name}, trace=trace) as tracker:
        with job.runner.ticker:
            found, caps = job.apply_caps(job.find_program(tracker))
            results = job.score_on_test(found)

        fitted_on = {task.digest(row) for row in (*job.split.train, *job.split.validation, *job.split.certify)}
        program = Program(found.winner, model.card, fitted_on | set(previous.fitted_on if previous else ()))
        program.lm = model.without_run()
        trials = [{"trial": t.number + 1, **t.settings, "pruned": t.pruned, **trial_fields(t)} for t in found.trials]
        search = {"chosen": found.chosen + 1, "ran_out_of_calls": found.ran_out, "trials": trials}
        doubts = next(trial for trial in found.trials if trial.number == found.chosen).assessment.doubts
        failures = {t.assessment.failure: t.number + 1 for t in found.trials if t.assessment.failure}
        doubts = [*doubts, *(f"Trial {number} failed on most questions. {cause}" for cause, number in failures.items())]
        for doubt in doubts:
            say(f"Warning, from the validation split: {doubt}")
        report = held_out_report(
            plan | {"search": search, "caps": caps, "warnings": doubts}, results, program, job.risk, model
        )
        files, pictures = write_outputs(out, program, report, results, job.risk)

        for name, fields in report["methods"].items():
            tracker.child(name, "method", job.settings | {"method": name}, fields)
        tracker.log({}, {**report["methods"]["compiled"], "calls": report["calls"]})
        tracker.attach(files)
        tracker.attach_pictures(pictures)
        if not job.parts and not saved.own_signals(found.winner):  # the user's own code is never saved
            log_program(program, tracker.run_id)
    return Compiled(program, report)


def _check_choices(
    optimizer: str,
    parts: Mapping[str, object],
    storage: object,
    demos: bool,
    from_program: object,
    describes_task: bool,
) -> None:
    saved.check_skills(parts)
    if optimizer != DEFAULT_OPTIMIZER and optimizer not in OPTIMIZERS:
        raise InputError(f"--optimizer is one of {', '.join((DEFAULT_OPTIMIZER, *OPTIMIZERS))}, not {optimizer!r}.")
    if optimizer != DEFAULT_OPTIMIZER and (parts or storage or from_program):
        raise InputError("--storage, --from and your own parts work only with the default optimizer.")
    if optimizer != DEFAULT_OPTIMIZER and not demos:
        raise InputError(f"--no-demos needs the default optimizer: {optimizer} may copy your text into its prompts.")
    if from_program and (describes_task or not demos or storage):
        raise InputError(
            "--from keeps the program's prompts, so it takes no --instructions, --labels, --no-demos or --storage."
        )
