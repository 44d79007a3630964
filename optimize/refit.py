"""Fit a chain's numbers anew and keep its prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from demur.console import say
from demur.data.dataset import Dataset
from demur.data.near_copies import with_near_copies
from demur.data.repeats import copies
from demur.data.split import Split, in_traffic_order
from demur.errors import InputError
from demur.eval.scoring.runner import Runner
from demur.eval.scoring.score import independent
from demur.optimize.calibration.chain import evidence, raw_confidence, raw_results, variant
from demur.optimize.calibration.update import updated
from demur.optimize.search.assess import assess
from demur.optimize.search.optimizer import Found, Trial
from demur.programs.calibrator import CurveCalibrator
from demur.programs.chain import Chain
from demur.programs.program import Program
from demur.programs.skills.confidence import CombinedConfidence, needs_logprobs
from demur.programs.skills.recall import memory_of
from demur.question import Question

BANDS = 8  # of confidence
FEWEST_NEW = 20  # test rows that an old memory has not learnt, for a comparison with it


def refit(
    chain: Chain, validation: Sequence[Question], runner: Runner, *, has_logprobs: bool, earlier_labels: int = 0
) -> Found:
    """The same prompts with a new calibrator. The old one is built on, if its `earlier_labels` outweigh these."""
    if needs_logprobs(chain.confidence) and not has_logprobs:
        raise InputError("This program relies on token probabilities, which this model lacks. Compile without --from.")
    if not has_logprobs and hasattr(chain.answer, "step"):
        chain = variant(chain, answer=variant(chain.answer, step=variant(chain.answer.step, config={})))
    bare = chain
    if isinstance(chain.confidence, CombinedConfidence):  # an old program's weights are here, and not in its calibrator
        bare = variant(chain, confidence=CombinedConfidence(chain.confidence.signals))
    assessment, fitted = assess(bare, validation, runner)
    if 2 * len(set(validation)) < earlier_labels and isinstance(chain.calibrator, CurveCalibrator):
        results = raw_results(chain, validation, runner)
        raw, right = evidence(chain, results)
        if len(raw):
            curve = updated(chain.calibrator, raw, right, independent(results) / len(results))
            fitted = variant(chain, calibrator=curve, caps=None)
    return Found(fitted, None, [Trial(0, {"chain": "refitted"}, assessment)], 0)


def among_equals(
    chain: Chain, rows: Sequence[Question], weights: Mapping[Question, float], runner: Runner
) -> list[Question]:
    """Drawn rows, each repeated by its weight among those of like confidence.

    A calibrator compares only those, and the great weights of a few refusals would drown what the answers show.
    """
    rows = list(dict.fromkeys(rows))
    raw = np.array([raw_confidence(chain, result) for result in raw_results(chain, rows, runner)])
    band = np.searchsorted(np.quantile(raw, np.linspace(0, 1, BANDS, endpoint=False)), raw, "right")
    weight = np.array([weights.get(row, 1) for row in rows])
    counts = copies((weight / np.array([weight[band == its].mean() for its in band])).tolist())
    return in_traffic_order([[row] * count for row, count in zip(rows, counts.tolist(), strict=True)])


def unseen_by(rows: Split, previous: Program, dataset: Dataset | None = None) -> Split:
    """Never test on what the old program was fitted on, certify on what chose it, or calibrate on its examples."""
    task = previous.chain.task
    demos = (demo for step in previous.chain.predictors() for demo in step.demos)
    shown = {task.digest(Question(demo["question"], demo.get("choices", ()))) for demo in demos if "question" in demo}
    test = [row for row in rows.test if task.digest(row) not in previous.fitted_on]
    memory = memory_of(previous)
    if memory and len(test) < min(FEWEST_NEW, len(rows.test) / 2):  # then the new program is scored without the old
        chosen_on = previous.fitted_on - memory.tested if previous.calls_a_model else frozenset()
        test = [row for row in rows.test if task.digest(row) not in chosen_on]
    validation = [row for row in rows.validation if task.digest(row) not in shown]
    if not test or not validation:
        raise InputError("The program was fitted on all of these test questions. Use its first --seed, or new data.")
    searched = previous.fitted_on - set(previous.chain.caps.certified_on if previous.chain.caps else ())
    if memory and not previous.calls_a_model:  # nothing that was chosen for it is kept
        searched = frozenset()
    certify = [row for row in rows.certify if task.digest(row) not in searched]
    if lost := len(rows.certify) - len(certify):
        say(f"{lost:,} rows cannot test the error cap, since they helped to choose the program. New data can.")
    overlap = rows.overlap + len(rows.test) - len(test)
    known = rows.known
    if memory:  # it is learnt anew, from its own rows and the new ones, whose labels and splits win
        index, labels = memory.index, tuple(task.labels)
        given = (*dataset.questions, *(dataset.held_out or ())) if dataset else (*known, *rows.disputed, *rows.test)
        relabelled = set(map(task.digest, (*given, *certify)))
        places = sorted(
            set(range(len(index.texts))) - set(index.names.tolist()),
            key=lambda at: task.digest(Question(index.texts[at])),
        )
        own = (Question(index.texts[at], labels, labels[index.answers[at]], index.ids[at]) for at in places)
        kept = [row for row in own if task.digest(row) not in relabelled]
        known = [*known, *(with_near_copies(Dataset("", task, kept)).questions if kept else ())]
    return replace(rows, train=[], validation=validation, test=test, overlap=overlap, certify=certify, known=known)
