"""A check's tables, and its page with the trend over time."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from demur.eval.reports.files import Section, page
from demur.eval.reports.plots import COLOURS, GUIDE, percentages, picture
from demur.eval.reports.tables import UNDEFINED, Table, number, percent, span
from demur.monitoring import measure
from demur.monitoring.measure import Draw
from demur.monitoring.shipped import Shipped
from demur.monitoring.traffic import Traffic
from demur.monitoring.verdict import CheckReport, Figures, expected_of

MOST_STRETCHES, FEWEST_ROWS = 30, 25
UNFAMILIAR = 0.1  # the share of the reference that is furthest from the memory


def summary(report: CheckReport, output: str = "") -> Table:
    def cells(figures: Figures) -> list[str]:
        return [
            number(figures["payoff"]),
            UNDEFINED,
            percent(figures["coverage"]),
            _rate(figures["error_rate"]),
            UNDEFINED,
        ]

    rows = [["Promised", *cells(report["promised"])]] if report["promised"] else []
    rows.append(["By confidences", *cells(report["expected"])])
    if measured := report["measured"]:
        errors = _rate(measured["error_rate"]), " to ".join(map(_rate, measured["error_interval"] or ())) or UNDEFINED
        payoff = number(measured["payoff"]), span(measured["interval"])
        rows.append([f"By {measured['labels']:,} labels", *payoff, UNDEFINED, *errors])
    columns = ["", "Mean payoff", "95% interval", "Answered", "Errors", "95% interval"]
    return Table(f"{output}: {report['rows']:,} decisions".removeprefix(": "), columns, rows)


def check_page(report: CheckReport, name: str, sections: Sequence[Section]) -> str:
    verdict, notes = f"{report['status']}: {report['verdict']}", [*report["notes"], f"Next: {report['next_step']}"]
    return page(f"Check of {name}", verdict, notes, sections)


def check_section(report: CheckReport, traffic: Traffic, draws: Sequence[Draw], shipped: Shipped) -> Section:
    count = int(np.clip(len(traffic) // FEWEST_ROWS, 1, MOST_STRETCHES))
    ends = np.linspace(0, len(traffic), count + 1).astype(int).tolist() if len(traffic) else []
    stretches = [slice(*pair) for pair in pairwise(ends)]
    rows = []
    for at in stretches:
        figures, start = expected_of(traffic[at]), traffic.time[at.start]
        when = UNDEFINED if np.isnan(start) else f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M}"
        cells = number(figures["payoff"]), percent(figures["coverage"]), _rate(figures["error_rate"])
        rows.append([f"{at.start + 1:,} to {at.stop:,}", when, *cells])
    trend = Table("Over time", ["Rows", "From (UTC)", "Mean payoff", "Answered", "Errors"], rows, "By confidences.", 2)
    pictures = {"the_trend_over_time": _trend(traffic, stretches, draws, shipped)} if stretches else {}
    return Section([summary(report, shipped.task.output), trend], pictures)


def _trend(traffic: Traffic, stretches: Sequence[slice], draws: Sequence[Draw], shipped: Shipped) -> bytes:
    promise, figures = shipped.promise, [expected_of(traffic[at]) for at in stretches]
    panels = {
        "Mean payoff": ([one["payoff"] for one in figures], promise.payoff if promise else None, measure.payoff),
        "Errors among the answers": (
            [one["error_rate"] for one in figures],
            promise.error_rate if promise else None,
            measure.error_rate,
        ),
        "Answered": ([one["coverage"] for one in figures], promise.coverage if promise else None, None),
    }
    if shipped.reference and (spread := shipped.reference.similarity):
        bin_ = int(np.searchsorted(np.cumsum(spread.shares), UNFAMILIAR))
        shares = [float(np.mean(traffic.similarity[at] <= spread.edges[bin_])) for at in stretches]
        panels["Far from the memory"] = ([*shares], sum(spread.shares[: bin_ + 1]), None)
    caption = "Blue: by confidences. Orange: by each labelled file, with its 95% interval. Dotted: when it was fitted."
    with picture("The trend over time", caption, len(panels)) as (all_axes, png):
        for axes, (name, (values, before, estimate)) in zip(all_axes, panels.items(), strict=True):
            middles = [(at.start + at.stop) / 2 for at in stretches]
            axes.plot(middles, np.array(values, dtype=float), "o-", color=COLOURS["compiled"], markersize=3)
            if before is not None:
                axes.axhline(before, **GUIDE)
            for draw in draws:
                if estimate and (found := estimate(traffic, [draw])):
                    reach = [draw.frame.start, draw.frame.stop]
                    axes.plot(reach, [found.mean] * 2, color=COLOURS["chain"])
                    axes.fill_between(reach, found.low, found.high, color=COLOURS["chain"], alpha=0.12, linewidth=0)
            axes.set(xlabel="Decisions, in the log's order", ylabel=name)
            if name != "Mean payoff":
                percentages(axes, "y")
    return png.getvalue()


def _rate(share: float | None) -> str:
    return UNDEFINED if share is None else f"{share:.1%}"
