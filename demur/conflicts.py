"""The settings that do not go together. All others do. docs/commands.md lists these same messages."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from demur.errors import InputError

if TYPE_CHECKING:  # an export holds this file, and nothing that reads data
    from demur.options import CompileOptions


def _has_own_skills(o: "CompileOptions") -> bool:
    return bool(o.parts) or o.module is not None


def _uses_dspys(o: "CompileOptions") -> bool:
    return o.optimizer != type(o).optimizer  # the default


def _wants_a_model(o: "CompileOptions") -> bool:
    return bool(o.model or o.model_cost or o.signals or o.storage) or _has_own_skills(o) or _uses_dspys(o)


def _needs_one_answer(o: "CompileOptions") -> bool:
    has_several_models = isinstance(o.model, list | tuple) and len(o.model) > 1
    return bool(has_several_models or o.model_cost or o.parts) or _uses_dspys(o)


NO_REFIT = "--from, and compare without --against, take only a program with one output and one label to a row."
IN_COMPILE: dict[str, Callable[["CompileOptions"], object]] = {
    "--metric, --output and --pass-mark are for a module of your own. Give --module too.": lambda o: (
        o.module is None and (o.metric or o.output or o.pass_mark or o.validation_data)
    ),
    "--module is the answer skill, so it does not go with an answer part.": lambda o: (
        o.module is not None and "answer" in (o.parts or {})
    ),
    "--embedder is for a memory, which cannot go before a --module or parts of your own.": lambda o: (
        o.embedder and _has_own_skills(o) and not o.from_program
    ),
    "--storage, --from and your own parts work only with the default optimizer.": lambda o: (
        _uses_dspys(o) and (_has_own_skills(o) or o.storage or o.from_program)
    ),
    "A risk function works only with the default optimizer.": lambda o: _uses_dspys(o) and callable(o.risk),
    "--no-demos needs the default optimizer: the others may copy your text into their prompts.": lambda o: (
        _uses_dspys(o) and not o.demos
    ),
    "--signal needs the default optimizer's search, so it does not go with --optimizer or --from.": lambda o: any(
        _uses_dspys(o) or (o.from_program and isinstance(signal, str)) for signal in o.signals
    ),
    "--memory-only takes no --model, --signal, --optimizer, --storage, --no-memory or parts.": lambda o: (
        o.memory_only and (_wants_a_model(o) or not o.memory)
    ),
    "A memory holds your rows, so --memory-only does not go with --no-demos.": lambda o: o.memory_only and not o.demos,
    "Several outputs, or several labels to a row, take one --model, and no --optimizer, --model-cost or parts.": (
        lambda o: (o.outputs or o.label_separator) and _needs_one_answer(o)
    ),
    "--labelled and --rename are for a file with one output, and no --module.": lambda o: (
        (o.labelled or o.rename) and (o.module is not None or o.outputs)
    ),
    NO_REFIT: lambda o: o.from_program and (o.outputs or o.label_separator),
    "--label-separator is for a file's labels, so it does not go with --module or --free-text.": lambda o: (
        o.label_separator and (o.module is not None or o.free_text or o.match)
    ),
    "--max-error decides by a certified threshold, so it cannot use your expected_value part.": lambda o: (
        o.max_error is not None and "expected_value" in (o.parts or {})
    ),
}
KEEPS_PROMPTS = "--from keeps the program's prompts, so it takes no --instructions, --no-demos or --storage."
KEEPS_MEMORY = "--from keeps this program's memory. To do without one, compile again without --from."
CAPS_ON_OWN_PAYOFFS = "This program's error cap was certified for its own payoffs. Compile again with --payoffs."
CAPS_ON_OWN_SKILLS = "This program's caps were certified for its own skills. Compile again with your parts."
POLICY_CAPS = "A policy cannot have both caps and payoffs by label. Drop one, or use `demur compile`, which can."
TABLE_OR_FUNCTION = "A risk function sees the answer and prices it, so it takes no --payoffs or --refuse-label."
ONE_FIELD = "Payoffs or caps by field need several outputs: repeat --answer-column, or --output for a module."
ONE_OUTPUT = "Only compile takes several outputs. Give one --answer-column."
NO_TABLE_FOR_FIELDS = "Several outputs take three payoffs for each field, and no --payoffs or --refuse-label."
ONE_PAIR = "--against takes one --program, one --data and at most one --risk."
AS_MEASURED = "--against runs two programs as they were measured: it takes no methods, prompts or model settings."
FOR_A_GATE = "--max-drop, --model-cost and --call-cost are for compare with --against."
ELSEWHERE: tuple[str, ...] = (KEEPS_PROMPTS, KEEPS_MEMORY, CAPS_ON_OWN_PAYOFFS, CAPS_ON_OWN_SKILLS, POLICY_CAPS)
ELSEWHERE += (TABLE_OR_FUNCTION, ONE_FIELD, ONE_OUTPUT, NO_TABLE_FOR_FIELDS, ONE_PAIR, AS_MEASURED, FOR_A_GATE)


def check_together(options: "CompileOptions") -> None:
    for message, applies in IN_COMPILE.items():
        if applies(options):
            raise InputError(message)
