"""Find out whether a model gives token probabilities."""

from collections.abc import Sequence

import dspy

from demur.console import say
from demur.eval.scoring.runner import Runner
from demur.programs.skills.answer import Answer
from demur.question import Question, Task

PROBES = 5


def gives_logprobs(runner: Runner, task: Task, questions: Sequence[Question]) -> bool:
    """Ask as the first trial will. A server that rejects the request for them counts as giving none."""
    answer = Answer(task, logprobs=True, sheet=not task.labels)
    for question in questions[:PROBES]:
        try:
            with runner.model.in_use():
                guess = answer(question=question.question, choices=list(question.choices))
        except dspy.DSPyError as error:
            if "logprob" in error.message.lower():
                break
        else:
            if guess.token_probabilities:
                return True
            break
    say(f"{runner.model.card.name} gives no token probabilities, so its stated confidence is used.")
    return False
