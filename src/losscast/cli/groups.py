"""Flags that travel together. A command takes a group by naming its type, and gets a mapping."""

import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypedDict, get_args, get_origin

from typer import Option
from typer.core import TyperCommand

from losscast.cli import defaults
from losscast.options import Flag, HardwareOptions, Reading, TrainingHardware, flag_for


class Printing(TypedDict, total=False):
    json: Annotated[bool, Flag("Print one JSON object.")]
    verbose: Annotated[bool, Flag("Print every detail and every caution.")]


class Output(Printing, total=False):
    report: Annotated[str, Flag("Write an offline HTML report.", "FILE")]
    figures: Annotated[str, Flag("Write the report's plots to a folder.", "DIR")]
    figure_format: Annotated[str, Flag("png (the default), svg or pdf.", "KIND")]


_HEADINGS: dict[Any, str] = {
    **dict.fromkeys([Printing, Output], "Output"),
    **dict.fromkeys([TrainingHardware, HardwareOptions], "Chips and prices"),
    Reading: "Reading runs (seldom needed)",
}


def _option(name: str, declared: Any, heading: str) -> Any:
    kind, about = get_args(declared)
    flag = f"--{flag_for(name, about)}"
    typed: Any
    if bool in (kind, *get_args(kind)):
        flag, typed = flag if kind is bool else f"{flag}/--no-{flag[2:]}", bool | None
    else:
        typed = list[str] | None if Sequence in [get_origin(each) for each in get_args(kind)] else str | None
    shape = None if typed == bool | None else about.shape
    return Annotated[
        typed, Option(flag, help=about.help, metavar=shape, show_default=False, rich_help_panel=heading)
    ]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each group into its flags, for Typer, and gather those that were given for the command."""
    own, kind = inspect.signature(command).parameters, inspect.Parameter.KEYWORD_ONLY
    groups = {name: each.annotation for name, each in own.items() if each.annotation in list(_HEADINGS)}
    parameters = [parameter.replace(kind=kind) for name, parameter in own.items() if name not in groups]
    parameters += [
        inspect.Parameter(
            f"{name}_{key}", kind, default=None, annotation=_option(key, each, _HEADINGS[group])
        )
        for name, group in groups.items()
        for key, each in group.__annotations__.items()
    ]

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for name, group in groups.items():
            given = {key: values.pop(f"{name}_{key}") for key in group.__annotations__}
            values[name] = {key: value for key, value in given.items() if value not in (None, [])}
        command(**values)

    expanded.__dict__["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


class Grouped(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        found, flags = (
            defaults.defaults_for(self.name or "", ctx.parent.command.commands, args),
            defaults.flags_of(self),
        )
        ctx.default_map = {flags[key].name: value for key, value in found.items()}
        rest = super().parse_args(ctx, args)
        defaults.taken = {
            key: each
            for key, each in found.items()
            if ctx.get_parameter_source(flags[key].name).name == "DEFAULT_MAP"
        }
        return rest

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Under headings. Typer has them only with Rich's boxes."""
        sections = defaultdict[str, list[Any]](list, {"Arguments": [], "Options": [], "Output": []})
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                plain = "Arguments" if each.param_type_name == "argument" else "Options"
                name = re.sub(r" <.*>$", "", record[0])  # Typer adds an argument's Python type
                sections[getattr(each, "rich_help_panel", None) or plain].append((name, record[1]))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
