"""The call that asks for a proof. `proofs run` and a compiled program word it alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy
from dspy.lm15 import Request

from demur.signatures.adapter import LabelledLines, Signature, UnreadableReply
from demur.signatures.steps import AnswerQuestion, with_reasoning

ProveQuery = with_reasoning(
    AnswerQuestion.with_instructions(
        "Decide whether the last statement follows from the others. Start from a given fact. Then quote one rule and "
        "state the fact that it gives, again and again, until you reach the statement or its denial. "
        "Write nothing else."
    )
)


class WholeReply(LabelledLines):
    """Leaves the reading to the proof checker, which also grades a proof that has no verdict."""

    def _ask(
        self, lm: dspy.BaseLM, request: Request, signature: Signature, names: Sequence[str], inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        response = lm(request)
        is_cut_off = response.finish_reason == "length"
        if is_cut_off or not (response.text or "").strip():
            cause = f"truncated at the limit of {request.config.max_tokens} tokens" if is_cut_off else "empty"
            if hasattr(lm, "reject"):
                lm.reject(request, f"The reply was {cause}.")
            raise UnreadableReply(f"The reply was {cause}.")
        return {"reply": response.text}
