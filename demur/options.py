"""Every setting of the commands that call a model. This file imports little, so that --help answers at once."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from demur.data.columns import Layout
from demur.flags import flag
from demur.question import Matcher
from demur.risk import RiskLike
from demur.stakes import AnyRisk

if TYPE_CHECKING:
    import dspy

    from demur.data.dataset import Labels
    from demur.models.connect import ModelLike
    from demur.models.embedder import EmbedderLike
    from demur.models.saved_settings import SettingsLike
    from demur.models.several import Addresses
    from demur.programs.signals.own import CheckerFunction

File = str | os.PathLike[str]
Cap = Any  # a share, or a mapping of those by field, or None

DEFAULT_OPTIMIZER = "optuna"
MODEL_HELP = "A DSPy name such as openai/gpt-4o-mini, or a .gguf file. Default: the embedded model."
RISK_HELP = "Payoffs as correct,wrong or correct,wrong,refuse: for example 1,-8."
OWN_RISK_HELP = "Or your function, as package.file:name. Repeat it as FIELD=… for one of several outputs."
PAYOFFS_HELP = "A table of payoffs by label, with the columns label, action and payoff."
REFUSE_LABEL_HELP = "A label that always goes to a person. Repeats."
MODEL_COST_HELP = "What a call to one model costs, as NAME=COST, in the units of the payoffs. Repeats."
USD_HELP = "Or `usd`: the payoffs are US dollars, and calls cost their tokens at the listed prices."
OWN_SIGNAL_HELP = "A signal of your own that the program uses, as module:function."


@dataclass(frozen=True, kw_only=True)
class Calls:
    panel: ClassVar[str] = "Model"  # of --help

    threads: int | None = flag(None, int, "Calls at once. Default: 8; 1 on llama.cpp.", min=1)
    temperature: float | None = flag(None, float, "Default: 0, or a reasoning model's own.", min=0)
    max_tokens: int | None = flag(None, int, "The longest reply, in tokens.", min=1)
    timeout: float | None = flag(None, float, "Seconds to wait for a call.", min=0.01)
    settings: SettingsLike = flag(
        None, list[str], "Any other of the model's, as NAME=VALUE or MODEL:NAME=VALUE. Repeats.", "--setting"
    )

    @property
    def generation(self) -> dict[str, Any]:
        """As `connect` takes them."""
        return {name: getattr(self, name) for name in ("temperature", "max_tokens", "timeout", "settings")}


@dataclass(frozen=True, kw_only=True)
class OneModel:
    panel: ClassVar[str] = "Model"

    model: ModelLike = flag(None, str, MODEL_HELP)
    api_base: str | None = flag(None, str, "The address of an OpenAI-compatible chat server.")


@dataclass(frozen=True, kw_only=True)
class AnyModels:
    panel: ClassVar[str] = "Model"

    model: ModelLike | Sequence[ModelLike] = flag(None, list[str], f"{MODEL_HELP} Repeats.")
    api_base: Addresses = flag(
        None, list[str], "An OpenAI-compatible chat server: one for all models, one for each, or NAME=ADDRESS."
    )


@dataclass(frozen=True, kw_only=True)
class OwnCode:
    panel: ClassVar[str] = "Your own DSPy code"

    module: dspy.Module | str | None = flag(None, str, "Your module, to answer with, as package.file:factory.")
    parts: Mapping[str, dspy.Module] | None = flag(
        None, list[str], "A skill of your own, as SKILL=package.file:factory. Repeats.", "--part"
    )


@dataclass(frozen=True, kw_only=True)
class Judging:
    panel: ClassVar[str] = OwnCode.panel

    metric: Any = flag(
        None,
        list[str],
        "The module's DSPy metric, as package.file:function or FIELD=…. Default: the output matches the row's.",
    )
    output: str | Sequence[str] | None = flag(
        None, list[str], "The module's output field. Repeat it for several. Default: answer, or else its last."
    )
    pass_mark: float | None = flag(None, float, "The lowest score that is right, for a metric that gives fractions.")
    validation_data: Any = None


@dataclass(frozen=True, kw_only=True)
class SeveralModels:
    panel: ClassVar[str] = "Model"

    models: Sequence[ModelLike] = flag((), list[str], f"{MODEL_HELP} Repeats.", "--model")
    api_bases: Sequence[str] = flag((), list[str], "One server for all models, or one for each.", "--api-base")


@dataclass(frozen=True, kw_only=True)
class Reasoning:
    panel: ClassVar[str] = "Model"

    reasoning: bool | None = flag(
        None, bool, "Whether hand-written methods reason first. Default: yes, unless embedded."
    )


@dataclass(frozen=True, kw_only=True)
class Reading:
    panel: ClassVar[str] = "Reading the data"

    instructions: str = flag("", str, "Describe the task to the model.")
    labels: Labels = flag(None, Path, "A file with the columns label and description.")
    free_text: bool = flag(False, bool, "Answers are open text, not labels.", "--free-text")
    match: Matcher | None = flag(None, str, "Your judge of free text, as module:function.")
    layout: Layout | None = flag(None, Layout, "Which column holds what, and the file's encoding and sheet.")


@dataclass(frozen=True, kw_only=True)
class Spending:
    panel: ClassVar[str] = "Spending"

    max_calls: int | None = flag(None, int, "A hard cap on model calls.", min=1)
    max_cost: float | None = flag(None, float, "A hard cap on what the calls cost, in US dollars.", min=0)
    dry_run: bool = flag(False, bool, "Print the calls and cost, and stop.", "--dry-run")
    cache: bool = flag(True, bool, "Keep replies on disk, and re-use them.")
    trace: bool = flag(False, bool, "Log DSPy traces to MLflow (slow).", "--trace")


@dataclass(frozen=True, kw_only=True)
class Capping:
    panel: ClassVar[str] = "Guarantees"

    max_error: Cap = flag(None, list[str], "A cap on the error rate among answers, such as 0.05; or FIELD=0.05.")
    max_refusals: Cap = flag(None, list[str], "A cap on the share refused, such as 0.2; or FIELD=0.2.")


@dataclass(frozen=True, kw_only=True)
class Search:
    panel: ClassVar[str] = "The search"

    optimizer: str = flag(DEFAULT_OPTIMIZER, str, "optuna, bootstrap, random-search, mipro, gepa or simba.")
    demos: bool = flag(True, bool, "Whether the program may hold your rows.")
    from_program: File | None = flag(None, Path, "Refit this program's calibrator, with no search.", "--from")
    storage: str | None = flag(None, str, "A database URL, to share the study among workers.")
    signals: Sequence[str | dspy.Module | CheckerFunction] = flag(
        (),
        list[str],
        "A signal of confidence to try: a built-in one such as margin, or your own as module:function. Repeats.",
        "--signal",
    )
    call_cost: float = flag(0, float, "What one model call costs, in the units of the payoffs.")
    model_cost: Mapping[str, float] | Sequence[str] | str = flag((), list[str], f"{MODEL_COST_HELP} {USD_HELP}")
    validation_rows: int | None = flag(None, int, "In place of --auto's limit.")
    test_rows: int | None = flag(None, int, "In place of --auto's limit.")


@dataclass(frozen=True, kw_only=True)
class Routing:
    panel: ClassVar[str] = "Fixed labels"

    memory: bool = flag(True, bool, "Whether the search may use a memory of the labelled rows.")
    memory_only: bool = flag(
        False, bool, "Use the memory alone: no language model is fetched or called.", "--memory-only"
    )
    embedder: EmbedderLike = flag(
        None, str, "The memory's embedder: a folder, a hub id, a DSPy name, or none. Default: a small local one."
    )
    rename: Mapping[str, str] | Sequence[str] = flag((), list[str], "Rename or merge a label, as OLD=NEW. Repeats.")
    label_separator: str = flag("", str, "A cell holds several labels, with this between them, such as |.")
    payoffs: Any = flag(None, Path, PAYOFFS_HELP)
    refuse_labels: Sequence[str] = flag((), list[str], REFUSE_LABEL_HELP, "--refuse-label")


@dataclass(frozen=True)
class CompileOptions(Judging, OwnCode, Spending, Search, Capping, Routing, Reading, Calls, Reasoning, AnyModels):
    data: Any = flag(None, str, "A file, folder, dataset name or hub id. Default: the starter set.")
    _: KW_ONLY
    risk: AnyRisk | None = flag(None, list[str], f"{RISK_HELP} {OWN_RISK_HELP}")
    labelled: File | Sequence[File] = flag((), list[Path], "A file of labels for the rows of --data, by id. Repeats.")
    test_data: Any = flag(None, str, "The test split, in place of a share of --data.")
    group_column: str | None = flag(None, str, "Rows that share its value, such as a thread, stay on one side.")
    time_column: str | None = flag(None, str, "Test on the newest rows by this column, and learn from those before.")
    auto: str | None = flag(None, str, "light, medium or heavy. Default: medium; light if embedded.")
    seed: int = flag(0, int, "Fixes the split, the shuffles and the search.")
    out: File = flag("compiled", Path, "The folder for the program and its reports.")

    @property
    def outputs(self) -> tuple[str, ...]:
        """Their names, where there are several."""
        named = self.output if self.module is not None else self.layout and self.layout.answer_column
        return tuple(dict.fromkeys(named)) if isinstance(named, list | tuple) and len(set(named)) > 1 else ()


@dataclass(frozen=True, kw_only=True)
class Study:
    panel: ClassVar[str] = "Further experiments"

    refusal_rates: bool = flag(False, bool, "Run all six risks, with 0,-1 and 1,0.", "--refusal-rates")
    ablations: bool = flag(False, bool, "Add chain-sees-reasoning and chain-must-answer.", "--ablations")
    judge_model: ModelLike = flag(None, str, "The model that labels EVR.")
    judge_api_base: str | None = flag(None, str, "The judge's server, or none. Default: --api-base.")


@dataclass(frozen=True, kw_only=True)
class Gating:
    panel: ClassVar[str] = "A gate for a release"

    against: File | None = flag(None, Path, "The old program, to score --program against. Exit with 3 on a loss.")
    max_drop: float | None = flag(None, float, "A loss that is allowed, in S or else in payoff. Default: 0.", min=0)
    call_cost: float = flag(0, float, "What one model call costs. Default: as at the compile.", min=0)
    model_cost: Mapping[str, float] | Sequence[str] | str = flag((), list[str], MODEL_COST_HELP)


@dataclass(frozen=True)
class CompareOptions(OwnCode, Spending, Reading, Calls, Reasoning, SeveralModels, Study, Gating):
    datasets: Sequence[Any] | File = flag((None,), list[str], "A file, folder, name or hub id. Repeats.", "--data")
    _: KW_ONLY
    risks: AnyRisk | Sequence[AnyRisk] | None = flag(
        None, list[str], "Repeats. Default: 1,-8 1,-4 4,-1 8,-1.", "--risk"
    )
    methods: Sequence[str] = flag(
        (), list[str], "no-risk, risk-informed, stepwise or chain. Repeats. Default: all.", "--method"
    )
    programs: Sequence[File] = flag((), list[Path], "A program.json to add as a row. Repeats.", "--program")
    signals: Sequence[dspy.Module | CheckerFunction] = flag((), list[str], OWN_SIGNAL_HELP, "--signal")
    metric: Any = flag(None, list[str], "The DSPy metric of a program's --module.")
    pass_mark: float | None = flag(None, float, "The lowest score of that metric that is right.")
    embedder: EmbedderLike = flag(None, str, "Where a program's embedder is. Default: the program's.")
    wordings: int = flag(3, int, "How many of the three wordings to run.")
    limit: int | None = flag(None, int, "Score this many questions, drawn by --seed.")
    seed: int = flag(0, int, "Fixes the questions and their order.")
    out: File = flag("compared", Path, "The folder for the reports.")


@dataclass(frozen=True)
class GambleOptions(Spending, Calls, Reasoning, OneModel):
    risks: RiskLike | Sequence[RiskLike] | None = flag(
        None, list[str], "Repeats. Default: all six of the study.", "--risk"
    )
    _: KW_ONLY
    limit: int = flag(100, int, "How many of the 100 tellings to use.")


@dataclass(frozen=True, kw_only=True)
class Problems:
    panel: ClassVar[str] = "The problems"

    distractors: bool = flag(True, bool, "Add unrelated rules that give the opposite property.")
    order: str = flag("shuffled", str, "Of the context's rules: shuffled, bottom-up or top-down.")
    seed: int = flag(0, int, "Fixes the problems.")


@dataclass(frozen=True, kw_only=True)
class ProofOptions(Spending, Calls, SeveralModels, Problems):
    hops: Sequence[int] = flag((1, 3, 5), list[int], "Repeats. Default: 1, 3 and 5.")
    ontologies: Sequence[str] = flag(
        ("fictional", "false", "true"), list[str], "fictional, false or true. Repeats. Default: all.", "--ontology"
    )
    count: int | None = flag(None, int, "Problems of each kind. Default: 100; 10 if embedded.")
    vote: int | None = flag(None, int, "Also run a majority vote over this many sampled proofs.")
    depth_first: bool = flag(False, bool, "Also run with examples that back out of dead ends.", "--depth-first")
    risk: RiskLike = flag("1,-8", str, "The payoffs at which checking is scored.")
    out: File = flag("proved", Path, "The folder for the reports.")


@dataclass(frozen=True, kw_only=True)
class RawOptions:
    panel: ClassVar[str] = "Raw rows"

    labels: Path | None = flag(None, Path, "A file with the columns label and description.")
    embedder: str | None = flag(None, str, "As in compile. Default: a small local one.")
    model: str | None = flag(None, str, "A model whose guesses help at the start. They are never taken for labels.")
    api_base: str | None = flag(None, str, "The address of its server.")


@dataclass(frozen=True, kw_only=True)
class ReviewOptions(RawOptions):
    program: Path | None = flag(
        None, Path, "The program.json or policy.json that made the log, or that is to be refitted."
    )
    out: Path = flag(Path("labels.csv"), Path, "The file of labels. The review goes on from any that it holds.")
    port: int = flag(0, int, "On this machine. Default: any that is free.", min=0, max=65535)
    risk: str | None = flag(None, str, "The payoffs for the figures. Default: the program's, or 0,-10,-3.")
    layout: Layout = flag(Layout(), Layout, "How to read the file.")
