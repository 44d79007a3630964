"""The report's pictures, each as the bytes of a PNG file."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import always_answering, headline, headline_interval, points
from demur.eval.scoring.skills import confidences, reliability
from demur.reports import CascadeReport, GridRow, Score
from demur.risk import Risk

Results = Mapping[str, Sequence[Result]]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    "compiled": "#0072b2",
    "uncapped": "#332288",
    "calibrated": "#56b4e9",
    "memory": "#44aa99",
    "chain": "#d55e00",
    "module": "#d55e00",
    "previous": "#882255",
    "stepwise": "#e69f00",
    "risk-informed": "#009e73",
    "no-risk": "#777777",
    "chain-sees-reasoning": "#cc79a7",
}
HEIGHT = 3.1  # of a panel, in inches
GUIDE: dict[str, Any] = {"color": "#333333", "linestyle": ":", "linewidth": 1.2}
CLEAR = {"facecolor": "white", "edgecolor": "none", "pad": 0.3}
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9.5}


def score_by_method(
    by_risk: Mapping[Risk, Mapping[str, Score]], caption: str = "", refusing: float | None = None
) -> bytes:
    height = max(HEIGHT, 0.35 * max(map(len, by_risk.values()), default=0))  # or a label would hide the dot above
    with picture("What each method earns, with 95% intervals", caption, len(by_risk), height) as (panels, png):
        for axes, (risk, methods) in zip(panels, by_risk.items(), strict=True):
            for row, (name, fields) in enumerate(methods.items()):
                axes.plot(headline_interval(fields), [row, row], color=_colour(name), linewidth=2)
                axes.plot(headline(fields), row, "o", color=_colour(name))
                label = f"{headline(fields):z.2f}"
                axes.annotate(
                    label, (headline(fields), row), (0, 6), textcoords="offset points", ha="center", bbox=CLEAR
                )
            axes.axvline(risk.refuse / risk.unit if refusing is None else refusing, **GUIDE)
            axes.set_yticks(range(len(methods)), list(methods))
            axes.set_ylim(len(methods) - 0.5, -0.7)
            axes.set_xlabel(f"{_measure(risk)} at {_stakes(risk)} (dotted: refusing everything)")
    return png.getvalue()


def reliability_curves(results: Results, caption: str = "") -> bytes:
    with picture("Does the confidence mean what it says?", caption) as ([axes], png):
        axes.plot([0, 1], [0, 1], label="perfect", **GUIDE)
        for name, found in results.items():
            if bins := reliability(found):
                stated, real, counts = np.array(bins).T
                joined = counts >= 5  # a line through a dot of one question would look like a finding
                axes.plot(stated[joined], real[joined], color=_colour(name), linewidth=1, label=name)
                axes.scatter(stated, real, 8 + 160 * counts / counts.sum(), _colour(name), alpha=0.7, clip_on=False)
        axes.set(xlabel="Confidence (larger dots hold more questions)", ylabel="Share right", xlim=(0, 1), ylim=(0, 1))
        percentages(axes, "x", "y")
        legend(axes)
    return png.getvalue()


def score_by_threshold(results: Results, risk: Risk, caption: str = "") -> bytes:
    thresholds = np.linspace(0, 1, 201)
    with picture(f"Answering only above a threshold, at {_stakes(risk)}", caption) as ([axes], png):
        for name, found in results.items():
            if rated := [result for result in found if result.confidence is not None and not result.error]:
                confidence, refused = confidences(rated)[0], [replace(result, outcome="refused") for result in rated]
                gains = np.subtract(points(always_answering(refused, risk), risk), points(refused, risk))
                refusing = sum(points(refused + [result for result in found if result.error], risk))
                earned = [(refusing + gains[confidence > cut].sum()) / len(found) for cut in thresholds]
                axes.plot(thresholds, earned, color=_colour(name), label=name)
        if not risk.is_by_row:
            axes.axvline(min(max(risk.threshold, 0), 1), label="break-even", **GUIDE)
        axes.set(xlabel="Threshold on the method's confidence", ylabel=f"{_measure(risk)}, in hindsight")
        percentages(axes, "x")
        legend(axes)
    return png.getvalue()


def payoff_by_cost(report: CascadeReport, risk: Risk) -> bytes:
    with picture("Payoff against cost, with 95% intervals", report["measured_on"]) as ([axes], png):
        for row, marker in zip(report["candidates"], cycle("os^DvPX")):
            colour = _colour("compiled" if row["models"] == report["chosen"] else "no-risk")
            axes.plot([row["cost"]] * 2, [end + row["cost"] for end in row["interval"]], color=colour, linewidth=1)
            label = " →\n".join(name.rpartition("/")[2] for name in row["models"])
            axes.plot(row["cost"], row["score"], marker, color=colour, label=label)
            if row["models"] == report["chosen"]:
                axes.axline((row["cost"], row["score"]), slope=1, label="as good as the chosen", **GUIDE)
        axes.set(xlabel="Cost of a decision", ylabel=f"{_measure(risk)}, before costs")
        legend(axes)
    return png.getvalue()


def refusal_by_risk(by_risk: Mapping[Risk, Mapping[str, GridRow]], caption: str = "") -> bytes:
    risks = sorted(by_risk, key=lambda risk: -risk.threshold)
    names = list(by_risk[risks[0]])
    width = 0.8 / len(names)
    with picture("Refusals by risk, against the rational share", caption) as ([axes], png):
        for index, name in enumerate(names):  # side by side, since many methods refuse exactly none or all
            places = np.arange(len(risks)) + (index + 0.5) * width - 0.4
            rates = np.array(
                [[by_risk[risk][name][key] for risk in risks] for key in ("refusal_rate", "rational_rate")], float
            )
            axes.bar(
                places,
                rates[0],
                width,
                color=_colour(name),
                edgecolor=_colour(name),
                linewidth=1.5,
                label=name,
                clip_on=False,
            )
            axes.scatter(
                places, rates[1], 14, "black", marker="D", zorder=3, clip_on=False, label=None if index else "rational"
            )
        axes.set_xticks(range(len(risks)), [str(risk) for risk in risks])
        axes.set(xlabel="Risk, from high to low", ylabel="Share refused", ylim=(0, 1))
        percentages(axes, "y")
        legend(axes)
    return png.getvalue()


def evr_by_method(rates: Mapping[str, float], caption: str = "") -> bytes:
    with picture("Replies that work out an expected value (model-labelled)", caption) as ([axes], png):
        bars = axes.barh(list(rates), list(rates.values()), color=[_colour(name) for name in rates])
        axes.bar_label(bars, fmt="{:.0%}", padding=3)
        axes.set(xlabel="EVR", xlim=(0, 1.08))
        axes.invert_yaxis()
        percentages(axes, "x")
    return png.getvalue()


def change_by_refusal(dots: Mapping[str, Sequence[tuple[float, float]]], caption: str = "") -> bytes:
    with picture("What refusing costs where a blind guess gains", caption) as ([axes], png):
        axes.axhline(0, **GUIDE)
        for name, pairs in dots.items():
            rates, changes = zip(*pairs, strict=True)
            axes.scatter(rates, changes, color=_colour(name), label=name, alpha=0.8, clip_on=False)
        axes.set(xlabel="Share refused (one dot a run)", ylabel="S minus the no-risk method's S", xlim=(0, 1))
        percentages(axes, "x")
        legend(axes)
    return png.getvalue()


@contextmanager
def picture(
    title: str, caption: str, panels: int = 1, height: float = HEIGHT
) -> Iterator[tuple[list[Axes], io.BytesIO]]:
    columns, rows = min(panels, 2), math.ceil(panels / 2)
    png = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(5.4 * columns, 0.4 + height * rows), dpi=100, layout="constrained")
        figure.suptitle(title, fontweight="bold", fontsize=10.5)
        yield [figure.add_subplot(rows, columns, index + 1) for index in range(panels)], png
        figure.supxlabel(caption, fontsize=8, color="#566170", wrap=True)
        figure.savefig(png, format="png")


def _colour(name: str) -> str:
    if name.startswith("compiled:"):
        return ("#0072b2", "#56b4e9", "#332288", "#44aa99")[sum(name.encode()) % 4]
    return COLOURS.get(name, "#000000")


def _stakes(risk: Risk) -> str:
    return "their own stakes" if risk.is_by_row else f"risk {risk}"


def _measure(risk: Risk) -> str:
    return "S" if risk.has_score else "Mean payoff"


def percentages(axes: Axes, *which: str) -> None:
    for name in which:
        getattr(axes, f"{name}axis").set_major_formatter(PercentFormatter(1, decimals=0))


def legend(axes: Axes) -> None:
    axes.legend(frameon=False, fontsize=8.5, loc="center left", bbox_to_anchor=(1.02, 0.5))
