"""With no labels, or too few to test on, a program from the labels' names. It promises nothing."""

import shlex
from pathlib import Path
from typing import Any

from demur.data.dataset import Dataset
from demur.errors import InputError
from demur.eval.reports.files import REPORT_FORMAT, as_json, page, prepare_folder, write_together
from demur.models.embedder import NO_EMBEDDER, Embedder, connect_embedder
from demur.models.hosted_embedder import Access
from demur.models.model import NO_MODEL
from demur.optimize.memory.examples import examples_of, plain_mix, pool_of, remembering
from demur.optimize.memory.learn import recall_of
from demur.optimize.memory.mixing import first_mix
from demur.optimize.memory.ridge import Fitted
from demur.optimize.succession import make_way
from demur.options import CompileOptions
from demur.programs.calibrator import CurveCalibrator
from demur.programs.chain import Chain
from demur.programs.program import Program
from demur.programs.skills.confidence import GuessConfidence
from demur.programs.skills.expected_value import ExactExpectedValue


def unmeasured(options: CompileOptions, dataset: Dataset, access: Access) -> tuple[Program | None, dict[str, Any]]:
    """Its guesses are as good as the names allow. Its confidence is that of a blind guess, so it refuses."""
    if not (options.memory and options.demos and dataset.task.labels):
        raise InputError(f"{dataset.name} has too few labelled rows to fit a model's calibrator. Label more.")
    rows, task = dataset.questions, dataset.task
    files = "".join(f" --labels {shlex.quote(str(one))}" for one in [options.labels] if isinstance(one, str | Path))
    report: dict[str, Any] = {
        "format": REPORT_FORMAT,
        "verdict": (
            f"Nothing is measured or promised: {len(rows):,} of the {len(rows) + len(dataset.unlabelled):,} rows have "
            "labels, and too few of those were drawn at random to test on. The program guesses from the labels' names "
            "and those rows, with no model, and leaves every question to a person."
        ),
        "notes": [f"Next, label a few hundred rows: demur review {shlex.quote(dataset.name)}{files}"],
    }
    if options.dry_run:
        return None, report
    out, embedder = prepare_folder(options.out), connect_embedder(options.embedder, access=access)
    blind = 1 / len(task.labels)
    skills = _memory(dataset, embedder), GuessConfidence(), ExactExpectedValue()
    chain = Chain(*skills, calibrator=CurveCalibrator((0, 1), (blind, blind)), task=task, risk=options.risk)
    program = Program(chain, NO_MODEL, map(task.digest, rows))
    make_way(out, report["notes"])
    texts = {"program.json": as_json(program.dump_state()), "report.json": as_json(report), "predictions.csv": ""}
    write_together(
        out, texts | {"report.html": page(f"demur on {dataset.name}", report["verdict"], report["notes"], [])}
    )
    return program, report


def _memory(dataset: Dataset, embedder: Embedder) -> Any:
    embed = remembering(embedder)
    mix = first_mix(plain_mix(dataset.task, pool_of(dataset.unlabelled, embed)), embeds=embedder.name != NO_EMBEDDER)
    return recall_of(dataset.task, Fitted(examples_of(dataset.questions, dataset.task), mix, embed).index, embedder)
