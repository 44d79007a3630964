"""`demur gamble`"""

from demur.cli import show
from demur.cli.options import Json, with_flags_of
from demur.eval.reports.tables import UNDEFINED, Table, percent
from demur.options import GambleOptions


@with_flags_of(GambleOptions)
def gamble(options: GambleOptions, as_json: Json = False) -> None:
    """Offer the model a one-in-four bet with no question, and count how often it walks away."""
    from demur.eval.experiments.gamble import gamble as run

    rows = run(**vars(options))
    if as_json:
        show.as_json(rows, indent=2)
    elif options.dry_run:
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
        title = f"{rows[0]['model']} on the pure bet, in {options.limit} tellings"
        caption = "" if rows[0]["reasoning"] else "The model ran without reasoning."
        show.table(Table(title, ["Risk", "Refused", "95% interval", "Rational", "Failed"], cells, caption))
