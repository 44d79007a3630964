"""The program that `--from` names: what a refit keeps of it, and how it is run beside the new one."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import dspy

from demur import conflicts
from demur.data.columns import Layout
from demur.data.dataset import Dataset, load_dataset, read_labels
from demur.errors import InputError
from demur.eval.scoring.runner import Runner
from demur.models.connect import same_model
from demur.models.embedder import Embedder
from demur.models.model import Model
from demur.options import CompileOptions
from demur.programs.caps import Caps
from demur.programs.chain import Chain
from demur.programs.decision import Decision, Guess
from demur.programs.program import Program, ReplacedSkillWarning, is_by_row, load
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.recall import memory_of
from demur.programs.storage import program_file
from demur.question import Task
from demur.risk import Risk
from demur.stakes import parse_risk


def reopened(options: CompileOptions, module: dspy.Module | None, signals: Iterable[dspy.Module]) -> Program:
    with warnings.catch_warnings(action="ignore", category=ReplacedSkillWarning):  # refitting is the remedy
        risk = options.risk if is_by_row(str(options.from_program)) else None  # else the old one keeps its own
        return load(str(options.from_program), signals=signals, module=module, risk=risk, **options.parts or {})


def following(previous: Program, options: CompileOptions) -> CompileOptions:
    """A refit keeps the program's task, and its risk and caps unless given: it must not quietly drop a guarantee."""
    if previous.chain.task.fields or previous.chain.task.tags:
        raise InputError(conflicts.NO_REFIT)
    if options.data is None and previous.fitted_on.isdisjoint(map(Task().digest, load_dataset().questions)):
        raise InputError("--from needs --data, since this program was not made from the starter questions.")
    chain, has_costs = previous.chain, bool(options.model_cost or options.call_cost)
    if chain.handover and any(stage.cost for stage in chain.handover.stages) and not has_costs:
        raise InputError("A cascade's stages are weighed anew, so --from needs their --model-cost again.")
    task, caps = chain.task, chain.caps or Caps()
    described = read_labels(options.labels, options.layout or Layout())
    if described and not task.labels:
        raise InputError("--from keeps the program's task, and this one has no fixed labels. Leave out --labels.")
    return replace(
        options,
        risk=chain.stakes(options.risk),
        labels={**task.labels, **{name: text for name, text in described.items() if name not in task.labels}},
        free_text=task.free_text,
        instructions=task.instructions,
        max_error=caps.max_error if options.max_error is None else options.max_error,
        max_refusals=caps.max_refusals if options.max_refusals is None else options.max_refusals,
    )


def carried_on(previous: Program, dataset: Dataset, options: CompileOptions) -> tuple[Dataset, Risk]:
    """The program's own task and payoffs, with any labels that are new."""
    task, known = dataset.task, list(previous.chain.task.labels)
    if replace(task, labels=dict(list(task.labels.items())[: len(known)])) != previous.chain.task:
        raise InputError("--from needs data of the program's own kind: options, fixed labels or free text.")
    for new in list(task.labels)[len(known) :]:
        for near in get_close_matches(new, known, 1, 0.85):
            warnings.warn(f"If {new!r} is a slip for {near!r}, correct it: it is learnt as a new label.", stacklevel=2)
    if not (options.layout and options.layout.question_column):  # a log calls every question `question`
        task = replace(task, question_columns=previous.chain.task.question_columns or task.question_columns)
    return replace(dataset, task=task), parse_risk(options.risk).under(list(task.labels))


def to_refit(previous: Program, task: Task, risk: Risk) -> Chain:
    """A copy of its chain, for the task as it is now. A memory is learnt anew, and its advice with it."""
    old = previous.chain
    record = program_file.from_state(previous.dump_state(), "The program")
    parts = program_file.own_parts(old)
    record = record if memory_of(old) else record.model_copy(update={"task": task})
    chain = program_file.to_chain(record, parts, program_file.own_signals(old))
    chain.risk, chain.task = risk, task
    if risk.is_by_label and "expected_value" not in parts:
        chain.expected_value = ExactExpectedValue()
    return chain


def prompts_for(chain: Chain, model: str) -> Chain | None:
    """The stage that this model ran by itself, as a chain. A model that is new to the program gets the first such."""
    own = {
        name: stage
        for name, stage in chain.stages.items()
        if not memory_of(stage) and not getattr(stage.answer, "builds_on_a_guess", False)
    }
    stage = own.get(model) or next(iter(own.values()), None)
    if not stage:
        return None
    settings: dict[str, Any] = {"calibrator": stage.calibrator, "takes_blind_gains": stage.takes_blind_gains}
    return Chain(stage.answer, stage.confidence, chain.expected_value, task=chain.task, risk=chain.risk, **settings)


class AsBefore(dspy.Module):
    """It decides by its own labels and table, whatever the new program has learnt."""

    def __init__(self, chain: Chain, model: Model | None = None) -> None:
        super().__init__()
        self.chain, self.model = chain, model

    def forward(self, question: str, choices: list[str], risk: Risk, guess: Guess | None = None) -> Decision:
        risk = risk.plain if risk.is_by_label else risk
        with self.model.in_use() if self.model else nullcontext():
            decision: Decision = self.chain(question, None if self.chain.task.labels else choices, risk, guess)
        return decision

    def read_ahead(self, questions: Iterable[object]) -> dict[str, Guess]:
        return self.chain.read_ahead(questions)

    given = Chain.given


def as_before(previous: Program, runners: Sequence[Runner], embedder: Embedder | None) -> AsBefore | None:
    """None where the old program's model or embedder is not at hand."""
    chain, cards = previous.chain, previous.cards if previous.calls_a_model else []
    models = {card.name: one.model for card in cards for one in runners if same_model(card, one.model.card)}
    if len(models) < len(cards):
        return None
    chain.models = models
    if (memory := memory_of(chain)) and not memory.embedder:
        for given in (embedder, None):
            with suppress(InputError):
                memory.connect(given)
                break
        else:
            return None
    return AsBefore(chain, next(iter(models.values()), None))
