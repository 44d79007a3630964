"""Read a reply field by field, where one bad value would otherwise lose them all."""

import copy
from collections.abc import Collection
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

Signature = type[dspy.Signature]


def lenient(adapter: dspy.Adapter, outputs: Collection[str], unread: set[str]) -> dspy.Adapter:
    """A copy that gives None for any of these outputs that it cannot parse, and adds its name to `unread`."""

    def parse(signature: Signature, completion: str) -> dict[str, Any]:
        own = [name for name in signature.output_fields if name in outputs]
        unread.difference_update(own)  # an earlier step may have failed at one
        try:
            return dict(adapter.parse(signature, completion))
        except AdapterParseError:
            parsed = dict(adapter.parse(_without_types(signature, own), completion))
            lost = set[str]()
            for name in own:
                try:
                    parsed[name] = adapter.parse(_without_types(signature, set(own) - {name}), completion)[name]
                except AdapterParseError:
                    parsed[name] = None
                    lost.add(name)
            if len(lost) == len(own):
                raise
            unread.update(lost)
            return parsed

    forgiving = copy.copy(adapter)
    forgiving.parse = parse
    return forgiving


def _without_types(signature: Signature, names: Collection[str]) -> Any:
    """Those outputs may hold anything, or be left out."""
    fields = {
        name: (Any, dspy.OutputField(default=None)) if name in names else (field.annotation, field)
        for name, field in signature.fields.items()
    }
    return dspy.make_signature(fields, signature.instructions)
