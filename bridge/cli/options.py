"""Command-line options, made from the fields of the settings classes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import Field, fields
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from click.core import ParameterSource

from bridge.settings import Checked, SettingsError, flag
from bridge.settings.environment import PREFIX

Command = TypeVar("Command", bound=Callable[..., Any])


class _Lines(click.types.StringParamType):
    """In a variable, several values are separated by line breaks or, where none can hold one, by commas."""

    def __init__(self, commas: bool) -> None:
        self._commas = commas

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        return [
            line.strip()
            for line in (rv.replace(",", "\n") if self._commas else rv).splitlines()
            if line.strip()
        ]


def _option(setting: Field[Any]) -> Callable[[Command], Command]:
    kind: Any = setting.type
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    how: dict[str, Any] = {"type": kind}
    if get_origin(kind) is Literal:
        how = {"type": click.Choice(get_args(kind), case_sensitive=False)}
    elif get_origin(kind) is tuple:
        how = {"type": _Lines(commas=setting.name != "header"), "multiple": True}
    elif kind is bool:
        how = {"is_flag": True}
    return click.option(
        flag(setting.name),
        default=setting.default,
        show_default=setting.default not in (None, ()) and kind is not bool,
        envvar=PREFIX + setting.name.upper(),
        metavar=setting.metadata["metavar"],
        help=setting.metadata["help"],
        **how,
    )


def options(
    *classes: type[Checked], serve: bool = False, only: Collection[str] = ()
) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for setting in reversed(
            [setting for each in classes for setting in fields(each) if setting.metadata]
        ):
            if setting.name in only if only else serve or not setting.metadata["serve"]:
                command = _option(setting)(command)
        return command

    return decorate


def format_option(*formats: str) -> Callable[[Command], Command]:
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("--format", type=choice, default=formats[0], show_default=True)


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the user set, on the command line or in a variable."""
    context = click.get_current_context()
    return {k: v for k, v in values.items() if context.get_parameter_source(k) is not ParameterSource.DEFAULT}


class Mistake(click.ClickException):
    exit_code = 2


@contextmanager
def mistakes_reported() -> Iterator[None]:
    try:
        yield
    except SettingsError as mistake:
        raise Mistake(str(mistake)) from None
