"""A refit must do no harm: it takes the old program's place only if it is no worse, and keeps its promise."""

import shutil
from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from demur.eval.scoring.score import breaks_cap, independent, points, where_both_ran
from demur.monitoring.shipped import open_shipped, promise_in
from demur.optimize.calibration.choice import LESSER_NOISE, beats
from demur.optimize.plan import Plan
from demur.optimize.publish import Finished
from demur.programs.caps import Caps

FILES = ("program.json", "report.json", "report.html", "predictions.csv")
EARLIER, REJECTED = "earlier", "rejected"  # folders within --out
FEWEST_MOVED, MOST_LOOKED_AT = 5, 1000  # rows, for a hint that labels were merged


def succeed(finished: Finished) -> Path:
    """Make the new program the old one's heir, and say where its files go."""
    plan, program, report = finished[:3]
    out = Path(plan.options.out)
    if not plan.options.from_program:
        return make_way(out, report["notes"]) if plan.dataset.unlabelled else out
    [old], path = open_shipped(plan.options.from_program), Path(plan.options.from_program)
    program.ancestors = (*old.ancestors, old.checksum)
    report["notes"] += _merged_labels(plan)
    new = promise_in(dict(report), plan.risk)
    if old.promise and str(old.risk) == str(plan.risk) and not (new and new.at_least >= old.promise.at_least):
        _carry_on_promise(report, asdict(old.promise), asdict(new) if new else {})
    is_in_place = (out / FILES[0]).exists() and (out / FILES[0]).samefile(path / FILES[0] if path.is_dir() else path)
    if is_in_place and _is_worse(finished, old.caps):
        report["kept_previous"] = True
        report["notes"].insert(
            0, f"The refit did worse, so {out} still holds the old program. The new is in {out / REJECTED}."
        )
        return out / REJECTED
    return make_way(out, report["notes"])


def make_way(out: Path, notes: list[str]) -> Path:
    """Keep a copy of any program that is there."""
    if (out / FILES[0]).exists():
        kept = out / EARLIER / f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}"[:-3]
        kept.mkdir(parents=True)
        for name in FILES:
            if (out / name).exists():
                shutil.copy2(out / name, kept)
        notes.append(f"The program that was in {out} is kept in {kept}. To go back, copy its files up again.")
    return out


def _is_worse(finished: Finished, caps: Caps) -> bool:
    """Under other caps the two are no rivals. Nor is an old program that breaks its cap."""
    plan, results = finished.plan, finished.results
    if "previous" not in finished.report["compiled_minus"] or plan.caps != (caps.max_error, caps.max_refusals):
        return False
    [new], [old] = where_both_ran([results["compiled"]], [results["previous"]])
    if not old or breaks_cap(old, caps.max_error):
        return False
    return beats(points(old, plan.risk), points(new, plan.risk), independent(old) / len(old), LESSER_NOISE)


def _carry_on_promise(report: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    """A few test rows promise little. If they rule the old promise out, the new one is as narrow as that was."""
    if not new or new["at_most"] >= old["at_least"]:
        report["promise"] = old
        report["notes"].append(
            f"`demur check` holds it to the old program's promise, a payoff of {old['payoff']:z.2f}."
        )
        return
    report["promise"] = new | {"at_least": max(new["at_least"], new["payoff"] - old["payoff"] + old["at_least"])}
    report["notes"].append(
        f"The new rows rule out the old promise, a payoff of {old['payoff']:z.2f}. The promise is now lower."
    )


def _merged_labels(plan: Plan) -> list[str]:
    """A label that no new row has, whose like now all get one other label."""
    rows, renamed = plan.dataset.questions[:MOST_LOOKED_AT], plan.dataset.task.renamed
    guesses = plan.before.read_ahead(row.question for row in rows) if plan.before else {}
    used = {row.answer for row in plan.dataset.questions}
    pairs = Counter((guesses[row.question].answer, row.answer) for row in rows if row.question in guesses)
    totals = Counter(guess for (guess, _), count in pairs.items() for _ in range(count))
    return [
        f"No new row is labelled {old!r}, and {count} that look like it are {new!r}. If it was merged or renamed, "
        f"refit with --rename {f'{old}={new}'!r}."
        for (old, new), count in pairs.items()
        if old not in (*used, *renamed) and count >= max(FEWEST_MOVED, 0.7 * totals[old])
    ]
