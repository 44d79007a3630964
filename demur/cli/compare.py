"""`demur compare`"""

from pathlib import Path
from typing import cast

from typer import Exit

from demur.cli import show
from demur.cli.check import NEEDS_ATTENTION
from demur.cli.options import Json, with_flags_of
from demur.options import CompareOptions
from demur.reports import CompareReport, GateReport

MOST_CHANGES_SHOWN, QUOTED = 10, 48


@with_flags_of(CompareOptions, first=("datasets", "models", "programs", "against", "risks", "limit", "dry_run"))
def compare(options: CompareOptions, as_json: Json = False) -> None:
    """Score methods and programs side by side. With --against, exit with 3 if a new program earns less than the old."""
    from demur.eval.experiments.compare import compare as run

    comparison = run(**vars(options))
    if as_json:
        show.as_json(comparison.report if options.against else comparison.rows, indent=2)
    elif options.dry_run:
        show.line(show.DRY_RUN)
    elif options.against:
        _show_gate(cast(GateReport, comparison.report), Path(options.out))
    else:
        _show_grid(comparison.report, Path(options.out))
    if comparison.report.get("loses"):
        raise Exit(NEEDS_ATTENTION)


def _show_gate(report: GateReport, out: Path) -> None:
    from demur.eval.reports.compare.gate import changed_table, main_table

    show.table(main_table(report))
    if report["changed"]:
        show.table(changed_table(report, MOST_CHANGES_SHOWN, QUOTED))
    show.verdict(report)
    show.line(f"Wrote {out / 'report.html'}.")


def _show_grid(report: CompareReport, out: Path) -> None:
    from demur.eval.reports.compare.tables import main_table

    for summary in report["summaries"]:
        show.table(main_table(summary))
    show.verdict(report)
    show.line()
    show.line(f"Skills, lost points and plots are in {out / 'report.html'}. For MLflow's view, type", "bold")
    show.command("mlflow ui")
