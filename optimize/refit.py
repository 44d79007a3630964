"""Fit a chain's numbers anew and keep its prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from demur.console import say
from demur.data.dataset import Dataset
from demur.data.near_copies import with_near_copies
from demur.data.repeats import copies
from demur.data.split import CERTIFY_SHARE, Split, in_traffic_order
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
from demur.programs.signals.stated import StatedConfidence
from demur.programs.skills.confidence import CombinedConfidence, needs_logprobs
from demur.programs.skills.recall import Recall, memory_of
from demur.question import Question

BANDS = 8  # of confidence
FEWEST_NEW = 20  # test rows that an old memory has not learnt, for a comparison with it


def refit(
    chain: Chain, validation: Sequence[Question], runner: Runner, *, has_logprobs: bool, earlier_labels: int = 0
) -> Found:
    """The same prompts with a new calibrator. The old one is built on, if its `earlier_labels` outweigh these."""
    if not has_logprobs:
        earlier_labels *= not needs_logprobs(chain.confidence)  # the old calibrator is then of another signal
        chain = _without_logprobs(chain)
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


def _without_logprobs(chain: Chain) -> Chain:
    """The stated confidence takes the place of the signals that need them."""
    answer, confidence = chain.answer, chain.confidence
    if hasattr(answer, "step"):
        answer = variant(answer, step=variant(answer.step, config={}))
    elif getattr(answer, "logprobs", False):
        answer = answer.without_logprobs()
    if needs_logprobs(confidence):
        say("The program is refitted on the stated confidence, in place of token probabilities.")
        signals = confidence.signals if isinstance(confidence, CombinedConfidence) else {}
        kept = {name: signal for name, signal in signals.items() if not needs_logprobs(signal)}
        stated = StatedConfidence(chain.task.for_signals)
        confidence = CombinedConfidence({StatedConfidence.name: stated} | kept) if kept else stated
    return variant(chain, answer=answer, confidence=confidence)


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


def unseen_by(rows: Split, previous: Program, dataset: Dataset | None = None, to_certify: int = 0) -> Split:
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
    overlap = rows.overlap + len(rows.test) - len(test)
    rows = replace(rows, train=[], validation=validation, test=test, overlap=overlap)
    if memory:
        return _with_old_rows(rows, memory, dataset, to_certify)
    searched = previous.fitted_on - set(previous.chain.caps.certified_on if previous.chain.caps else ())
    certify = [row for row in rows.certify if task.digest(row) not in searched]
    if lost := len(rows.certify) - len(certify):
        say(f"{lost:,} rows cannot test the error cap, since they helped to choose the program. New data can.")
    return replace(rows, certify=certify)


def _with_old_rows(rows: Split, memory: Recall, dataset: Dataset | None, to_certify: int) -> Split:
    """A memory is learnt anew, from its own rows and the new ones, whose labels and splits win."""
    index, task = memory.index, dataset.task if dataset else memory.task
    given = (*dataset.questions, *(dataset.held_out or ())) if dataset else (*rows.known, *rows.disputed, *rows.test)
    relabelled, labels = set(map(task.digest, (*given, *rows.certify))), list(memory.task.labels)
    places = sorted(set(range(len(index.texts))) - set(index.names.tolist()))
    own = [
        (index.ids[at], index.texts[at], labels[index.answers[at]], index.ages[at] if index.ages else 0)
        for at in places
    ]
    old = [
        Question(text, tuple(task.labels), task.renamed.get(label, label), name, age=age + 1)
        for name, text, label, age in (*own, *((*row, 0) for row in memory.reserved))
    ]
    old = sorted((row for row in old if task.digest(row) not in relabelled), key=task.digest)
    old = with_near_copies(Dataset("", task, old)).questions if old else []
    # The new rows are seldom enough to certify a cap, so the latest of the old ones help.
    wanted = min(max(to_certify - len(set(rows.certify)), 0), int(CERTIFY_SHARE * len(old))) * rows.learns_certify
    groups = set(map(task.group_of, sorted(old, key=lambda row: row.age)[:wanted]))
    certify = [*rows.certify, *(row for row in old if task.group_of(row) in groups)]
    others = [row for row in old if task.group_of(row) not in groups]
    return replace(rows, certify=certify, known=[*rows.known, *old], old=others)
