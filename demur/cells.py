"""A table's cells and column names, as people see them."""

import re
from datetime import datetime, time


def as_text(cell: object) -> str:
    """A cell as the user sees it."""
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()
    if cell is None or cell != cell:  # pandas marks an empty cell with NaN
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def simplified(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def id_key(name: str) -> str:
    """An id, less what a spreadsheet may do to it: another case, a guarding apostrophe, or no leading zeros."""
    plain = name.casefold().lstrip("'")
    return plain.lstrip("0") or "0" if plain.isdigit() else plain
