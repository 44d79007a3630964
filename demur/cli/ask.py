"""`demur ask`"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument

from demur.cells import simplified
from demur.cli import decisions
from demur.cli.options import Json, imported, with_flags_of
from demur.data.columns import Layout
from demur.errors import InputError, ModelError
from demur.flags import flag
from demur.options import (
    OWN_RISK_HELP,
    OWN_SIGNAL_HELP,
    PAYOFFS_HELP,
    RISK_HELP,
    AnyModels,
    Calls,
    OwnCode,
    Reading,
    Reasoning,
)
from demur.own_code import made
from demur.progress import Ticker
from demur.question import Task
from demur.risk import Risk
from demur.stakes import parse_risk
from demur.threads import ordered_map

if TYPE_CHECKING:
    from demur.data.requests import Request
    from demur.models.model import Model
    from demur.programs.program import Program


@dataclass(frozen=True, kw_only=True)
class AskOptions(OwnCode, Reading, Calls, Reasoning, AnyModels):
    choices: Sequence[str] = flag((), list[str], "One of the question's options. Repeats.", "--choice")
    data: str | None = flag(None, str, "A file of questions. A risk column sets each row's payoffs.")
    program: Path | None = flag(None, Path, "A program.json.")
    method: str | None = flag(None, str, "no-risk, risk-informed, stepwise or chain.")
    risk: Any = flag(None, list[str], f"{RISK_HELP} {OWN_RISK_HELP} Default: the program's.")
    payoffs: Path | None = flag(None, Path, f"{PAYOFFS_HELP} Default: the program's.")
    embedder: str | None = flag(None, str, "Where the memory's embedder is, such as a folder. Default: the program's.")
    out: Path | None = flag(None, Path, "Write the decisions to this .csv, .jsonl or .xlsx file.")
    log: Path | None = flag(None, Path, "Append every decision to this log, for demur check.")
    log_text: bool = flag(True, bool, "Whether the log keeps the questions.")
    raise_errors: bool = flag(False, bool, "Stop at a failed call; do not refuse.", "--raise-errors")
    cache: bool = flag(False, bool, "Keep replies on disk, so that a long file can resume.")
    signals: Sequence[Any] = flag((), list[str], OWN_SIGNAL_HELP, "--signal")


@with_flags_of(
    AskOptions,
    without=("temperature", "max_tokens", "settings", "match", "answer_column", "answer_format"),
    first=("program", "data", "choices", "risk", "out", "log"),
)
def ask(
    options: AskOptions,
    question: Annotated[
        str | None, Argument(help="One question, or a module's inputs as JSON, in place of --data.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Answer or refuse one question, or a file of them."""
    _check(options, question)
    labels = options.labels if isinstance(options.labels, Path) else None
    decisions.check_out(options.out, options.data, options.program, labels, options.payoffs, options.log)

    from demur.data.dataset import read_labels
    from demur.data.examples import read_module_requests
    from demur.data.requests import Request, read_requests
    from demur.models.connect import default_threads, for_application
    from demur.models.purse import Purse
    from demur.programs.baselines import check_method, hand_written
    from demur.programs.inputs import text_of
    from demur.programs.program import Guarded
    from demur.programs.skills.recall import memory_of

    layout, method, program = options.layout or Layout(), options.method, _loaded(options)
    if method:
        check_method(method)
    task = (
        program.chain.task
        if program
        else Task(options.instructions, read_labels(options.labels, layout), options.free_text)
    )
    # The no-risk method never looks at the payoffs, so it needs none.
    default = program.risk if program else Risk(1, 0) if method == "no-risk" else None
    is_loaded = program and program.risk.is_by_row  # with the given risk
    risk = parse_risk(options.risk) if options.risk and not is_loaded else default

    # `check` takes a row's payoffs from its `risk`, and else from the saved program.
    risk_is_input = isinstance(program, Guarded) and "risk" in program.inputs
    states_risk = risk_is_input or bool(program and (str(risk) != str(program.risk) or is_loaded))
    states_risk |= bool(risk and risk.function)

    def requests() -> Iterator[Request]:
        return map(_without_risk_column, read()) if states_risk and not risk_is_input else read()

    def read() -> Iterator[Request]:
        if question is None and isinstance(program, Guarded):
            return read_module_requests(options.data, layout, program, Risk.parse(risk))
        if question is None:
            return read_requests(options.data, layout, task, risk)
        asked = program.arguments(_as_inputs(question))[0] if isinstance(program, Guarded) else question
        return iter([Request(None, asked, task.options_for(text_of(asked), options.choices), Risk.parse(risk))])

    total, columns = _survey(requests())
    if not total:
        raise InputError(f"{options.data} holds no questions.")
    if program:
        program.models.wrap(partial(for_application, cache=options.cache))
    if memory := memory_of(program):
        memory.join_run(Purse(), cache=options.cache)
    lm = program.lm if program else for_application(_model_for_a_method(options), cache=options.cache)
    decider = program or hand_written(str(method), task, reasoning=lm.reasons(options.reasoning))
    respond = program.respond if program else lambda *request: decider(*request[:3])
    stakes = program.chain.stakes if program else parse_risk
    jobs = program.read_ahead(requests(), attrgetter("question")) if program else zip(requests(), repeat(None))
    decide = partial(_decide, respond, stakes, lm, options.raise_errors, states_risk)
    decided = ordered_map(decide, jobs, options.threads or default_threads(lm))
    further = program.columns if program else []
    further = list(dict.fromkeys([*further, *["risk"] * states_risk, *["log_id"] * bool(options.log)]))
    with Ticker(total, quiet=question is not None) as ticker:
        ticker.stage("Deciding")
        decisions.report(
            decided, columns, ticker, as_json=as_json, out=options.out, has_memory=bool(memory), further=further
        )


def _loaded(options: AskOptions) -> "Program | None":
    from demur.models.several import addresses_by_name, as_list, name_of, named_addresses
    from demur.programs.program import is_by_row, load

    if not options.program:
        return None
    models, addresses = as_list(options.model), options.api_base
    if len(models) > 1 and not named_addresses(addresses):  # they are in this order, which need not be the program's
        addresses = addresses_by_name(addresses, [name_of(model) for model in models])
    return load(
        options.program,
        models,
        api_base=addresses,
        timeout=options.timeout,
        signals=[imported("--signal", one) if isinstance(one, str) else one for one in options.signals],
        embedder=options.embedder,
        payoffs=options.payoffs,
        risk=options.risk if is_by_row(options.program) else None,
        log=options.log,
        log_text=options.log_text,
        module=None if options.module is None else made("--module", options.module),
        **cast(Any, options.parts or {}),
    )


def _model_for_a_method(options: AskOptions) -> "Model":
    from demur.models.connect import connect
    from demur.models.several import as_list

    models, addresses = as_list(options.model) or [None], as_list(options.api_base) or [None]
    if len(models) > 1 or len(addresses) > 1:
        raise InputError("--method takes one --model and one --api-base. To choose among models, use `demur compile`.")
    return connect(models[0], addresses[0], timeout=options.timeout)


def _as_inputs(question: str) -> Any:
    try:
        return json.loads(question) if question.lstrip().startswith("{") else question
    except ValueError as error:
        raise InputError(f"A module's inputs are one JSON object, and this is none: {error}.") from None


def _check(options: AskOptions, question: str | None) -> None:
    if (options.program is None) == (options.method is None):
        raise InputError("Give either --program FILE or --method NAME.")
    if options.method and (options.module or options.parts):
        raise InputError("--module and --part hand your code to a --program that was compiled with it.")
    if options.method and options.log:
        raise InputError("--log needs a --program: `demur check` goes by its calibrated confidences.")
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


def _without_risk_column(request: "Request") -> "Request":
    """The decision's own `risk` takes its place."""
    return replace(
        request, columns={name: cell for name, cell in request.columns.items() if simplified(name) != "risk"}
    )


def _decide(
    respond: Any, stakes: Any, lm: "Model", raise_errors: bool, states_risk: bool, job: tuple["Request", Any]
) -> tuple["Request", dict[str, Any]]:
    from demur.programs.decision import Decision

    request, guess = job
    with lm.in_use():
        is_blank = request.question == ""
        decision = (
            Decision.blank(request.risk)
            if is_blank
            else respond(request.question, request.choices, request.risk, guess, request.own_id)
        )
    if decision.error and raise_errors:
        raise ModelError(decision.error)
    fields = decision.as_dict() | ({"risk": decision.get("risk") or str(stakes(request.risk))} if states_risk else {})
    fields.pop("request_id", None)  # it is the row's `id`
    if logged := fields.get("id"):  # a row of a file keeps its own id
        fields |= {"id": request.id or logged, "log_id": logged}
    return request, fields
