"""An embedder behind OpenAI's or Azure's API, or on the user's own server that speaks it."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from dspy.lm15 import Usage

from demur.errors import InputError, SetupError
from demur.models.card import ModelCard, SharedKeys
from demur.models.connect import TIMEOUT_SECONDS, address_of, checked_address, lasting_cache, meter_for, server_key
from demur.models.failures import cause_of
from demur.models.meter import Purse
from demur.models.model import address_in_environment
from demur.models.pickling import bare_address
from demur.models.several import NO_ADDRESS, Addresses, as_list, full_name, named_addresses

HOSTED = re.compile(r"(?:openai|azure)/.+|text-embedding-[\w.-]+")  # a mistyped folder must not send rows anywhere
MOST_TEXTS, MOST_BYTES = 200, 300_000  # in a request. OpenAI takes that many tokens, and none is shorter than a byte.
RETRIES = 3


class Rejected(SetupError):
    """Every further request would fail in the same way."""


@dataclass(frozen=True)
class Access:
    """How a hosted embedder is reached. A command gives it a `purse`, and then stops where it is `Rejected`."""

    address: str | None = None
    shared_keys: SharedKeys = "any"
    timeout: float | None = None
    purse: Purse | None = None
    cache: bool = False

    def __deepcopy__(self, memo: dict[int, object]) -> "Access":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Access, (bare_address(self.address), self.shared_keys, self.timeout)


def share_addresses(
    embedder: object, given: Addresses, *, has_models: bool, takes_shared: bool = True
) -> tuple[Access, Addresses]:
    """The embedder's address, and those that are left for the models. One that names nothing may be for both."""
    if not (isinstance(embedder, str) and HOSTED.fullmatch(embedder)):
        return Access(), given
    named = {full_name(name, [embedder]): address for name, address in named_addresses(given).items()}
    unnamed = set() if named or isinstance(given, Mapping) else set(as_list(given))
    own = named.pop(embedder, None) or address_of(embedder)
    rest = (given if unnamed else named) if has_models else None
    if own:
        has_other_server = rest or os.environ.get("DEMUR_API_BASE")
        shared: SharedKeys = "any" if not has_models else "none" if has_other_server else "demur"
        return Access(None if own == NO_ADDRESS else own, shared), rest or None
    if len(unnamed) > 1 and takes_shared:
        raise InputError(f"Say where the embedder is: --api-base {embedder}=ADDRESS, or {embedder}={NO_ADDRESS}.")
    return Access(next(iter(unnamed - {NO_ADDRESS}), None) if takes_shared else None), rest or None


class HostedEmbedder:
    def __init__(self, name: str, access: Access, *, needs_address: bool = False) -> None:
        """With `needs_address`, its program was made on a private server, and must not fall through to the provider."""
        self.name, self.access = name, access
        self._provider, _, self._model = (name if "/" in name else f"openai/{name}").partition("/")
        self.given = access.address or (os.environ.get("DEMUR_API_BASE") if needs_address else None)
        self._address = checked_address(self.given) if self.given else self._address_in_environment()
        if needs_address and not self._address:
            raise InputError(
                f"This program's memory was made with {name} on your own server, and does not store the address. "
                "Give it with --api-base or DEMUR_API_BASE, or in Python with api_base=."
            )
        # Azure has no public address to fall through to.
        self.card = ModelCard(f"{self._provider}/{self._model}", bool(self._address) and self._provider != "azure")
        self.meter = meter_for(self.card, access.purse)
        self._cache = lasting_cache() if access.cache else None

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        keys = {
            text: hashlib.sha256(ascii((self.card.name, self._address, text)).encode()).hexdigest() for text in texts
        }
        vectors = {text: self._cache.get_vector(key) for text, key in keys.items()} if self._cache else {}
        for batch in _batches([text for text in keys if vectors.get(text) is None]):
            most_tokens = sum(len(text.encode()) for text in batch)
            for text, vector in zip(batch, self.meter.embedded(most_tokens, partial(self._send, batch)), strict=True):
                vectors[text] = vector
                if self._cache:
                    self._cache.put_vector(keys[text], vector)
        return np.array([vectors[text] for text in texts])

    def _address_in_environment(self) -> str | None:
        azures = os.environ.get("AZURE_OPENAI_ENDPOINT") if self._provider == "azure" else None
        return azures or address_in_environment(self._provider)

    @cached_property
    def _key(self) -> tuple[str | None, str]:
        variable = "OPENAI_API_KEY"
        if self._provider == "azure":
            variable = "AZURE_API_KEY" if os.environ.get("AZURE_API_KEY") else "AZURE_OPENAI_API_KEY"
        if self.given:
            return server_key(self.name, self.access.shared_keys, variable)
        return os.environ.get(variable), variable

    @cached_property
    def _client(self) -> Any:
        import openai

        settings: dict[str, Any] = {"api_key": self._key[0], "max_retries": RETRIES}
        settings["timeout"] = self.access.timeout or TIMEOUT_SECONDS
        try:
            if self._provider != "azure":
                return openai.OpenAI(base_url=self._address, **settings)
            version = os.environ.get("OPENAI_API_VERSION") or os.environ.get("AZURE_API_VERSION")
            return openai.AzureOpenAI(azure_endpoint=self._address, api_version=version, **settings)  # type: ignore[arg-type]
        except (openai.OpenAIError, ValueError) as error:
            raise Rejected(f"The embedder {self.name} is not set up: {cause_of(error)}") from None

    def _send(self, texts: list[str]) -> tuple[list[np.ndarray], Usage]:
        import openai

        try:
            reply = self._client.embeddings.create(model=self._model, input=texts, encoding_format="float")
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            advice = f"The key for the embedder {self.name} was not accepted. Set {self._key[1]} in the environment."
            raise Rejected(f"{advice} ({cause_of(error, self._key[0])})") from None
        except openai.NotFoundError as error:
            advice = f"The embedder {self.name} was not found. Check --embedder, and that any --api-base ends in /v1."
            raise Rejected(f"{advice} ({cause_of(error)})") from None
        vectors = [np.array(one.embedding, np.float32) for one in sorted(reply.data, key=lambda one: one.index)]
        return vectors, Usage(input_tokens=getattr(reply.usage, "prompt_tokens", None))


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for text in texts:
        if batch and (len(batch) == MOST_TEXTS or size + len(text.encode()) > MOST_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text.encode())
    if batch:
        yield batch
