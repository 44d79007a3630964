"""Is a program or policy that is in use still earning?"""

from collections.abc import Sequence
from pathlib import Path

from demur.data.columns import Layout
from demur.eval.reports.files import as_json, prepare_folder, write_together
from demur.eval.tracking import tracked
from demur.monitoring.grading import grade, key_of
from demur.monitoring.label import File, as_paths
from demur.monitoring.labelled import read_labelled
from demur.monitoring.logs import LogFile, Logged
from demur.monitoring.page import check_page, check_section
from demur.monitoring.shipped import open_shipped
from demur.monitoring.traffic import keeping, tabulate
from demur.monitoring.verdict import CheckReport, judge, of_fields
from demur.question import Matcher
from demur.risk import RiskLike


def check(
    log: File,
    program: File,
    labelled: File | Sequence[File] = (),
    *,
    out: File = ".",
    risk: RiskLike | None = None,
    layout: Layout | None = None,
    match: Matcher | None = None,
) -> CheckReport:
    """Say whether a program still does what its report promised. It returns what `demur check --json` prints.

    Args:
        log: The program's decisions.
        program: Its program.json or policy.json.
        labelled: Files from `label`, with `truth` filled in.
        out: The folder for check.json and check.html.
        risk: The payoffs for rows that record none.
        layout: How to read those files.
        match: Your judge of free text.

    Example:
        >>> demur.check("decisions.jsonl", "compiled", labelled="to_label.csv")["status"]
        'ok'
    """
    outputs, layout = open_shipped(program), layout or Layout()
    folder, reports, sections = prepare_folder(out), {}, []
    for shipped in outputs:
        files = {path: read_labelled(path, layout, shipped.task) for path in as_paths(labelled)}
        source, found = LogFile(Path(log), shipped, risk, layout), list[tuple[int, Logged]]()
        ids = {key_of(label) for labels in files.values() for label in labels}
        traffic = tabulate(keeping(source.decisions(), ids, found), shipped)
        graded = grade(files, found, traffic, shipped, match)
        reports[shipped.task.output] = its = judge(traffic, graded.draws, shipped)
        its["notes"] = [*graded.notes, *its["notes"], *_left_out(source)]
        sections.append(check_section(its, traffic, graded.draws, shipped))
    report = reports.get("") or of_fields(reports)

    texts = {"check.html": check_page(report, shipped.name, sections), "check.json": as_json(report)}
    written = write_together(folder, texts)
    params = {"log": log, "program": program, "checksum": shipped.checksum, "status": report["status"]}
    with tracked(f"check {Path(log).name}", "check", params) as tracker:
        tracker.log({}, report)
        tracker.attach(written)
    return report


def _left_out(source: LogFile) -> list[str]:
    counts = {"rows that another program decided": source.of_others, "lines that were cut short": source.torn}
    return [f"Left out: {count:,} {what}." for what, count in counts.items() if count]
