"""Find the header among a table's first rows, where titles and notes may stand above it."""

from collections.abc import Sequence

from demur.data.columns import Layout


def header_among(rows: Sequence[Sequence[str]], layout: Layout) -> int | None:
    """Its position, or None if no row names the wanted columns. Blank rows are among the rows."""
    best, best_rank, widest = None, (0, 0), 0
    for at, row in enumerate(rows):
        score, wide = layout.header_score(row), width(row)
        # Under a row as wide as itself, this may be data in which a cell happens to read "question".
        is_sure = score > 1 or layout.names_its_columns or _starts_a_block(rows, at)
        # A title such as "Ticket" names a column too, and gives way to a wider row.
        if score and (wide > widest or (is_sure and wide > best_rank[1])) and (score, wide) > best_rank:
            best, best_rank = at, (score, wide)
        widest = max(widest, wide)
    return best


def width(row: Sequence[str]) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def _starts_a_block(rows: Sequence[Sequence[str]], at: int) -> bool:
    """It follows the first blank rows, and more rows follow it directly."""
    above = [any(row) for row in rows[:at]]
    starts = sum(filled and not before for before, filled in zip([False, *above], above, strict=False))
    return starts == 1 and not above[-1] and at + 1 < len(rows) and any(rows[at + 1])
