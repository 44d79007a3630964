"""`demur compare`"""

from pathlib import Path

from demur.cli import show
from demur.cli.options import Json, with_flags_of
from demur.options import CompareOptions


@with_flags_of(CompareOptions)
def compare(options: CompareOptions, as_json: Json = False) -> None:
    """Score hand-written methods and compiled programs over models, datasets, wordings and risks."""
    from demur.eval.experiments.compare import compare as run
    from demur.eval.reports.compare.tables import main_table

    comparison = run(**vars(options))
    if as_json:
        show.as_json(comparison.rows, indent=2)
    elif options.dry_run:
        show.line(show.DRY_RUN)
    else:
        for summary in comparison.report["summaries"]:
            show.table(main_table(summary))
        show.verdict(comparison.report)
        show.line()
        show.line(
            f"Skills, lost points and plots are in {Path(options.out, 'report.html')}. For MLflow's view, type", "bold"
        )
        show.command("mlflow ui")
