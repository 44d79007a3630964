"""The program that `--from` names: what a refit keeps of it, and how it is run beside the new one."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import dspy

from demur import conflicts
from demur.data.columns import Layout
from demur.data.dataset import Dataset, load_dataset, read_labels
from demur.data.labels import with_new_names
from demur.errors import InputError
from demur.eval.scoring.runner import Runner
from demur.models.connect import same_model
from demur.models.embedder import Embedder
from demur.models.model import Model
from demur.options import CompileOptions
from demur.payoffs import LabelRisk
from demur.programs.caps import Caps
from demur.programs.chain import Chain
from demur.programs.decision import Decision, Guess
from demur.programs.program import Program, ReplacedSkillWarning, is_by_row, load
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.recall import memory_of
from demur.programs.storage import program_file
from demur.question import Task
from demur.risk import Risk
from demur.stakes import EVERY, by_name, parse_risk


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
    if unknown := set(options.rename) - set(task.labels):
        raise InputError(f"--rename: The program has no label {min(unknown)!r}. It has {', '.join(task.labels)}.")
    return replace(
        options,
        risk=chain.stakes(options.risk),
        labels={**task.labels, **{name: text or task.labels.get(name, "") for name, text in described.items()}},
        free_text=task.free_text,
        instructions=task.instructions,
        max_error=caps.max_error if options.max_error is None else options.max_error,
        max_refusals=caps.max_refusals if options.max_refusals is None else options.max_refusals,
    )


def carried_on(previous: Program, dataset: Dataset, options: CompileOptions) -> tuple[Dataset, Risk]:
    """The program's own task and payoffs, with any labels that are new."""
    task, old = dataset.task, previous.chain.task
    known = list(with_new_names(old.labels, task.renamed))
    if (
        list(task.labels)[: len(known)] != known
        or replace(task, labels=old.labels) != old
        or bool(task.labels) != bool(known)
    ):
        raise InputError("--from needs data of the program's own kind: options, fixed labels or free text.")
    for new in list(task.labels)[len(known) :]:
        for near in get_close_matches(new, known, 1, 0.85):
            warnings.warn(f"If {new!r} is a slip for {near!r}, correct it: it is learnt as a new label.", stacklevel=2)
    if not (options.layout and options.layout.question_column):  # a log calls every question `question`
        task = replace(task, question_columns=previous.chain.task.question_columns or task.question_columns)
    return replace(dataset, task=task), _renamed(parse_risk(options.risk), task.renamed).under(list(task.labels))


def as_renames(given: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    flags = [given] if isinstance(given, str) else given
    renames = dict(flags) if isinstance(flags, Mapping) else by_name(list(flags))
    if EVERY in renames or not all(renames.values()):
        raise InputError("--rename is OLD=NEW, such as refunds=billing.")
    return renames


def all_renames(task: Task | None, options: CompileOptions) -> dict[str, str]:
    """This compile's, and those of the programs before it, unless --labels brings such a name back."""
    new = as_renames(options.rename)
    listed = read_labels(options.labels, options.layout or Layout())
    earlier = {old: new.get(name, name) for old, name in (task.renamed if task else {}).items() if old not in listed}
    return {old: name for old, name in (earlier | new).items() if old != name}


def _renamed(risk: Risk, renamed: Mapping[str, str]) -> Risk:
    """Where two labels are merged, the worse of their payoffs holds."""
    if not isinstance(risk, LabelRisk):
        return risk
    cells = (
        (renamed.get(label, label), action and renamed.get(action, action), payoff)
        for label, action, payoff in risk.table
    )
    table = tuple(new for old, new in zip(risk.table, cells, strict=True) if new[0] != new[1] or old[0] == old[1])
    return replace(risk, table=table, refuse_labels=tuple({renamed.get(one, one): None for one in risk.refuse_labels}))


def to_refit(previous: Program, task: Task, risk: Risk) -> Chain:
    """A copy of its chain, for the task as it is now. A memory is learnt anew, and its advice with it."""
    old = previous.chain
    record = program_file.from_state(previous.dump_state(), "The program")
    parts = program_file.own_parts(old)
    record = record if memory_of(old) else record.model_copy(update={"task": task})
    chain = program_file.to_chain(record, parts, program_file.own_signals(old))
    chain.risk, chain.task = risk, task
    for demo in (demo for step in chain.predictors() for demo in step.demos) if task.renamed else ():
        for name in {"answer", "guess"} & set(demo.keys()):
            demo[name] = task.renamed.get(demo[name], demo[name])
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

    def __init__(self, chain: Chain, model: Model | None = None, renamed: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.chain, self.model, self.renamed = chain, model, renamed or {}

    def forward(self, question: str, choices: list[str], risk: Risk, guess: Guess | None = None) -> Decision:
        risk = risk.plain if risk.is_by_label else risk
        with self.model.in_use() if self.model else nullcontext():
            decision: Decision = self.chain(question, None if self.chain.task.labels else choices, risk, guess)
        for name in ("answer", "best_guess"):
            decision[name] = self.renamed.get(decision[name], decision[name])
        return decision

    def read_ahead(self, questions: Iterable[object]) -> dict[str, Guess]:
        return self.chain.read_ahead(questions)

    given = Chain.given


def as_before(
    previous: Program, runners: Sequence[Runner], embedder: Embedder | None, renamed: Mapping[str, str]
) -> AsBefore | None:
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
    return AsBefore(chain, next(iter(models.values()), None), renamed)
