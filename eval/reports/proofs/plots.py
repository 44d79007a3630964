"""The pictures of a report on proofs."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from demur.eval.reports.plots import GUIDE, legend, percentages, picture
from demur.eval.reports.proofs.analyses import ACCURACIES, UNFINISHED
from demur.eval.reports.tables import Fields
from demur.proofs.grading import FAULTS
from demur.reports import ProofAnalyses

COLOURS = ("#777777", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00")
NAMES = {"label": "label", "valid": "valid proof", "strict": "strict proof"}
CAPTION = "Whiskers are 95% intervals."

Series = Mapping[str, Sequence[Fields | None]]


def pictures_of(report: ProofAnalyses) -> dict[str, bytes]:
    pictures = {"label_against_proof": _label_against_proof(report["runs"])}
    if len(report["by_model"]) > 1:
        pictures["by_model"] = _bars("Accuracy by model", {"": _accuracies(report["by_model"], "model")})
    for factor, rows in (("hops", report["by_hops"]), ("ontology", report["by_ontology"])):
        models = dict.fromkeys(row["model"] for row in rows)
        if len(rows) > len(models):
            panels = {m: _accuracies([row for row in rows if row["model"] == m], factor) for m in models}
            pictures[f"by_{factor}"] = _bars(f"Accuracy by {factor}", panels)
    kinds = {
        row["model"]: (
            FAULTS,
            {f"{side} ({row[side]['n']})": [row[side][fault] for fault in FAULTS] for side in ("right", "wrong")},
        )
        for row in report["faults"]
    }
    pictures["kinds_of_step"] = _bars("Proofs with each kind of step", kinds)
    firsts = (*FAULTS, UNFINISHED)
    by_model = {
        f"{_short(row['model'])} ({row['first']['n']})": [row["first"][fault] for fault in firsts]
        for row in report["faults"]
        if row["first"]["n"]
    }
    if by_model:
        pictures["first_fault"] = _bars("The first non-canonical step of wrong proofs", {"": (firsts, by_model)})
    if report["variants"]:
        pictures["variants"] = _variants(report["variants"])
    return pictures


def _label_against_proof(runs: Sequence[Fields]) -> bytes:
    with picture("Does a right label mean a right proof?", f"One dot a run. {CAPTION}") as ([axes], png):
        axes.plot([0, 1], [0, 1], **GUIDE)
        labels, label_errors = _with_errors([run["label"] for run in runs])
        for name, colour, marker in (("valid", COLOURS[1], "o"), ("strict", COLOURS[2], "s")):
            proofs, errors = _with_errors([run[name] for run in runs])
            axes.errorbar(proofs, labels, label_errors, errors, "none", ecolor=colour, alpha=0.3, linewidth=0.8)
            axes.scatter(proofs, labels, 24, colour, marker=marker, label=NAMES[name], clip_on=False, zorder=3)
        axes.set(xlabel="Proof accuracy", ylabel="Label accuracy", xlim=(0, 1), ylim=(0, 1))
        percentages(axes, "x", "y")
        legend(axes)
    return png.getvalue()


def _accuracies(rows: Sequence[Fields], factor: str) -> tuple[Sequence[str], Series]:
    return [_short(str(row[factor])) for row in rows], {NAMES[a]: [row[a] for row in rows] for a in ACCURACIES}


def _bars(title: str, panels: Mapping[str, tuple[Sequence[str], Series]]) -> bytes:
    with picture(title, CAPTION, len(panels)) as (all_axes, png):
        for axes, (name, (ticks, series)) in zip(all_axes, panels.items(), strict=True):
            _side_by_side(axes, ticks, series)
            axes.set(ylim=(0, 1.02))
            axes.set_title(_short(name), fontsize=9.5)
            percentages(axes, "y")
    return png.getvalue()


def _variants(rows: Sequence[Fields]) -> bytes:
    with picture("Accuracy with each variant, minus the plain prompt's", CAPTION) as ([axes], png):
        series = {NAMES[a]: [{"rate": row[a]["mean"], **row[a]} for row in rows] for a in ACCURACIES}
        _side_by_side(axes, [f"{row['variant']}\n{_short(row['model'])}" for row in rows], series)
        axes.axhline(0, **GUIDE)
        percentages(axes, "y")
    return png.getvalue()


def _side_by_side(axes: Axes, ticks: Sequence[str], series: Series) -> None:
    width = 0.8 / len(series)
    for index, (name, rates) in enumerate(series.items()):
        heights, errors = _with_errors(rates)
        places = np.arange(len(ticks)) + (index + 0.5) * width - 0.4
        colour = COLOURS[(index + (len(series) < 3)) % len(COLOURS)]
        axes.bar(places, heights, width, yerr=errors, color=colour, label=name, error_kw={"linewidth": 0.8})
    crowded = sum(len(tick.split("\n")[0]) for tick in ticks) > 36
    axes.set_xticks(range(len(ticks)), ticks, rotation=25 * crowded, ha="right" if crowded else "center")
    legend(axes)


def _with_errors(rates: Sequence[Fields | None]) -> tuple[np.ndarray, np.ndarray]:
    value, low, high = np.array([(rate["rate"], *rate["interval"]) if rate else (np.nan,) * 3 for rate in rates]).T
    return value, np.abs([value - low, high - value])


def _short(name: str) -> str:
    return name.rpartition("/")[2][:24]
