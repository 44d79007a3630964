"""Rows for a user's own module: any columns, of which some are its inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

from demur.data.columns import Layout, NamedColumns, simplified
from demur.data.requests import Request
from demur.data.sources import read_source
from demur.data.tables import Record, as_text
from demur.errors import InputError
from demur.programs.inputs import Inputs
from demur.risk import Risk
from demur.stakes import parse_risk


def read_fields(source: Any, layout: Layout, required: Sequence[str], others: Sequence[str] = ()) -> Iterator[Record]:
    """Columns that spell one of these fields in another way, such as `Question`, are given its name."""
    wanted = NamedColumns(encoding=layout.encoding, sheet=layout.sheet, wanted=tuple(("", (n,)) for n in required))
    names = {simplified(name): name for name in (*required, *others)}
    for part in filter(None, read_source(source, wanted)):
        for place, cells in part:
            wanted.find(tuple(cells), place)
            yield Record(place, {names.get(simplified(column), column): cell for column, cell in cells.items()})


def read_module_requests(source: Any, layout: Layout, program: Any, risk: Risk) -> Iterator[Request]:
    """For a `Guarded` program."""
    id_column = layout.id_column or "id"
    rows = read_fields(source, layout, program.required_inputs, (*program.inputs, id_column, program.risk_argument))
    for number, (place, cells) in enumerate(rows, 1):
        try:
            inputs: Inputs = program.arguments(cells)[0]
            stakes = parse_risk(own if as_text(own := cells.get(program.risk_argument)) else risk)
            program.check(inputs, None, stakes)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        columns = {name: cell for name, cell in cells.items() if name != "id"}
        own_id = as_text(cells.get(id_column))
        yield Request(own_id or str(number), inputs, [], stakes, columns, own_id=own_id)
