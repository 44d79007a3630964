"""The signal `proof`."""

from collections.abc import Collection

from demur.programs.decision import Belief, Guess
from demur.programs.prover import worked_example
from demur.programs.signals.registry import Specialist, register
from demur.proofs import proves_its_answer
from demur.proofs.grading import as_question, split_question
from demur.question import Question
from demur.signatures.proofs import ProveQuery


@register
class ProofCheck(Specialist):
    """1 where the reasoning is a valid proof that ends in the answer given, and otherwise 0. It costs no call."""

    name = "proof"
    turn = 70
    problems = "problems such as `demur proofs generate` prints"
    answer_signature = ProveQuery

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        return Belief(float(proves_its_answer(question, guess.as_reply(), guess.answer)))

    @classmethod
    def suits(cls, question: str) -> bool:
        return bool(split_question(question))

    @classmethod
    def worked(cls, row: Question) -> str | None:
        """From the question's own context, so that no gold proof is needed."""
        example = worked_example(row.question, str(row.answer))
        is_proved = example and proves_its_answer(row.question, f"{example.reasoning}\n{row.answer}")
        return example.reasoning if example and is_proved else None

    @classmethod
    def with_context(cls, context: str, question: str, columns: Collection[str]) -> str | None:
        whole = as_question(context, question)
        return whole if "goldproof" in columns or {"query", "goldlabel"} <= set(columns) or cls.suits(whole) else None
