"""Turn the fields of an options class into a command's flags, and the flags back into options."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import Field, fields
from functools import wraps
from typing import Annotated, Any

from typer import Option

from demur.data.columns import Layout
from demur.errors import InputError
from demur.options import Reading
from demur.own_code import by_skill, made, risk_from
from demur.own_code import imported as imported
from demur.stakes import EVERY, by_name

DATA, MORE = Reading.panel, "Further options"

Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Command = Callable[..., None]


def with_flags_of(
    options: type, *, without: Collection[str] = (), first: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """The command's first argument becomes an `options` object. Its other arguments stay its own.

    `first` names the few that most people need, with which --help opens.
    """

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[1:]
        placed = {field.name: (field, panel) for field, panel in _fields(options) if field.name not in without}
        flags = [_parameter(placed.pop(name)[0], None) for name in first]
        flags += [_parameter(field, panel or (MORE if first else None)) for field, panel in placed.values()]

        @wraps(command, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def run(*args: Any, **kwargs: Any) -> None:
            given = signature.bind(*args, **kwargs).arguments
            others = {one.name: given.pop(one.name) for one in own if one.name in given}
            arguments = with_layout({name: value for name, value in given.items() if value is not None})
            layout = arguments.pop("layout")
            if any(field.name == "layout" for field in fields(options)):
                arguments["layout"] = layout
            command(layout if options is Layout else options(**arguments), **others)

        required = [one for one in own if one.default is one.empty]
        signature = inspect.Signature([*required, *flags, *(one for one in own if one not in required)])
        run.__signature__ = signature  # type: ignore[attr-defined]
        run.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return run

    return decorate


def _fields(options: type) -> Iterator[tuple[Field[Any], str | None]]:
    """The class's own first, and then each group's, in a panel."""
    by_name = {field.name: field for field in fields(options)}
    for group in (options, *reversed(options.__mro__[1:])):
        for name in inspect.get_annotations(group):
            if (field := by_name.pop(name, None)) and (flag := field.metadata.get("flag")):
                panel = DATA if options is Layout else vars(group).get("panel")
                yield from _fields(Layout) if flag.kind is Layout else [(field, panel)]


def _parameter(field: Field[Any], panel: str | None) -> inspect.Parameter:
    flag = field.metadata["flag"]
    default: Any = None if isinstance(field.default, tuple) else field.default
    option = Option(
        *filter(None, [flag.name]), help=flag.help, rich_help_panel=panel, show_default=default != "", **flag.limits
    )
    kind = Annotated[flag.kind | None if default is None else flag.kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=kind)


def with_layout(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's flags as its function's arguments: those about columns become one `layout`."""
    about_columns = {name: flags[name] for name in Layout.__dataclass_fields__ if name in flags}
    arguments = {name: value for name, value in flags.items() if name not in about_columns and name != "as_json"}
    if arguments.get("match"):
        arguments["match"] = imported("--match", arguments["match"])
    if "signals" in arguments:
        arguments["signals"] = [imported("--signal", name) if ":" in name else name for name in flags["signals"] or ()]
    if isinstance(arguments.get("risk"), list):
        arguments["risk"] = risk_from(arguments["risk"]) if arguments["risk"] else None
    for name in ("max_error", "max_refusals", "metric"):
        if isinstance(arguments.get(name), list):
            arguments[name] = _by_field(name, arguments[name])
    if any("=" in one for one in arguments.get("risks", ())):  # together they are one risk, by field
        arguments["risks"] = [risk_from(arguments["risks"])]
    elif arguments.get("risks"):
        arguments["risks"] = [risk_from(one) if ":" in one else one for one in arguments["risks"]]
    if arguments.get("parts"):
        arguments["parts"] = {skill: made("--part", name) for skill, name in by_skill(arguments["parts"]).items()}
    return arguments | {"layout": Layout(**about_columns)}


def _by_field(name: str, flags: list[str]) -> Any:
    try:
        values = {field: one if name == "metric" else float(one) for field, one in by_name(flags).items()}
    except ValueError:
        raise InputError(f"--{name.replace('_', '-')} is a number such as 0.05; got {flags[-1]!r}.") from None
    return values.get(EVERY) if values.keys() <= {EVERY} else values
