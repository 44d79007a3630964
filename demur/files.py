"""Where demur keeps things, and how it replaces them."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

_FULL, _FORBIDDEN = "Free some space", "Choose a place that you may use, with --out or DEMUR_CACHE_DIR"
_REMEDIES = {errno.ENOSPC: _FULL, errno.EDQUOT: _FULL, errno.EROFS: _FORBIDDEN, errno.EACCES: _FORBIDDEN}


def cache_folder() -> Path:
    folder = Path(os.environ.get("DEMUR_CACHE_DIR") or platformdirs.user_cache_dir("demur"))
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # replies quote the user's text
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` in one step, so that no reader ever sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.parent / f".{path.name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.errno and str(error.filename or scratch) == str(scratch):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def trouble_with(error: Exception) -> str:
    """An error from the system or from SQLite, as a message."""
    if isinstance(error, OSError):
        cause = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"
        remedy = _REMEDIES.get(error.errno or 0, "Put that right")
    else:
        cause, remedy = f"A database cannot be used: {error}", "Free some space, or move the file away if it is damaged"
    return f"{cause}. {remedy}, and run the command again. Replies in the cache are not paid for twice."
