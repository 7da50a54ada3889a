"""Help and shell completion, by typer, from the tables of commands and options. Typer never runs a command."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import typer
import typer.rich_utils

from gradcli.cli.terminal import wants_colour
from gradcli.commands.catalog import COMMANDS, Argument, command_named
from gradcli.commands.options import Option
from gradcli.commands.request import OPTIONS

_ABOUT = """Derivatives of any order, from an expression and your numbers or files.

A program is written as in NumPy. `gradcli COMMAND --help` lists a command's options."""
EXAMPLES = (
    'grad "sigmoid(x@y+z)" --order 3',
    'grad "x**3" x=2 --only grad_x',
    'hessian "sum(exp(x)*x[::-1])" x=1,2,3 --check -o H.npy',
    'formula "sum((A@x - b)**2)" --wrt x --as latex',
)


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _print_help(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        context.get_help()
        raise typer.Exit


_HELP = _parameter(
    "help", bool, typer.Option(False, "--help", "-h", help="Show this help.", is_eager=True, callback=_print_help)
)


def _completer(words: Callable[[], Any]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        return [word for word in words() if word.startswith(incomplete)]

    return complete


def _function_names() -> list[str]:
    from gradcli.functions.registry import FUNCTIONS

    return sorted(FUNCTIONS)


def _help_text(option: Option) -> str:
    if not option.choices or "{choices}" not in option.help:
        return option.help
    *others, last = (name + " (default)" * (name == option.default) for name in option.choices())
    return option.help.format(choices=f"{', '.join(others)} or {last}")


def _option(option: Option) -> inspect.Parameter:
    declared = typer.Option(
        None if option.metavar else False,
        *option.flags,
        metavar=option.metavar or None,
        help=_help_text(option),
        rich_help_panel=option.panel,
        show_default=False,
        autocompletion=_completer(option.choices) if option.choices else None,
    )
    return _parameter(option.name, list[str] if option.repeats else str if option.metavar else bool, declared)


def _argument(argument: Argument) -> inspect.Parameter:
    completer = _completer(_function_names) if argument.names_functions else None
    declared = typer.Argument(
        None, metavar=argument.name, help=argument.help, show_default=False, autocompletion=completer
    )
    return _parameter(f"{argument.name.lower()}_argument", list[str] if argument.repeats else str, declared)


def _epilog(examples: tuple[str, ...]) -> str:
    return "\n".join(["Examples:", *(f"  gradcli {example}" for example in examples)])


def _declaration(parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """A function from which typer reads these parameters."""

    def declared(**given: Any) -> None: ...

    declared.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    declared.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return declared


def build_app() -> typer.Typer:
    app = typer.Typer(rich_markup_mode="rich", context_settings={"help_option_names": []})
    version = _parameter("version", bool, typer.Option(False, "--version", help="Show the version and exit."))
    app.callback(help=_ABOUT, epilog=_epilog(EXAMPLES))(_declaration([version, _HELP]))
    for name, command in COMMANDS.items():
        options = map(_option, filter(command.takes, OPTIONS.values()))
        register = app.command(
            name, help=command.summary, epilog=_epilog(command.examples), rich_help_panel=command.panel
        )
        register(_declaration([*map(_argument, command.arguments), *options, _HELP]))
    return app


def _command() -> Any:
    """The app, less the Python types, such as <bool>, that typer may show beside switches and arguments."""
    group: Any = typer.main.get_command(build_app())
    for command in (group, *group.commands.values()):
        for parameter in command.params:
            if parameter.param_type_name == "argument" or parameter.is_flag:
                parameter.display_type_rich = lambda ctx: None
    return group


def show_help(words: list[str]) -> int:
    """Typer sees only the command and the flag meant for it: it would read a program such as -cos(x) as options."""
    if not wants_colour():
        typer.rich_utils.COLOR_SYSTEM = None
    arguments = [word for word in words if word.endswith("-completion")][:1]
    if not arguments:
        arguments = [command_named(word).name for word in words[:1] if not word.startswith("-")] + ["--help"]
    try:
        _command().main(arguments, "gradcli", windows_expand_args=False)
    except SystemExit as end:
        return int(end.code or 0)
    return 0
