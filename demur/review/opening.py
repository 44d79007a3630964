"""Open a raw file or a log for review."""

from pathlib import Path

from demur.data.columns import Layout, NamedColumns, own_answers
from demur.data.tables import read_file
from demur.errors import InputError
from demur.flags import as_flags
from demur.labelling.picker import picker_for
from demur.labelling.raw import read_raw
from demur.models.embedder import OWN, named
from demur.models.hosted_embedder import HOSTED
from demur.monitoring.logs import LogFile
from demur.monitoring.shipped import Shipped, open_shipped
from demur.options import ReviewOptions
from demur.programs.decision_log import starts_a_log
from demur.programs.program import read_state
from demur.programs.skills.recall import Recall
from demur.programs.storage import fields_file
from demur.programs.storage.memory_record import SavedRecall
from demur.review.decisions import Decisions
from demur.review.desk import Desk
from demur.review.raw_rows import RawRows
from demur.risk import Risk

USUAL_RISK, USUAL_FOLDER = "0,-10,-3", "compiled"


def open_desk(file: Path, options: ReviewOptions) -> Desk:
    program, out, layout = options.program, options.out, options.layout
    if out.exists() and any(one and one.exists() and out.samefile(one) for one in (file, options.labels)):
        raise InputError(f"--out {out} would overwrite an input. Name another file.")
    outputs = open_shipped(program) if program else []
    folder = (program if program.is_dir() else program.parent) if program else USUAL_FOLDER
    flags = as_flags(**{"from": program}, labels=options.labels, embedder=options.embedder, out=folder)
    if program and _is_a_log(file, outputs[0], layout):
        sources = [LogFile(file, one, options.risk, layout) for one in outputs]
        memories = [] if outputs[0].policy else _memories(program, options)
        return Desk(Decisions(sources, memories, out, [*as_flags(data=out, api_base=options.api_base), *flags]), out)
    if program and not (len(outputs) == 1 and outputs[0].task.labels):
        raise InputError(
            "Raw rows are reviewed for a program with one output and fixed labels. For others, give a log."
        )
    raw = read_raw(file, options.labels, layout, outputs[0].task if program else None)
    risk = Risk.parse(options.risk or (outputs[0].risk.plain if program else USUAL_RISK))
    flags = [
        *as_flags(data=file, labelled=out, risk=options.risk or (None if program else USUAL_RISK), layout=layout),
        *flags,
    ]
    picker, address = picker_for(raw, options.embedder, options.api_base, has_model=bool(options.model))
    model = (options.model, address) if options.model or address else None
    flags += as_flags(api_base=options.api_base if HOSTED.fullmatch(str(named(options.embedder))) else None)
    return Desk(RawRows(picker, risk, [*flags, *["--memory-only"] * (not program)], model), out)


def _is_a_log(file: Path, shipped: Shipped, layout: Layout) -> bool:
    if shipped.policy or not file.is_file():
        return bool(shipped.policy)
    with file.open("rb") as opened:
        if starts_a_log(opened.read(100)):
            return True
    wanted = NamedColumns(wanted=(("", ("action",)),), encoding=layout.encoding, sheet=layout.sheet)
    try:
        return bool(own_answers(tuple(next(read_file(file, wanted)).cells)))
    except (InputError, StopIteration):
        return False


def _memories(program: Path, options: ReviewOptions) -> list[Recall]:
    """To order the labels and find similar rows. No model is called."""
    saved = fields_file.from_state(read_state(program), str(program)).values()
    memories = [one.answer.build(one.task) for one in saved if isinstance(one.answer, SavedRecall)]
    memories = [one for one in memories if one.embedder_name != OWN and not getattr(one, "adviser", None)]
    for memory in memories[:1]:
        memory.locate(options.embedder, options.api_base, None, has_models=False)
        memory.connect(options.embedder)
    return memories
