"""`demur ask`"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from demur.cli import decisions
from demur.cli.options import Json, imported, with_flags_of
from demur.data.columns import Layout
from demur.errors import InputError, ModelError
from demur.flags import flag
from demur.options import OWN_SIGNAL_HELP, PAYOFFS_HELP, RISK_HELP, Calls, OneModel, Reading, Reasoning
from demur.progress import Ticker
from demur.question import Task
from demur.risk import Risk
from demur.threads import ordered_map

if TYPE_CHECKING:
    from demur.data.requests import Request
    from demur.models.model import Model
    from demur.programs.method import Method


@dataclass(frozen=True, kw_only=True)
class AskOptions(Reading, Calls, Reasoning, OneModel):
    choices: Sequence[str] = flag((), list[str], "One of the question's options. Repeats.", "--choice")
    data: str | None = flag(None, str, "A file of questions. A risk column sets each row's payoffs.")
    program: Path | None = flag(None, Path, "A program.json.")
    method: str | None = flag(None, str, "no-risk, risk-informed, stepwise or chain.")
    risk: str | None = flag(None, str, f"{RISK_HELP} Default: the program's.")
    payoffs: Path | None = flag(None, Path, f"{PAYOFFS_HELP} Default: the program's.")
    embedder: str | None = flag(None, str, "Where the memory's embedder is, such as a folder. Default: the program's.")
    out: Path | None = flag(None, Path, "Write the decisions to this CSV file.")
    raise_errors: bool = flag(False, bool, "Stop at a failed call; do not refuse.", "--raise-errors")
    cache: bool = flag(False, bool, "Keep replies on disk, so that a long file can resume.")
    signals: Sequence[Any] = flag((), list[str], OWN_SIGNAL_HELP, "--signal")


@with_flags_of(AskOptions, without=("temperature", "max_tokens", "match", "answer_column", "answer_format"))
def ask(
    options: AskOptions,
    question: Annotated[str | None, Argument(help="One question, in place of --data.")] = None,
    as_json: Json = False,
) -> None:
    """Answer or refuse one question, or a file of them."""
    _check(options, question)

    from demur.data.dataset import read_labels
    from demur.data.requests import Request, read_requests
    from demur.models.connect import connect, default_threads, for_application
    from demur.programs.baselines import check_method, hand_written
    from demur.programs.program import load
    from demur.programs.skills.memory import each_ready, memory_of

    layout, method, loaded = options.layout or Layout(), options.method, None
    reach: dict[str, Any] = {"api_base": options.api_base, "timeout": options.timeout}
    if options.program:
        own = [imported("--signal", one) if isinstance(one, str) else one for one in options.signals]
        loaded = load(
            options.program, options.model, signals=own, embedder=options.embedder, payoffs=options.payoffs, **reach
        )
    if method:
        check_method(method)
    task = (
        loaded.chain.task
        if loaded
        else Task(options.instructions, read_labels(options.labels, layout), options.free_text)
    )
    # The no-risk method never looks at the payoffs, so it needs none.
    default = loaded.risk if loaded else Risk(1, 0) if method == "no-risk" else None
    risk = Risk.parse(options.risk) if options.risk else default

    def requests() -> Iterator[Request]:
        if question is None:
            return read_requests(options.data, layout, task, risk)
        return iter([Request(None, question, task.options_for(question, options.choices), Risk.parse(risk))])

    total, columns = _survey(requests())
    if not total:
        raise InputError(f"{options.data} holds no questions.")
    lm = for_application(loaded.lm if loaded else connect(options.model, **reach), cache=options.cache)
    decider = loaded.chain if loaded else hand_written(str(method), task, reasoning=lm.reasons(options.reasoning))
    jobs = each_ready(decider, requests(), lambda request: request.question)
    decided = ordered_map(partial(_decide, lm, options.raise_errors), jobs, options.threads or default_threads(lm))
    with Ticker(total, quiet=question is not None) as ticker:
        ticker.stage("Deciding")
        decisions.report(
            decided, columns, ticker, as_json=as_json, out=options.out, has_memory=bool(memory_of(decider))
        )


def _check(options: AskOptions, question: str | None) -> None:
    if (options.program is None) == (options.method is None):
        raise InputError("Give either --program FILE or --method NAME.")
    if options.method and options.payoffs:
        raise InputError("--payoffs needs a --program: the hand-written methods are told only the three payoffs.")
    if (question is None) == (options.data is None) or (options.data and options.choices):
        raise InputError("Give either a question with its --choice options, or --data FILE.")
    if options.program and (
        options.instructions or options.labels or options.free_text or options.reasoning is not None
    ):
        raise InputError(
            "A program keeps its own prompts: --instructions, --labels, --free-text and --reasoning are for --method."
        )


def _survey(requests: Iterable["Request"]) -> tuple[int, list[str]]:
    """A first pass, which finds a bad row before any call is paid for. Returns the count and the columns."""
    total, columns = 0, dict[str, None]()
    for request in requests:
        total += 1
        columns.update(dict.fromkeys(request.columns))
    return total, list(columns)


def _decide(lm: "Model", raise_errors: bool, job: tuple["Method", "Request"]) -> tuple["Request", dict[str, Any]]:
    method, request = job
    with lm.in_use():
        decision = method(request.question, request.choices, request.risk)
    if decision.error and raise_errors:
        raise ModelError(decision.error)
    return request, decision.as_dict()
