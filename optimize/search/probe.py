"""Find out whether a model gives token probabilities."""

from collections.abc import Sequence

import dspy

from demur.console import say
from demur.eval.scoring.runner import Runner
from demur.programs.skills.answer import Answer
from demur.question import Question, Task

PROBES = 5
ENOUGH_LACKING = 3


def gives_logprobs(runner: Runner, task: Task, questions: Sequence[Question]) -> bool:
    """Ask as the first trial will. A router may leave them out of a reply or two, and have them for the rest."""
    answer, lacking = Answer(task, logprobs=True, sheet=not task.labels), 0
    model = runner.model.copy(is_probing=True)
    for question in questions[:PROBES]:
        try:
            with model.in_use():
                if answer(question=question.question, choices=list(question.choices)).token_probabilities:
                    return True
            lacking += 1
        except dspy.DSPyError as error:
            if "logprob" in error.message.lower():
                break
        if lacking == ENOUGH_LACKING or "logprobs" in model.card.rejects:
            break
    say(f"{runner.model.card.name} gives no token probabilities, so its stated confidence is used.")
    return False
