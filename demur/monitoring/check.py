"""Is a program or policy that is in use still earning?"""

from collections.abc import Sequence
from pathlib import Path

from demur.data.columns import Layout
from demur.data.joining import File, as_paths
from demur.eval.reports.files import as_json, prepare_folder, write_together
from demur.eval.tracking import tracked
from demur.kinds import CHECK
from demur.monitoring.examine import examine, report_of
from demur.monitoring.logs import LogFile
from demur.monitoring.page import check_page, check_section
from demur.monitoring.shipped import open_shipped
from demur.monitoring.verdict import CheckReport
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
        labelled: Files from `label`, with `truth` filled in; or an export of closed tickets, with their ids.
        out: The folder for check.json and check.html.
        risk: The payoffs for rows that record none.
        layout: How to read those files.
        match: Your judge of free text.

    Example:
        >>> demur.check("decisions.jsonl", "compiled", labelled="to_label.csv")["status"]
        'ok'
    """
    outputs, folder = open_shipped(program), prepare_folder(out, CHECK)
    examined = [
        examine(LogFile(Path(log), one, risk, layout or Layout()), as_paths(labelled), match) for one in outputs
    ]
    report = report_of(examined)
    sections = [check_section(*one) for one in examined]
    texts = {"check.html": check_page(report, outputs[0].name, sections), "check.json": as_json(report)}
    written = write_together(folder, texts)
    params = {"log": log, "program": program, "checksum": outputs[0].checksum, "status": report["status"]}
    with tracked(f"check {Path(log).name}", "check", params) as tracker:
        tracker.log({}, report)
        tracker.attach(written)
    return report
