"""Turn a provider's error into words that name the remedy, and keep keys out of them."""

import os
import re

import dspy
from dspy.lm15 import Response

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_KEY_SHAPED = re.compile(r"\b(?:sk-|AIza)[\w*-]{6,}|(?<=://)[^/@\s]+(?=@)|(?<=[?&]key=)[^&\s]+")
_BLOCKED = re.compile(
    r"moderation|flagged|guardrail|content[ _](?:filter|policy|management)|(?:prompt|candidate) blocked"
    r"|^(?:safety|prohibited_content|recitation|blocklist|spii)\b|^refusal\b",
    re.IGNORECASE,
)
_RETRY_DELAY = re.compile(r"(?:retry in|retryDelay\W+)\s*(\d+(?:\.\d+)?)(m?)s\b")


def redacted(text: str, *secrets: object) -> str:
    """Servers echo a wrong key back in their errors, and addresses can carry passwords."""
    known = [value for name, value in os.environ.items() if _SECRET_NAME.search(name) and len(value) >= 8]
    known += [os.environ.get(name, "") for name in ("DEMUR_API_KEY", "OPENAI_API_KEY")]  # a server's may be short
    for secret in (*known, *secrets):
        if isinstance(secret, str) and len(secret) > 3:
            text = text.replace(secret, "[hidden]")
    return _KEY_SHAPED.sub("[hidden]", text)


def is_too_long(error: Exception) -> bool:
    """DSPy knows OpenAI's code for this; vLLM and llama.cpp say it only in words."""
    in_words = isinstance(error, dspy.LMInvalidRequestError) and re.search(
        r"context (?:size|length|window)", str(error)
    )
    return isinstance(error, dspy.ContextWindowExceededError) or bool(in_words)


def is_blocked(error: Exception) -> bool:
    """Whether the provider objects to this one question. OpenRouter says so with a 403, as for a wrong key."""
    is_rejection = isinstance(error, dspy.LMInvalidRequestError) or getattr(error, "status", None) == 403
    return is_rejection and bool(_BLOCKED.search(f"{getattr(error, 'provider_code', None) or ''} {error}"))


def raise_if_withheld(response: Response) -> None:
    """A provider's refusal is not the program's: it weighed no risk, and any text beside it may be cut short."""
    if refusals := [part.text for part in response.message.parts if part.type == "refusal"]:
        raise dspy.LMInvalidRequestError(f"the model's refusal: {refusals[0]}", provider_code="refusal")
    if response.finish_reason == "content_filter":
        raise dspy.LMInvalidRequestError("a refusal or content filter ended the reply", provider_code="content_filter")


def wait_asked_for(error: dspy.LMError) -> float | None:
    """In seconds. Gemini sends no Retry-After header, and says it in its message."""
    if error.retry_after is None and (stated := _RETRY_DELAY.search(error.message)):
        return float(stated[1]) / (1000 if stated[2] else 1)
    return error.retry_after  # type: ignore[no-any-return]


def may_be_billed(error: BaseException) -> bool:
    """A provider charges nothing for a request that it turned down or never had."""
    if not isinstance(error, dspy.LMError) or isinstance(error, dspy.LMConfigurationError):
        return isinstance(error, KeyboardInterrupt)
    return _is_timeout(error) or ((error.status or 200) < 400 and not is_unreachable(error))


def is_unreachable(error: Exception) -> bool:
    return isinstance(error, dspy.LMTransportError) and not _is_timeout(error)


def _is_timeout(error: Exception) -> bool:
    return isinstance(error, dspy.LMTimeoutError) or bool(re.search(r"read timed? ?out", str(error), re.IGNORECASE))


def cause_of(error: Exception, *secrets: object) -> str:
    """One line."""
    message = redacted(getattr(error, "message", None) or str(error), *secrets).strip().partition("\n")[0][:300]
    if is_too_long(error):
        return f"The question is too long for the model's context, which must also hold --max-tokens: {message}"
    if is_blocked(error):
        return f"The provider's moderation blocked this question: {message}"
    if _is_timeout(error):
        return f"The call timed out: {message}"
    return message or type(error).__name__


def remedy(error: Exception, model: str, key_variable: str | None, *, may_be_outage: bool) -> str | None:
    """What to do about an error that every further call would repeat; None for one that may pass."""
    # OpenAI forbids token probabilities on some models with a 403, as if the key were wrong.
    if is_blocked(error) or "logprob" in str(error).lower():
        return None
    # Gemini reports a wrong key, and Anthropic an empty account, as a plain bad request.
    if isinstance(error, dspy.LMAuthError | dspy.LMNotConfiguredError) or "API key not valid" in str(error):
        where = f"Set {key_variable} in the environment" if key_variable else "Check the credentials that DSPy is given"
        return f"The key for {model} is missing or was not accepted. {where}."
    if isinstance(error, dspy.LMBillingError) or re.search("credit balance|insufficient_quota", str(error)):
        key = key_variable or "this key"
        return f"The account behind {key} cannot pay for {model}. Add credit; the same command then resumes."
    if isinstance(error, dspy.LMUnsupportedModelError) or getattr(error, "status", None) == 404:
        prefix = f" If the server's own name starts with openai/, write openai/{model}." * model.startswith("openai/")
        return f"The model {model} was not found. Check --model, and that any --api-base ends in /v1.{prefix}"
    if isinstance(error, dspy.LMConfigurationError | dspy.LMUnsupportedFeatureError):
        return f"DSPy cannot call {model}. Check --model: it is provider/name, or any name with --api-base."
    if is_unreachable(error) and not may_be_outage:
        return f"Could not reach {model}. Check the network, the --api-base address, and that the server is running."
    return None
