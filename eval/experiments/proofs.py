"""Put generated problems to models, and grade their proofs: models × ontologies × hops, and variants of the prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, cast

import dspy

from demur.console import say
from demur.data.proof_rows import GROUPS, Graded
from demur.errors import InputError
from demur.eval.experiments.compare import connect_all
from demur.eval.reports.files import prepare_folder
from demur.eval.reports.proofs.analyses import PLAIN
from demur.eval.reports.proofs.report import build_report, write_outputs
from demur.eval.tracking import run_name, tracked
from demur.flags import takes
from demur.kinds import PROOFS
from demur.models import estimate
from demur.models.connect import default_threads, for_run
from demur.models.estimate import spending
from demur.models.meter import Purse
from demur.models.model import Model
from demur.options import ProofOptions
from demur.programs.prover import TASK, Prover, worked_example
from demur.progress import Ticker
from demur.proofs import Problem, generate
from demur.question import Question
from demur.reports import ProofRunReport
from demur.risk import Risk
from demur.threads import ordered_map

EXAMPLES = 8
HOPS = ProofOptions.hops
COUNT, EMBEDDED_COUNT = 100, 10
TOKENS_A_HOP = 80  # about four times a gold proof's: a small model that loops would otherwise write for minutes


@dataclass(frozen=True)
class _Run:
    model: Model
    variant: str
    prover: Prover
    problems: Sequence[Problem]

    @property
    def calls(self) -> int:
        return self.prover.samples * len(self.problems)

    def graded(self, threads: int | None) -> Iterator[Graded]:
        return ordered_map(self._attempt, enumerate(self.problems, 1), threads or default_threads(self.model))

    def _attempt(self, numbered: tuple[int, Problem]) -> Graded:
        number, problem = numbered
        try:
            with self.model.in_use():
                outcome = {"reply": self.prover(question=problem.question).reply, "error": ""}
        except dspy.DSPyError as error:
            outcome = {"reply": "", "error": error.message}
        names = {"id": f"{problem.ontology}-{problem.hops}-{number}", "model": self.model.card.name}
        return Graded.of(names | {"variant": self.variant} | asdict(problem) | outcome)


@takes(ProofOptions)
def run_proofs(options: ProofOptions) -> ProofRunReport:
    """`demur proofs run` as a function. It returns what report.json holds, or nothing after a dry run.

    Example:
        >>> demur.run_proofs(models=["openai/gpt-4o-mini"], hops=[3], count=20)
    """
    stakes = Risk.parse(options.risk)
    if options.vote is not None and options.vote < 2:
        raise InputError("--vote is the number of proofs to sample, at least 2.")
    shared: dict[str, Any] = {"distractors": options.distractors, "order": options.order}
    kinds = [
        shared | {"ontology": o, "hops": h}
        for o, h in product(dict.fromkeys(options.ontologies), dict.fromkeys(options.hops))
    ]
    for kind in kinds:  # before any weights are fetched
        generate(1 if options.count is None else options.count, **kind)
    purse = Purse(options.max_cost)
    lms = [
        for_run(lm, cache=options.cache, purse=purse)
        for lm in connect_all(options.models, options.api_bases, {}, options.generation)
    ]
    count = options.count or (EMBEDDED_COUNT if any(lm.prefills for lm in lms) else COUNT)

    variants: dict[str, tuple[int, bool]] = {PLAIN: (1, False)}
    variants |= {f"vote of {options.vote}": (options.vote, False)} if options.vote else {}
    variants |= {"depth-first": (1, True)} if options.depth_first else {}
    runs: list[_Run] = []
    for lm, kind, (variant, (samples, searches)) in product(lms, kinds, variants.items()):
        problems = list(generate(count, seed=options.seed, **kind))
        longest = TOKENS_A_HOP * (kind["hops"] + 1) * (1 + searches) if lm.prefills and not options.max_tokens else None
        runs.append(
            _Run(lm, variant, Prover(_examples(problems, kind, options.seed, searches), samples, longest), problems)
        )
    for lm in lms:
        own = [run for run in runs if run.model is lm]
        sample = [Question(problem.question) for run in own for problem in run.problems]
        planned = estimate.estimate(
            lm.card, sum(run.calls for run in own), sample, TASK, demos=1.5 * EXAMPLES, reasoned_share=0.3
        )
        estimate.watch(lm, planned)
        say(f"{lm.card.name} on {len(kinds) * count:,} problems, {count:,} of each kind. {estimate.describe(planned)}")
    if options.dry_run:
        return cast(ProofRunReport, {})

    folder, params = (
        prepare_folder(options.out, PROOFS),
        shared | {"seed": options.seed, "count": count, "examples": EXAMPLES},
    )
    title = run_name("proofs", list(options.ontologies), [lm.card.name for lm in lms], stakes)
    with tracked(title, "proofs", params, trace=options.trace) as tracker:
        graded = _grade_all(runs, lms, options.threads, options.max_calls)
        usage = {"calls": sum(lm.meter.paid.calls for lm in lms), "usage": {lm.card.name: spending(lm) for lm in lms}}
        report = cast(ProofRunReport, {**build_report(graded, stakes), **params, **usage})
        files, pictures = write_outputs(folder, report, graded)
        for row in report["runs"]:
            names = {name: row[name] for name in GROUPS}
            metrics = {name: value for name, value in row.items() if name not in names}
            tracker.child(
                run_name("{ontology}, {hops} hops, {variant},".format(**names), None, names["model"], stakes),
                "proof run",
                params | names,
                metrics,
            )
        tracker.log({}, {"calls": report["calls"], **report["checking_all"]})
        tracker.attach(files)
        tracker.attach_pictures(pictures)
    return report


def _examples(problems: Sequence[Problem], kind: dict[str, Any], seed: int, depth_first: bool) -> list[dspy.Example]:
    """Of the same kind as the problems, half of them true, and none of them a problem itself."""
    asked = {problem.question for problem in problems}
    drawn = list(generate(50 * EXAMPLES, seed=f"examples {seed}", **kind))
    pairs = (pair for pair in zip(drawn[::2], drawn[1::2], strict=True) if asked.isdisjoint(p.question for p in pair))
    shown = [problem for pair in pairs for problem in pair][:EXAMPLES]
    if len(shown) < EXAMPLES:
        raise InputError(f"The {kind['ontology']} ontology has too few problems for this --count. Lower it.")
    return list(
        filter(None, (worked_example(p.question, str(p.gold_label).lower(), depth_first=depth_first) for p in shown))
    )


def _grade_all(runs: Sequence[_Run], lms: Sequence[Model], threads: int | None, cap: int | None) -> list[Graded]:
    graded = []
    with Ticker(sum(run.calls for run in runs)) as ticker:
        for run in runs:
            first = run.problems[0]
            ticker.stage(f"{run.model.card.name}, {first.ontology}, {first.hops} hops, {run.variant}")
            run.model.meter.max_calls = cap and cap - sum(lm.meter.paid.calls for lm in lms if lm is not run.model)
            for one in run.graded(threads):
                graded.append(one)
                ticker.reach(ticker.done + run.prover.samples)
    return graded
