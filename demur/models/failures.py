"""Turn a provider's error into words that name the remedy, and keep keys out of them."""

import os
import re

import dspy

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_KEY_SHAPED = re.compile(r"\b(?:sk-|AIza)[\w*-]{6,}|(?<=://)[^/@\s]+(?=@)|(?<=[?&]key=)[^&\s]+")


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


def is_unreachable(error: Exception) -> bool:
    return isinstance(error, dspy.LMTransportError) and not _is_timeout(error)


def _is_timeout(error: Exception) -> bool:
    return isinstance(error, dspy.LMTimeoutError) or bool(re.search(r"read timed? ?out", str(error), re.IGNORECASE))


def cause_of(error: Exception, *secrets: object) -> str:
    """One line."""
    message = redacted(getattr(error, "message", None) or str(error), *secrets).strip().partition("\n")[0][:300]
    if is_too_long(error):
        return f"The question is too long for the model's context, which must also hold --max-tokens: {message}"
    if _is_timeout(error):
        return f"The call timed out: {message}"
    return message or type(error).__name__


def remedy(error: Exception, model: str, key_variable: str, *, may_be_outage: bool) -> str | None:
    """What to do about an error that every further call would repeat; None for one that may pass."""
    if "logprob" in str(error).lower():  # OpenAI forbids them on some models with a 403, as if the key were wrong
        return None
    # Gemini reports a wrong key, and Anthropic an empty account, as a plain bad request.
    if isinstance(error, dspy.LMAuthError | dspy.LMNotConfiguredError) or "API key not valid" in str(error):
        return f"The key for {model} is missing or was not accepted. Set {key_variable} in the environment."
    if isinstance(error, dspy.LMBillingError) or "credit balance" in str(error):
        return f"The account behind {key_variable} cannot pay for {model}. Add credit; the same command then resumes."
    if isinstance(error, dspy.LMUnsupportedModelError) or getattr(error, "status", None) == 404:
        prefix = f" If the server's own name starts with openai/, write openai/{model}." * model.startswith("openai/")
        return f"The model {model} was not found. Check --model, and that any --api-base ends in /v1.{prefix}"
    if isinstance(error, dspy.LMConfigurationError | dspy.LMUnsupportedFeatureError):
        return f"DSPy cannot call {model}. Check --model: it is provider/name, or any name with --api-base."
    if is_unreachable(error) and not may_be_outage:
        return f"Could not reach {model}. Check the network, the --api-base address, and that the server is running."
    return None
