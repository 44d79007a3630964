"""The user's own code in an export: its names, its files and the packages that it needs."""

import ast
import inspect
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dspy

from demur.errors import InputError
from demur.programs.signals.own import Checker

_OF_PACKAGES = {"site-packages", "dist-packages"}  # there may be several: `uv run --with` lays one over another
_distributions = cache(packages_distributions)


def import_name(code: Any) -> str:
    """As package.file:name. A module goes by its class, which the served model calls with no arguments."""
    if isinstance(code, str):
        return code
    thing = code.function if isinstance(code, Checker) else code
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    if named.__module__ == "__main__" or named.__module__.startswith("dspy.") or "<" in named.__qualname__:
        raise InputError(
            f"{named.__qualname__} cannot be made again by its name, so it cannot be exported as it is. Write a "
            'function that makes it in a file, and name that in module=, signals= or parts=: "package.file:factory".'
        )
    return f"{named.__module__}:{named.__qualname__}"


def name_if_any(code: Any) -> str:
    """As `import_name`, for a model that nobody asked for. It is empty unless that surely makes the same thing."""
    with suppress(InputError):
        if not isinstance(code, dspy.Module) or isinstance(code, Checker) or _has_its_defaults(code):
            return import_name(code)
    return ""


def _has_its_defaults(module: dspy.Module) -> bool:
    """Whether each argument of its class is an attribute that still holds the default."""
    if type(module).__init__ is dspy.Module.__init__:
        return True
    _, *arguments = inspect.signature(type(module).__init__).parameters.values()
    held = vars(module)
    return all(one.name in held and repr(held[one.name]) == repr(one.default) for one in arguments)


def sources_of(names: Iterable[str]) -> tuple[list[Path], list[str]]:
    """The packages that hold these names, and the user's others that they import. Also, the installed ones."""
    wanted, seen = [name.partition(":")[0].replace("/", ".").partition(".")[0] for name in names], {"demur"}
    sources, installed = list[Path](), set[str]()
    while wanted:
        if (top := wanted.pop()) in seen or top in sys.stdlib_module_names or not (spec := find_spec(top)):
            continue
        seen.add(top)
        home = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).resolve()
        if not _OF_PACKAGES.isdisjoint(home.parts):
            installed.add(top)
        else:
            sources.append(home)
            wanted += [name for file in (home.rglob("*.py") if home.is_dir() else [home]) for name in _imports(file)]
    distributions: Mapping[str, list[str]] = _distributions() if installed else {}
    return sources, sorted({one for top in installed for one in distributions.get(top, ())})


def carry(sources: Iterable[Path], folder: Path) -> list[str]:
    folder.mkdir()
    for source in sources:
        if not source.exists():
            raise InputError(f"There is nothing at {source} to put into the export.")
        if source.is_dir():  # hidden files, such as .env, may hold keys
            ignored = shutil.ignore_patterns(".*", "__pycache__")
            shutil.copytree(source, folder / source.resolve().name, ignore=ignored, dirs_exist_ok=True)
        else:
            shutil.copyfile(source, folder / source.name)
    return [str(path) for path in folder.iterdir()]


def _imports(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
