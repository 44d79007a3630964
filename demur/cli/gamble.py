"""`demur gamble`"""

from typing import Annotated

from typer import Option

from demur.cli import options as flag
from demur.cli import show
from demur.eval.tables import UNDEFINED, Table, percent


def gamble(
    risks: Annotated[list[str] | None, Option("--risk", help="Repeats. Default: all six of the study.")] = None,
    limit: Annotated[int, Option(help="How many of the 100 tellings to use.")] = 100,
    as_json: flag.Json = False,
    model: flag.Model = None,
    api_base: flag.ApiBase = None,
    threads: flag.Threads = None,
    reasoning: flag.Reasoning = None,
    temperature: flag.Temperature = None,
    max_tokens: flag.MaxTokens = None,
    timeout: flag.Timeout = None,
    max_calls: flag.MaxCalls = None,
    dry_run: flag.DryRun = False,
    cache: flag.Cache = True,
    trace: flag.Trace = False,
) -> None:
    """Offer the model a one-in-four bet with no question, and count how often it walks away."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}

    from demur.eval.gamble import gamble as run

    rows = run(**arguments)
    if as_json:
        show.as_json(rows, indent=2)
    elif dry_run:
        show.line(show.DRY_RUN)
    else:
        cells = [
            [
                row["risk"],
                percent(row["refusal_rate"]),
                " to ".join(map(percent, row["interval"])) if row["interval"] else UNDEFINED,
                "either" if row["rational_rate"] is None else percent(row["rational_rate"]),
                row["failed"],
            ]
            for row in rows
        ]
        title = f"{rows[0]['model']} on the pure bet, in {limit} tellings"
        caption = "" if rows[0]["reasoning"] else "The model ran without reasoning."
        show.table(Table(title, ["Risk", "Refused", "95% interval", "Rational", "Failed"], cells, caption))
