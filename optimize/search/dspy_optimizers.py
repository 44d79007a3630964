"""DSPy's own optimizers on the hand-written chain, guarded against the ways that negative scores break them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from demur.console import others_silenced, say
from demur.errors import ModelError, OutOfCalls
from demur.eval.scoring.metric import metric
from demur.eval.scoring.runner import Runner
from demur.eval.scoring.score import point_range
from demur.optimize.search.demos import DEMOS
from demur.programs.chain import Chain
from demur.question import Matcher, Question
from demur.risk import Risk
from demur.signatures.adapter import usable_demos

NEVER = 10**9  # errors to put up with: an evaluation that gives up is scored as if it had run


def shifted_metric(risk: Risk, match: Matcher | None = None) -> Callable[..., float | bool]:
    """S moved onto 0 to 1. DSPy scores a crash as 0, which is then the worst score and not as good as a refusal."""
    s, (worst, best) = metric(risk, match), point_range(risk)

    def shifted(gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> float | bool:
        value = s(gold, pred, trace, pred_name, pred_trace)
        return value if isinstance(value, bool) else (value - worst) / (best - worst)

    return shifted


@dataclass(frozen=True)
class _Job:
    student: Chain
    train: list[dspy.Example]
    validation: list[dspy.Example]
    metric: Callable[..., float | bool]
    model: dspy.BaseLM
    threads: int
    trials: int
    seed: int

    @property
    def bootstrapping(self) -> dict[str, Any]:
        demos = {"max_bootstrapped_demos": DEMOS, "max_labeled_demos": DEMOS}
        return {"metric": self.metric, "metric_threshold": 1, "max_errors": NEVER, **demos}


def _bootstrap(job: _Job) -> Any:
    return dspy.BootstrapFewShot(**job.bootstrapping).compile(job.student, trainset=job.train)


def _random_search(job: _Job) -> Any:
    optimizer = dspy.BootstrapFewShotWithRandomSearch(
        **job.bootstrapping, num_candidate_programs=max(job.trials - 3, 0), num_threads=job.threads
    )
    return optimizer.compile(job.student, trainset=job.train, valset=job.validation)


def _mipro(job: _Job) -> Any:
    optimizer = dspy.MIPROv2(**job.bootstrapping, auto=None, num_candidates=4, num_threads=job.threads, seed=job.seed)
    return optimizer.compile(
        job.student, trainset=job.train, valset=job.validation, num_trials=job.trials, minibatch=False
    )


def _gepa(job: _Job) -> Any:
    optimizer = dspy.GEPA(
        job.metric,
        max_metric_calls=job.trials * len(job.validation),
        reflection_lm=job.model,
        num_threads=job.threads,
        seed=job.seed,
    )
    return optimizer.compile(job.student, trainset=job.train, valset=job.validation)


def _simba(job: _Job) -> Any:
    optimizer = dspy.SIMBA(
        metric=job.metric,
        bsize=min(16, len(job.train)),
        num_candidates=3,
        max_steps=max(job.trials // 2, 2),
        max_demos=DEMOS,
        num_threads=job.threads,
    )
    append_a_demo = optimizer.strategies[0]

    def append_a_right_demo(bucket: list[dict[str, Any]], *args: Any, **kwargs: Any) -> Any:
        """SIMBA takes the best of several tries, even if that is a wrong guess that was refused."""
        return job.metric(bucket[0]["example"], bucket[0]["prediction"], []) and append_a_demo(bucket, *args, **kwargs)

    optimizer.strategies[0] = append_a_right_demo
    return optimizer.compile(job.student, trainset=job.train, seed=job.seed)


OPTIMIZERS = {"bootstrap": _bootstrap, "random-search": _random_search, "mipro": _mipro, "gepa": _gepa, "simba": _simba}


def tune(
    name: str,
    student: Chain,
    train: Sequence[Question],
    validation: Sequence[Question],
    runner: Runner,
    *,
    trials: int,
    seed: int,
) -> Chain:
    """The student with the demonstrations and instructions that the named optimizer settles on."""
    shifted = shifted_metric(Risk.parse(student.risk).for_row(None), runner.match)

    def scorer(gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> float | bool:
        runner.tick()
        return shifted(gold, pred, trace, pred_name, pred_trace)

    examples = (_examples(train), _examples(validation))
    job = _Job(student, *examples, scorer, runner.model, runner.threads, trials, seed)
    try:
        with others_silenced(), dspy.context(lm=runner.model, disable_history=True, max_errors=NEVER):
            tuned = OPTIMIZERS[name](job)
    except OutOfCalls:
        tuned = student
    except dspy.DSPyError as error:
        raise ModelError(
            f"--optimizer {name} asks the model to write instructions, and that failed: "
            f"{str(error).strip().partition(chr(10))[0]} Try a stronger model, or the default optimizer."
        ) from None

    chain: Chain = student.deepcopy()  # without the candidates and logs that optimizers attach
    for step, learnt in zip(chain.predictors(), tuned.predictors(), strict=True):
        step.signature, step.demos = learnt.signature, usable_demos(learnt.signature, learnt.demos)
    if chain.dump_state() == student.dump_state():
        say(f"{name} kept the hand-written prompts: it found nothing better, or the model could not write proposals.")
    return chain


def _examples(questions: Sequence[Question]) -> list[dspy.Example]:
    examples = (
        dspy.Example(question=q.question, choices=list(q.choices), answer=q.answer, also_accepted=q.also_accepted)
        for q in questions
    )
    return [example.with_inputs("question", "choices") for example in examples]
