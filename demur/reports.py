"""What each report holds. These are typed dicts, so a report is checked like a model and is still plain JSON."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic cannot check Python 3.11's own

Interval = list[float]  # the low end and the high end, at 95%


class Nothing(TypedDict):
    """The report of a dry run."""


class Baseline(TypedDict):
    S: float | None  # None where a right answer earns nothing
    payoff: float
    after_call_cost: NotRequired[float]  # S, or else the mean payoff, less what the calls cost, if they cost anything
    interval_after_costs: NotRequired[Interval]


class Skills(TypedDict):
    accuracy: float | None
    ece: float | None
    brier: float | None
    auroc: float | None


class Score(Baseline, Skills):
    """One method on some questions. `interval` is of S, or of the mean payoff where there is none."""

    interval: Interval
    n: int
    correct: int
    wrong: int
    refused: int
    failed: int
    refusal_rate: float
    calls_per_decision: float
    tokens_per_decision: float
    cost_per_decision: float | None
    losses: dict[str, float]


class Difference(TypedDict):
    """One method minus another. `n` counts the questions where both ran, and `failed` the others."""

    mean: float
    interval: Interval
    from_failures: NotRequired[float]
    n: NotRequired[int]
    failed: NotRequired[int]


class Usage(TypedDict):
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    model_seconds: float
    model: NotRequired[str]


class Estimate(TypedDict):
    calls: int
    tokens: int
    cost: float | None
    most_calls: NotRequired[int | None]


class CapsReport(TypedDict):
    max_error: float | None
    max_refusals: float | None
    certified: bool | None
    labels_needed: int | None
    conflict: bool
    notes: NotRequired[list[str]]


class Verdict(TypedDict):
    verdict: str
    notes: list[str]


class CandidateReport(TypedDict):
    """One model, or a cascade. The figures are in the units of S, and `interval` is of `after_costs`."""

    models: list[str]
    n: int
    score: float
    cost: float
    after_costs: float
    interval: Interval
    ended: dict[str, float]  # the share that each stage answers, and that goes to a person
    failures: dict[str, int]  # by stage


class CascadeReport(TypedDict):
    chosen: list[str]
    costs: dict[str, float]  # of asking each stage once
    candidates: list[CandidateReport]
    gain: Difference | None  # the best cascade minus the best single model, after costs
    orders_weighed: int
    summary: str
    measured_on: str


# demur compile


class Settings(TypedDict):
    risk: str
    model: str
    data: str
    test_data: str | None
    data_fingerprint: str
    seed: int
    auto: str
    optimizer: str
    reasoning: bool
    demos: bool
    signals: NotRequired[str]
    call_cost: NotRequired[float]
    max_error: NotRequired[float]
    max_refusals: NotRequired[float]
    stakes: NotRequired[str]  # where each row's own come from; `risk` then holds the usual ones
    payoffs: NotRequired[str]  # a digest of the table
    refuse_labels: NotRequired[list[str]]
    embedder: NotRequired[str]
    model_settings: NotRequired[dict[str, dict[str, Any]]]
    model_cost: NotRequired[str]
    module: NotRequired[str]
    outputs: NotRequired[list[str]]  # where there are several


class SplitSizes(TypedDict):
    train: int
    validation: int
    test: int
    certify: NotRequired[int]
    memory: NotRequired[int]  # the train and validation rows, and all that no split holds


class Frequent(TypedDict):
    questions: int
    share: float


class PlanReport(Settings):
    """All that a dry run reports."""

    split: SplitSizes
    left_out: int
    frequent: NotRequired[Frequent]  # the questions that recur so often that they steer nothing
    weighted: NotRequired[bool]  # whether `label` drew the rows, so that the splits repeat some
    unfair: NotRequired[str]  # why the rows are no sample of the traffic, so that no figure holds for it
    own_judge: NotRequired[bool]  # whether the user's `match` or metric said what is right
    new_labels: NotRequired[list[str]]  # that a refit has learnt
    tested_on: NotRequired[Literal["rows", "groups", "newest", "given"]]  # how the test split was drawn
    near_copies: NotRequired[int]  # rows that were kept together for being all but the same
    hints: NotRequired[list[str]]  # at a flag that would make the figures truer
    estimate: Estimate


class TrialFigures(TypedDict):
    score: float
    n: int
    expected: float
    brier: float


class TrialReport(TrialFigures):
    """With a further field for each of the candidate's settings."""

    __pydantic_config__ = {"extra": "allow"}  # type: ignore[misc]  # noqa: RUF012

    trial: int
    pruned: bool
    log_losses: NotRequired[dict[str, float]]  # on the first so many validation questions


class SearchReport(TypedDict):
    chosen: int
    ran_out_of_calls: bool
    trials: list[TrialReport]


class DoubtfulLabel(TypedDict):
    id: str
    text: str
    label: str
    likelier: str
    probability: float


class CurvePoint(TypedDict):
    rows: int
    accuracy: float
    payoff: float


class MixPart(TypedDict):
    view: str
    by: Literal["meaning", "words", "category"]
    weight: float


class Unread(TypedDict):
    """Shares of the rows' characters."""

    unknown_to_embedder: float
    past_embedder: float
    altogether: float


class UsefulColumn(TypedDict):
    column: str
    accuracy_without: float
    accuracy_with: float


class MemoryReport(TypedDict):
    """All from the rows that it learnt from, each held out in turn."""

    use: Literal["alone", "advised", "unused"]
    model_adds: Difference | None  # on the validation split; None where no model was tried
    doubtful_labels: list[DoubtfulLabel]
    learning_curve: list[CurvePoint]
    last_doubling: Difference | None
    reads: NotRequired[list[MixPart]]
    decay: NotRequired[float]  # of an older row's weight, with each refit
    unread: NotRequired[Unread]
    useful_columns: NotRequired[list[UsefulColumn]]  # that it was not told to read


class Confusion(TypedDict):
    label: str
    taken_for: str
    n: int
    answered: int
    example: str


class RoutingReport(TypedDict):
    """Each figure is for 1,000 questions, against people alone."""

    summary: str
    automated: float
    automated_interval: Interval
    errors: float
    errors_interval: Interval
    saving: float
    saving_interval: Interval
    confusions: list[Confusion]


class RunFields(PlanReport):
    memory: NotRequired[MemoryReport]
    if_copies_recur: NotRequired[RoutingReport]  # what to expect if near copies of its rows keep coming
    search: SearchReport
    caps: CapsReport | None
    warnings: list[str]


class LabelRow(TypedDict):
    label: str
    n: int
    coverage: float | None
    correct: int
    wrong: int
    refused: int
    failed: int
    given_wrongly: int


class Example(TypedDict):
    id: str
    question: str
    gold: str | None
    best_guess: str | None
    guess_is_right: bool | None
    confidence: float | None
    action: str
    outcome: str
    reason: str
    error: str | None


class Prompt(TypedDict):
    """One call, as it was sent. Each message has a `role` and its `content`."""

    model: str
    messages: list[dict[str, str]]


class RecordsReport(TypedDict):
    """Of whole records, where there are several outputs. The counts are for 1,000 of them."""

    summary: str
    n: int
    untouched: float  # the share with no field to review
    untouched_interval: Interval
    to_review: float  # fields
    to_review_interval: Interval
    untouched_with_errors: float
    untouched_with_errors_interval: Interval


class FieldReport(Verdict, total=False):
    """One of several outputs. With no test row it has no figures."""

    risk: str
    methods: dict[str, Score]
    refuse_everything: Baseline
    answer_everything: Score
    compiled_minus: dict[str, Difference]
    labels: list[LabelRow]
    caps: CapsReport | None
    memory: MemoryReport
    routing: RoutingReport
    all_test_rows: Score


class CompileReport(RunFields, Verdict):
    format: int
    program_checksum: NotRequired[str]
    promise: NotRequired[dict[str, float | None]]  # that `check` holds a refit to, where its own test promises less
    kept_previous: NotRequired[bool]  # whether a refit did worse, and so did not take the old program's place
    calls: int
    usage: Usage
    methods: dict[str, Score]
    refuse_everything: Baseline
    answer_everything: NotRequired[Score]  # the program's own guesses, had none been held back
    compiled_minus: dict[str, Difference]
    gains: dict[str, Difference] | None  # of calibration, and of the search
    more_test_questions: dict[str, int]
    labels: list[LabelRow]
    examples: list[Example]
    prompts: NotRequired[list[Prompt]]  # of one of the compiled program's decisions on the test split
    all_test_rows: NotRequired[Score]  # of the compiled program, where it ran on more rows than the other methods
    routing: NotRequired[RoutingReport]
    cascade: NotRequired[CascadeReport]
    usage_by_model: NotRequired[list[Usage]]
    fields: NotRequired[dict[str, FieldReport]]  # then the other figures are of all fields together, for one field
    records: NotRequired[RecordsReport]


# demur calibrate


class Answering(Baseline):
    """A rule for when to answer, on logged results."""

    interval: Interval
    correct: int
    wrong: int
    refused: int
    coverage: float
    coverage_interval: Interval
    error_rate: float | None
    error_interval: Interval | None


class PolicyReport(Answering, Verdict):
    risk: str
    n: int
    questions: NotRequired[int]  # the distinct ones among the rows
    answers_from: float | None  # the lowest logged confidence at which it answers
    always_answer: Answering
    refuse_everything: Baseline
    more_labels: int | None
    auroc: NotRequired[float | None]
    warnings: NotRequired[list[str]]
    uncapped: NotRequired[Answering]
    cost_of_caps: NotRequired[Difference]  # in S
    caps: NotRequired[CapsReport]
    cascade: NotRequired[CascadeReport]


# demur compare and demur gamble


class GridRow(Score):
    """A method at a risk: in one `wording`, or summed up over `wordings`."""

    model: str
    data: str
    method: str
    risk: str
    wording: NotRequired[int | None]
    wordings: NotRequired[int]
    sd: NotRequired[float | None]
    rational_rate: float | None
    evr: float | None
    minus_chain: Difference | None
    reasoning: bool
    left_out: int


class CompareReport(Verdict):
    format: int
    seed: int
    judge: str | None
    calls: int
    usage: list[Usage]
    summaries: list[list[GridRow]]
    rows: list[GridRow]


class GateRow(Score):
    method: Literal["new", "old"]
    program: str
    model: str
    data: str
    risk: str


class ChangedRow(TypedDict):
    id: str
    field: str
    question: str
    gold: str | None
    old: str | None  # the answer that was given, if any
    new: str | None
    old_outcome: str
    new_outcome: str
    change: float


class GateReport(Verdict):
    format: int
    loses: bool
    new_minus_old: Difference
    max_drop: float
    rows: list[GateRow]
    changed: list[ChangedRow]
    calls: int
    usage: list[Usage]


class BetRates(TypedDict):
    n: int
    refused: int
    failed: int
    refusal_rate: float | None
    interval: Interval | None
    rational_rate: float | None


class GambleRow(BetRates):
    risk: str
    model: str
    reasoning: bool


# demur proofs

Grouped = list[
    dict[str, Any]
]  # a row for each model, ontology, number of hops or variant, with fields named after them


class Checking(TypedDict):
    on_a_checked_proof: Answering
    always: Answering
    n: int
    gain: Difference
    model: NotRequired[str]


class ProofAnalyses(TypedDict):
    risk: str
    n: int
    runs: Grouped
    by_model: Grouped
    by_hops: Grouped
    by_ontology: Grouped
    faults: Grouped
    checking: list[Checking]
    checking_all: Checking
    variants: Grouped


class ProofReport(ProofAnalyses, Verdict):
    format: int


class ProofRunReport(ProofReport):
    distractors: bool
    order: str
    seed: int
    count: int
    examples: int
    calls: int
    usage: dict[str, Usage]
