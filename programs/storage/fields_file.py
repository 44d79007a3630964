"""program.json for any number of outputs. With several, it holds a program for each, and what they share just once."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from demur.errors import InputError
from demur.models.model import NO_MODEL, ModelCard
from demur.programs.record import Record
from demur.programs.reference import Reference
from demur.programs.skills.recall import memory_of
from demur.programs.storage import program_file, records
from demur.programs.storage.program_file import SavedProgram

SHARED = ("answer", "later", "fitted_on")


def to_state(
    chain: Any,
    card: ModelCard,
    fitted_on: Iterable[str],
    offered: Sequence[str],
    reference: Reference | None,
    ancestors: Sequence[str],
) -> dict[str, Any]:
    if not isinstance(chain, Record):
        return program_file.to_state(chain, card, fitted_on, offered, reference, ancestors)
    fields, shared = [], dict[str, int]()
    for name, its in chain.fields.items():
        first = NO_MODEL if memory_of(its) else card
        state = program_file.to_state(its, first, fitted_on, offered, chain.references.get(name))
        del state["checksum"]
        numbers = {key: shared.setdefault(json.dumps(state[key]), len(shared)) for key in SHARED if key in state}
        fields.append(state | numbers)
    return records.sealed({"format": program_file.FORMAT, "fields": fields, "shared": list(map(json.loads, shared))})


def from_state(state: object, source: str) -> dict[str, SavedProgram]:
    """By output. The only one has the name ""."""
    body = program_file.unsealed(state, source)
    try:
        bodies = [_whole(field, body["shared"]) for field in body["fields"]] if "fields" in body else [body]
    except (KeyError, IndexError, TypeError):
        bodies = []
    if not bodies:
        raise InputError(f"{source} is not a valid program: its fields are malformed.")
    programs = (program_file.checked(one, source) for one in bodies)
    return {program.task.output: program for program in programs}


def _whole(field: Mapping[str, Any], shared: Sequence[Any]) -> dict[str, Any]:
    return {**field, **{key: shared[field[key]] for key in SHARED if key in field}}


def first_card(programs: Mapping[str, SavedProgram]) -> ModelCard:
    """Of the model that any field begins with."""
    return next((program.model for program in programs.values() if program.model != NO_MODEL), NO_MODEL)


def as_one(chains: Mapping[str, Any], programs: Mapping[str, SavedProgram]) -> Any:
    return chains.get("") or Record(chains, {name: program.reference for name, program in programs.items()})
