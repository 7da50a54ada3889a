"""Help and shell completion, by typer, from the table in `commands/options.py`. Typer never runs a command."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import typer
import typer.rich_utils

from gradcli.cli.terminal import wants_colour
from gradcli.commands.options import COMMANDS, OPTIONS, PROGRAMS, Choice, Option
from gradcli.commands.words import require_command

_ABOUT = """Derivatives of any order, from an expression and your numbers or files.

A program is written as in NumPy. `gradcli COMMAND --help` lists a command's options."""
_PANEL_OF = {"formula": "Beyond numbers", "minimize": "Beyond numbers", "batch": "Beyond numbers"}
_PANEL_OF |= {"functions": "Reference", "info": "Reference"}
EXAMPLES = {
    "": (
        'grad "sigmoid(x@y+z)" --order 3',
        'grad "x**3" x=2 --only grad_x',
        'hessian "sum(exp(x)*x[::-1])" x=1,2,3 --check -o H.npy',
        'formula "sum((A@x - b)**2)" --wrt x --as latex',
    ),
    "eval": ('eval "softmax(x)" x=1,2,3', 'eval "gamma(x)" x=0.5 --digits 40'),
    "grad": (
        'grad "x*sin(y)" x=2 y=pi/4',
        'grad "sigmoid(x@y+z)" --order 3',
        'grad "sum(x**2)" x=1,2,3 --expect "grad_x=2*x"',
    ),
    "vjp": ('vjp "softmax(x)" x=1,2,3 --cotangent 1,0,0',),
    "jvp": ('jvp "x*y" x=1,2 y=3,4 --tangent x=1,0',),
    "hvp": ('hvp "sum(x**4)" x=1,2,3 --tangent x=0,1,0',),
    "jacobian": ('jacobian "(r*cos(t), r*sin(t))" r=2 t=pi/6', 'jacobian "cumsum(x**2)" x=1,2,3 --index "0,:"'),
    "hessian": (
        'hessian "(1-x)**2 + 100*(y-x**2)**2" x=1 y=1',
        'hessian "sum(diff(x)**4)" "x=randn(1000)" --sparse -o H.npz',
    ),
    "formula": ('formula "exp(-x**2)" --order 2', 'formula "x@A@x" --wrt x --hessian --as latex'),
    "minimize": (
        'minimize "(1-x)**2 + 100*(y-x**2)**2" x=0 y=0 --wrt x,y',
        'minimize "a*t - y" t=1,2,3 y=2,4.1,5.9 a=1 --wrt a --method lsq',
    ),
    "batch": ("batch jobs.txt --jobs 4 -o answers.jsonl --resume",),
    "functions": ("functions", "functions softmax einsum", "functions neural"),
    "info": ("info --json",),
}
_INPUT_FORMS = "x=2, x=1,2,3, 'x=randn(3,3)', x=a.npy, x=t.csv:price, x=@PATH, x=-, or a file that names its arrays."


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


def _option(option: Option) -> inspect.Parameter:
    choices = option.read if isinstance(option.read, Choice) else None
    declared = typer.Option(
        None if option.read else False,
        *option.flags.split(),
        metavar=option.metavar,
        help=option.help,
        rich_help_panel=option.panel,
        show_default=False,
        autocompletion=_completer(lambda: choices) if choices else None,
    )
    return _parameter(option.name, bool if option.read is None else list[str] if option.repeats else str, declared)


def _arguments(command: str) -> list[inspect.Parameter]:
    def argument(name: str, annotation: Any, about: str, **more: Any) -> inspect.Parameter:
        declared = typer.Argument(None, metavar=name, help=about, show_default=False, **more)
        return _parameter(f"{name.lower()}_argument", annotation, declared)

    if command in PROGRAMS:
        program = argument("PROGRAM", str, "An expression, or definitions and then one; or use -f FILE.")
        return [program, argument("INPUT", list[str], _INPUT_FORMS + " With none, example values are used.")]
    if command == "batch":
        return [argument("FILE", str, "Jobs, one a line: a command's words, or JSON. Default: standard input.")]
    if command == "functions":
        about = "Functions or families to describe. Default: list them all."
        return [argument("NAME", list[str], about, autocompletion=_completer(_function_names))]
    return []


def _epilog(command: str) -> str:
    return "\n".join(["Examples:", *(f"  gradcli {example}" for example in EXAMPLES[command])])


def _declaration(parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """A function from which typer reads these parameters."""

    def declared(**given: Any) -> None: ...

    declared.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    declared.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return declared


def build_app() -> typer.Typer:
    app = typer.Typer(rich_markup_mode="rich", context_settings={"help_option_names": []})
    version = _parameter("version", bool, typer.Option(False, "--version", help="Show the version and exit."))
    app.callback(help=_ABOUT, epilog=_epilog(""))(_declaration([version, _HELP]))
    for command, about in COMMANDS.items():
        options = [_option(option) for option in OPTIONS if command in option.commands]
        panel = _PANEL_OF.get(command, "Values and derivatives")
        register = app.command(command, help=about, epilog=_epilog(command), rich_help_panel=panel)
        register(_declaration([*_arguments(command), *options, _HELP]))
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
        arguments = [require_command(word) for word in words[:1] if not word.startswith("-")] + ["--help"]
    try:
        _command().main(arguments, "gradcli", windows_expand_args=False)
    except SystemExit as end:
        return int(end.code or 0)
    return 0
