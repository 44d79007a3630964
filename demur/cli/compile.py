"""`demur compile`"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Context

from demur.cli import show
from demur.cli.options import Json, with_flags_of
from demur.options import CompileOptions
from demur.reports import CompileReport
from demur.risk import Risk
from demur.stakes import parse_risk

if TYPE_CHECKING:
    from demur.programs.program import Program

FIRST = ("data", "risk", "model", "labels", "memory_only", "max_error", "max_cost", "dry_run", "out")
MOST_LABELS_SHOWN = 20  # the page has them all


@with_flags_of(CompileOptions, first=FIRST)
def compile(options: CompileOptions, as_json: Json = False, context: Context = None) -> None:  # type: ignore[assignment]
    """Learn a program, and score it beside the hand-written prompts on held-out questions."""
    if options.risk or not (options.from_program or options.data):
        parse_risk(options.risk)  # a mistyped risk should not wait for the imports below

    from demur.optimize.compile import compile as run

    compiled = run(**vars(options))
    if as_json:
        show.as_json(compiled.report, indent=2)
    elif "verdict" in compiled.report and "methods" not in compiled.report:
        show.verdict(compiled.report)
    elif compiled.program is None:
        show.line(show.DRY_RUN)
    else:
        _summarise(compiled.report, compiled.program.risk)
        _suggest(options, compiled.program, _own_code(context.params if context else {}))


def _summarise(report: CompileReport, risk: Risk) -> None:
    from demur.eval.reports.cascade import cascade_table
    from demur.eval.reports.compile.tables import field_tables, label_table, main_table

    show.table(main_table(report))
    for table in field_tables(report) if "fields" in report else ():
        show.table(table)
    if "cascade" in report:
        show.table(cascade_table(report["cascade"], risk))
    if "routing" in report:
        show.line()
        show.line(report["routing"]["summary"], "bold")
    show.verdict(report)
    if 0 < len(report["labels"]) <= MOST_LABELS_SHOWN:
        show.table(label_table(report))
    show.line()
    show.line("Some of its decisions", "bold")
    for example in report["examples"]:
        guess, gold = (show.shortened(example[key] or "none", 40) for key in ("best_guess", "gold"))
        did = f"Answered: {guess}" if example["action"] == "answer" else f"Refused; best guess: {guess}"
        check = "right" if example["guess_is_right"] else f"the answer is {gold}"
        show.line(f"  {show.shortened(example['question'])}")
        show.line(f"    {did} ({check}). {example['reason']}")
    usage, each = report["usage"], report["methods"]["compiled"]
    cost = f" (${usage['cost']:,.2f})" if usage["cost"] else ""
    cost_each = f" (${each['cost_per_decision']:.6f})" if each["cost_per_decision"] else ""
    if not usage["calls"] and not each["calls_per_decision"]:
        return
    show.line()
    show.line(
        f"This run made {usage['calls']:,} calls{cost}. A decision takes {each['calls_per_decision']:.2g} "
        f"call{'s' * (each['calls_per_decision'] != 1)} and {each['tokens_per_decision']:.0f} tokens{cost_each}."
    )


def _own_code(typed: dict[str, Any]) -> list[str]:
    """The flags as they were typed, since the options hold only what those imported."""
    names = {"--module": [typed.get("module")], "--signal": typed.get("signals"), "--part": typed.get("parts")}
    names["--risk"] = typed.get("risk")
    return [f"{flag} {shlex.quote(one)}" for flag, given in names.items() for one in given or () if one and ":" in one]


def _suggest(options: CompileOptions, program: "Program", own_code: list[str]) -> None:
    out, task = Path(options.out), program.chain.task
    request = (
        '"Your text"' if task.labels or task.free_text else '"Which planet is largest?" --choice Mars --choice Jupiter'
    )
    request = " ".join([*own_code, "--data FILE" if options.module else request])
    show.line()
    show.line(f"Next: open {out / 'report.html'}, or type", "bold")
    served = [card.name for card in program.cards if card.needs_address and (options.api_base or not options.module)]
    address = "".join(f" --api-base {shlex.quote(f'{name}=URL') if len(served) > 1 else 'URL'}" for name in served)
    show.command(f"demur ask --program {shlex.quote(str(out / 'program.json'))}{address} {request}")
    show.command("mlflow ui")
