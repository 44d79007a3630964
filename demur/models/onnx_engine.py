"""A DSPy engine that runs a converted checkpoint in this process, on ONNX Runtime."""

import json
import threading
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import llguidance
import numpy as np
from dspy import lm15
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from demur.models.embedded import CONTEXT_TOKENS, finish_at_limit, messages_of
from demur.models.onnx_reader import Reader

# When sampling, as llama.cpp does: only the likeliest tokens, and none far below the first.
TOP_K, LEAST_SHARE = 40, 0.05
SETTINGS = ("top_p", "top_k", "seed", "stop", "n")  # that it follows, beyond temperature and length
AT_ONCE = 8  # replies being written, so that a full pass is always waiting
SHORT = 448  # tokens: longer prompts take turns, or they would push each other out of the reader's memory

Written = tuple[int, np.ndarray | None]  # a token and every token's log-probability; None where a grammar forced it


class OnnxEngine:
    # So that DSPy's JSON adapter hands over its schema. A small model then keeps to it, and writes only the values.
    supported_params, supports_response_schema = frozenset({"response_format"}), True

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loading = threading.Lock()
        self._reader: Reader | None = None  # loaded on first use, so that a run from the cache never waits for it
        self._short_turns, self._long_turn = threading.Semaphore(AT_ONCE), threading.Semaphore(1)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        chat = json.loads((folder / "tokenizer_config.json").read_bytes())
        self._template = ImmutableSandboxedEnvironment().from_string(chat["chat_template"])
        self._end_of_turn: int = self._tokenizer.get_vocab()[chat["eos_token"]]

    def _logits(self, ids: Sequence[int]) -> np.ndarray:
        with self._loading:
            self._reader = self._reader or Reader(self.folder / "model.onnx")
        return self._reader.logits(ids)

    @cached_property
    def _vocabulary(self) -> llguidance.LLTokenizer:
        return llguidance.LLTokenizer(self._tokenizer.to_str(), eos_token=self._end_of_turn)

    def complete(self, request: lm15.Request) -> lm15.Response:
        """As on llama.cpp, a last message from the assistant is the reply's opening, and its text repeats that."""
        messages, config = messages_of(request), request.config
        opening = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        text = self._template.render(messages=messages, add_generation_prompt=True) + opening
        prompt = self._tokenizer.encode(text).ids
        if len(prompt) >= CONTEXT_TOKENS:
            raise lm15.ContextLengthError(f"The request's {len(prompt)} tokens exceed the context of {CONTEXT_TOKENS}.")
        most = min(config.max_tokens or CONTEXT_TOKENS, CONTEXT_TOKENS - len(prompt))

        tokens, logprobs, reply, finish = [], [], "", finish_at_limit(config)
        with self._short_turns if len(prompt) <= SHORT else self._long_turn:
            for token, scores in islice(self._write(prompt, config), most):
                if token == self._end_of_turn:
                    finish = "stop"
                    break
                tokens.append(token)
                logprobs += [self._with_alternatives(token, scores, config.logprobs)] if config.logprobs else []
                reply = self._tokenizer.decode(tokens)
                if stops := [reply.index(stop) for stop in config.stop if stop in reply]:
                    reply, finish = reply[: min(stops)], "stop"
                    break
        choice = {
            "message": {"role": "assistant", "content": opening + reply},
            "finish_reason": finish,
            "logprobs": {"content": logprobs} if logprobs else None,
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(tokens)}
        return lm15.response_from_openai_chat({"choices": [choice], "usage": usage}, model=request.model)

    def _write(self, prompt: Sequence[int], config: lm15.Config) -> Iterator[Written]:
        """Token after token. Where a grammar leaves no choice, the model is not run."""
        ids, grammar = list(prompt), self._grammar(config)
        random = np.random.default_rng(None if config.seed is None else config.seed % 2**64)
        while True:
            allowed = np.flatnonzero(np.frombuffer(grammar.compute_logit_bias(), np.uint8)) if grammar else None
            if allowed is not None and len(allowed) == 1:
                token, scores = int(allowed[0]), None
            else:
                logits = self._logits(ids)
                token = _pick(logits, allowed, config, random)
                scores = logits - np.logaddexp.reduce(logits)
            yield token, scores
            ids.append(token)
            if grammar and not grammar.consume_token(token):
                raise lm15.ProviderError(f"The reply left its grammar: {grammar.get_error()}")

    def _grammar(self, config: lm15.Config) -> llguidance.LLMatcher | None:
        if config.response_format:
            schema = config.response_format.get("schema") or {"type": "object"}
            # Free white space would let a small model write it for ever.
            rules = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults={"whitespace_pattern": " ?"})
        elif "grammar" in (config.extensions or {}):
            rules = llguidance.grammar_from("gbnf", config.extensions["grammar"])
        else:
            return None
        matcher = llguidance.LLMatcher(self._vocabulary, rules, log_level=0)
        if matcher.is_error():
            raise lm15.InvalidRequestError(f"The reply's format cannot be enforced: {matcher.get_error()}")
        return matcher

    def _with_alternatives(self, token: int, scores: np.ndarray | None, count: int) -> dict[str, Any]:
        def entry(token: int) -> dict[str, Any]:
            spelling = self._vocabulary.decode_bytes([token])
            logprob = 0.0 if scores is None else min(float(scores[token]), 0.0)
            return {"token": spelling.decode(errors="replace"), "bytes": list(spelling), "logprob": logprob}

        likeliest = [token] if scores is None else np.argsort(-scores)[:count].tolist()
        return entry(token) | {"top_logprobs": list(map(entry, likeliest))}


def _pick(logits: np.ndarray, allowed: np.ndarray | None, config: lm15.Config, random: np.random.Generator) -> int:
    among = np.arange(len(logits)) if allowed is None else allowed
    if not config.temperature:
        return int(among[logits[among].argmax()])
    among = among[np.argsort(-logits[among])[: config.top_k or TOP_K]]
    if config.top_p is not None:
        shares = np.exp(logits[among] - np.logaddexp.reduce(logits[among]))
        among = among[: np.searchsorted(shares.cumsum(), config.top_p) + 1]
    among = among[logits[among] >= logits[among[0]] + np.log(LEAST_SHARE)]
    return int(among[np.argmax(logits[among] / config.temperature + random.gumbel(size=len(among)))])


@cache
def onnx_engine(folder: Path) -> OnnxEngine:
    """One engine for each folder, however many programs use it."""
    return OnnxEngine(folder)
