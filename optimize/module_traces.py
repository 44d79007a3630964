"""What a module does on labelled rows: whether it works at all, and the steps of its right answers."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import dspy

from demur.console import say
from demur.errors import ModelError
from demur.eval.scoring.runner import Runner
from demur.programs.baselines import NoRisk
from demur.programs.method import Method
from demur.programs.skills.module import OwnModule
from demur.programs.storage.module_record import as_demo
from demur.question import Question, Task
from demur.risk import Risk

PROBES = 8
ANY_RISK = Risk(1, 0)


def as_it_came(skill: OwnModule, task: Task) -> Method:
    """The module with its own demonstrations, always answering."""
    method = NoRisk(task)
    method.answer = skill
    return method


def probe(skill: OwnModule, task: Task, rows: Sequence[Question], runner: Runner) -> bool:
    """Whether its output has token probabilities. This stops the run if the module fails on every row that is tried."""
    has_probabilities = _has_probabilities(skill, task, rows, runner)
    if runner.foreign and runner.foreign.paid and not runner.model.meter.has_served:
        called = ", ".join(sorted({card.name for card in runner.foreign.paid}))
        say(
            f"Warning: the module called {called} by itself, and never {runner.model.card.name}, which the program "
            f"will name as its model. Keep the LM that writes {skill.output!r} in `self.lm`, or bind it with `set_lm`."
        )
    return has_probabilities


def _has_probabilities(skill: OwnModule, task: Task, rows: Sequence[Question], runner: Runner) -> bool:
    runner = replace(runner, model=runner.model.copy(is_probing=True))
    for asked in (skill.asking_for_logprobs(task.labels), skill):
        errors = []
        for row in rows[:PROBES]:
            result = runner.decide(as_it_came(asked, task), replace(row, choices=tuple(task.labels)), ANY_RISK)
            if result.token_probabilities:
                return True
            errors.append(result.error)
            if "logprob" in (result.error or "").lower() or errors.count(None) == 2:
                break
        if None in errors:
            asked_for = "the outputs" if skill.outputs else repr(skill.output)
            say(f"No token probabilities came for {asked_for}, so the search goes on with the other signals.")
            return False
    raise ModelError(f"The module failed on each of the first {len(errors)} rows. {errors[-1]}")


def with_demos(skill: OwnModule, rows: Sequence[Question], runner: Runner, count: int, seed: str) -> OwnModule:
    """A copy whose predictors show their own steps on the first rows that it gets right. The instructions stay."""
    names = {id(predictor): name for name, predictor in skill.module.named_predictors()}
    demos, draw, right = {name: list[dict[str, object]]() for name in names.values()}, random.Random(seed), 0
    for row in rows:
        if right == count:
            break
        with suppress(dspy.DSPyError):
            with runner.model.in_use(), runner.watching():
                prediction, trace, *_ = skill.run(row.asked)
            with runner.watching():
                is_right = all(
                    one.is_right(skill.answer_in(prediction, name, one.choices), runner.match, prediction)
                    for name, one in (row.fields or {skill.output: row}).items()
                )
            runner.tick()
            if is_right:
                right += 1
                # A predictor that ran several times, as an agent's does, shows one of those steps.
                steps = {names.get(id(step)): {**given, **made} for step, given, made in draw.sample(trace, len(trace))}
                for name in demos.keys() & steps.keys():
                    demos[name].append(as_demo({"augmented": True, **steps[name]}))
    tuned: OwnModule = skill.deepcopy()
    for name, predictor in tuned.module.named_predictors():
        predictor.demos = demos[name] or predictor.demos
    return tuned
