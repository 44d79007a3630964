"""A memory as a stage: which rows it is calibrated on, and its held-out guesses at those and at the test."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from demur.data.near_copies import recurs_from
from demur.data.repeats import copies
from demur.optimize.calibration.novelty import fit_copies
from demur.optimize.calibration.orders import Offer
from demur.optimize.memory.examples import FEWEST_IN_POOL, MOST_IN_POOL, pool_of, remembering
from demur.optimize.memory.learn import Learnt, learn
from demur.optimize.plan import Plan
from demur.optimize.stages import Learning, Stage
from demur.programs.chain import Chain
from demur.programs.decision import Guess
from demur.programs.handover import MEMORY
from demur.programs.scores import FAMILIARITY
from demur.programs.skills.confidence import GuessConfidence
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.stage_calibrator import Copies
from demur.question import Question, Task

MANY_NEAR_COPIES = 0.05  # of the rows: enough for a second figure


def learn_memory(plan: Plan) -> dict[str, Learnt]:
    """By output; nothing where the plan has no memory."""
    rows, dataset, runner = plan.split, plan.dataset, plan.runner
    if not plan.embedder:
        return {}

    total = len(rows.known) + min(len(dataset.unlabelled), MOST_IN_POOL)

    def progress(done: int) -> None:
        runner.ticker.stage(f"Reading the rows ({min(done, total):,} of {total:,})")
        runner.tick()

    has_near_copies = dataset.near_copies >= MANY_NEAR_COPIES * len(dataset.questions)
    embed, pool = remembering(plan.embedder, progress), plan.pool
    if len(dataset.unlabelled) >= max(FEWEST_IN_POOL, len(rows.known) / 2) and not pool:
        pool = pool_of([*dataset.unlabelled, *(row.question for row in rows.known)], embed)
    return learn(rows, dataset.task, plan.embedder, dataset.unused, embed, pool=pool, has_near_copies=has_near_copies)


def memory_stage(plan: Plan, learnt: Learnt) -> Stage:
    rows, dataset, task, runner = plan.split, plan.dataset, plan.dataset.task, plan.runner
    chain = Chain(learnt.memory, GuessConfidence(), ExactExpectedValue(), task=task, risk=plan.risk)
    # A question with very many copies will come again, and be met as the shipped memory meets it.
    shares = defaultdict[str, float](float)
    for row, share in rows.frequent.items():
        shares[task.digest(row)] += share
    total = len(dataset.questions)
    recurring = {digest for digest, share in shares.items() if share * total > recurs_from(total)}
    held_out = {digest: guess for digest, guess in learnt.held_out.items() if digest not in recurring}
    asked = (*learnt.rows, *learnt.disputed, *dataset.questions)
    made = _by_text(held_out, asked, task)
    made |= chain.read_ahead(row.question for row in rows.validation if row.question.strip() not in made)
    taken, is_tested = {*shares, *map(task.digest, rows.validation)}, rows.tested(task)
    further = [row for row in (*learnt.rows, *learnt.disputed) if not (task.digest(row) in taken or is_tested(row))]
    decay, draws = learnt.memory.index.mix.decay, np.random.default_rng(0).random(len(further))
    further = [row for row, draw in zip(further, draws, strict=True) if draw < decay**row.age]  # older rows count less
    weights = [dataset.weights.get(row, 1) for row in further]
    counts = copies(weights) if any(weights) else np.zeros(len(further), int)
    further = [row for row, count in zip(further, counts, strict=True) for _ in range(count)]
    tested = _by_text(held_out, rows.judging, task)
    if_recurring = _by_text(learnt.if_recurring, rows.test, task)
    copies_known = _copies(learnt, [row for row in learnt.rows if not is_tested(row)])
    calibrating = [*rows.validation, *further]
    explored = min(len(dataset.unlabelled), MOST_IN_POOL) + len(rows.known) if dataset.picked else 0
    learning = Learning(learnt.memory, learnt.shipped, tested, if_recurring, copies_known, calibrating, explored)
    offer = Offer(MEMORY, makes_calls=False)
    return Stage(offer, chain, runner, calibrating, made, learning=learning)


def _copies(learnt: Learnt, rows: Sequence[Question]) -> Copies | None:
    if not learnt.if_recurring:
        return None
    task = learnt.memory.task
    as_new, as_copies = ([made[task.digest(row)] for row in rows] for made in (learnt.held_out, learnt.if_recurring))
    familiarities = (np.array([guess.signals[FAMILIARITY] for guess in its]) for its in (as_new, as_copies))
    right = np.array([guess.answer == row.answer for guess, row in zip(as_copies, rows, strict=True)])
    return fit_copies(next(familiarities), next(familiarities), right, np.array(list(map(task.group_of, rows))))


def _by_text(guesses: Mapping[str, Guess], rows: Sequence[Question], task: Task) -> dict[str, Guess]:
    """From guesses by digest, for each way in which those rows are spelt."""
    spelt = {row.question.strip(): guesses.get(task.digest(row)) for row in rows}
    return {text: guess for text, guess in spelt.items() if guess}
