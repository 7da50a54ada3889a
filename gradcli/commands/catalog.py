"""The table of commands. A command's code is imported only when it runs, because start-up is most of a small job."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from gradcli.commands.options import Option
from gradcli.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from gradcli.commands.job import Job


class Argument(NamedTuple):
    """Words of a command line that are not options, as help describes them."""

    name: str
    help: str
    repeats: bool = False
    names_functions: bool = False  # A shell can complete it from the library.


_INPUT_FORMS = "x=2, x=1,2,3, 'x=randn(3,3)', x=a.npy, x=t.csv:price, x=@PATH, x=-, or a file that names its arrays."
_PROGRAM_AND_INPUTS = (
    Argument("PROGRAM", "An expression, or definitions and then one; or use -f FILE."),
    Argument("INPUT", _INPUT_FORMS + " With none, example values are used.", repeats=True),
)


class Command(NamedTuple):
    name: str
    summary: str
    examples: tuple[str, ...]  # Help shows them, and the tests run them.
    groups: tuple[str, ...] = ()  # It takes the options that name one of these groups, or the command itself.
    job: Callable[[], type[Job]] | None = None  # Imports its code. The commands without a program are in `cli/main.py`.
    panel: str = "Values and derivatives"  # where help lists it
    arguments: tuple[Argument, ...] = _PROGRAM_AND_INPUTS
    writes_formulas: bool = False  # Its results are text, not arrays.
    job_with_errors: Callable[[], type[Job]] | None = None  # It serves when inputs have ± or a covariance.

    def takes(self, option: Option) -> bool:
        return any(taker in option.takers for taker in ("all", self.name, *self.groups))


def _numeric() -> ModuleType:
    from gradcli.commands import numeric

    return numeric


def _matrix_jobs() -> ModuleType:
    from gradcli.commands import matrix_jobs

    return matrix_jobs


def _formula() -> type[Job]:
    from gradcli.commands.formula import FormulaJob

    return FormulaJob


def _uncertain_eval() -> type[Job]:
    from gradcli.commands.uncertain_eval import UncertainEvalJob

    return UncertainEvalJob


def _taylor() -> type[Job]:
    from gradcli.commands.taylor import TaylorJob

    return TaylorJob


def _minimize() -> type[Job]:
    from gradcli.commands.minimize import MinimizeJob

    return MinimizeJob


# Each group lies within the one before: "programs" read a program, "computing" commands give arrays, and "numeric"
# ones give them in one run of a graph.
_COMPUTING = ("programs", "computing")
_NUMERIC = (*_COMPUTING, "numeric")
_DERIVATIVE = (*_NUMERIC, "derivatives")

# fmt: off
COMMANDS = {command.name: command for command in (
    Command("eval", "The program's value.",
            ('eval "softmax(x)" x=1,2,3', 'eval "gamma(x)" x=0.5 --digits 40',
             'eval "4*pi**2*L/T**2" L=1.2+/-0.005 T=2.2+/-0.01'),
            _NUMERIC, lambda: _numeric().EvalJob, job_with_errors=_uncertain_eval),
    Command("grad", "Gradients of any order.",
            ('grad "x*sin(y)" x=2 y=pi/4', 'grad "sigmoid(x@y+z)" --order 3',
             'grad "sum(x**2)" x=1,2,3 --expect "grad_x=2*x"'),
            _DERIVATIVE, lambda: _numeric().GradJob),
    Command("vjp", "Vector-Jacobian product (reverse mode).",
            ('vjp "softmax(x)" x=1,2,3 --cotangent 1,0,0',),
            _DERIVATIVE, lambda: _numeric().VjpJob),
    Command("jvp", "Jacobian-vector product (forward mode).",
            ('jvp "x*y" x=1,2 y=3,4 --tangent x=1,0',),
            _DERIVATIVE, lambda: _numeric().JvpJob),
    Command("hvp", "Hessian-vector product.",
            ('hvp "sum(x**4)" x=1,2,3 --tangent x=0,1,0',),
            _DERIVATIVE, lambda: _numeric().HvpJob),
    Command("jacobian", "The Jacobian matrix, or higher derivative tensors.",
            ('jacobian "(r*cos(t), r*sin(t))" r=2 t=pi/6', 'jacobian "cumsum(x**2)" x=1,2,3 --index "0,:"'),
            _DERIVATIVE, lambda: _matrix_jobs().JacobianJob),
    Command("hessian", "The Hessian matrix of a scalar.",
            ('hessian "(1-x)**2 + 100*(y-x**2)**2" x=1 y=1',
             'hessian "sum(diff(x)**4)" "x=randn(1000)" --sparse -o H.npz'),
            _DERIVATIVE, lambda: _matrix_jobs().HessianJob),
    Command("taylor", "The Taylor series in one variable.",
            ('taylor "exp(sin(x))" x=0', 'taylor "x/expm1(x)" x=0 --order 8 --precise'),
            _DERIVATIVE, _taylor),
    Command("formula", "Derivatives as formulas, or as code in C and other languages.",
            ('formula "exp(-x**2)" --order 2', 'formula "x@A@x" --wrt x --hessian --as latex',
             'formula "(r*cos(t), r*sin(t))" --jacobian --as c'),
            ("programs",), _formula, "Beyond numbers", writes_formulas=True),
    Command("minimize", "Fit variables by minimising the program.",
            ('minimize "(1-x)**2 + 100*(y-x**2)**2" x=0 y=0 --wrt x,y',
             'minimize "a*t - y" t=1,2,3 y=2,4.1,5.9 a=1 --wrt a --method lsq'),
            _COMPUTING, _minimize, "Beyond numbers"),
    Command("batch", "Run many jobs, one a line, giving JSON lines.",
            ("batch jobs.txt --jobs 4 -o answers.jsonl --resume",), panel="Beyond numbers",
            arguments=(Argument("FILE", "Jobs, one a line: a command's words, or JSON. Default: standard input."),)),
    Command("functions", "The function reference.",
            ("functions", "functions softmax einsum", "functions neural"), panel="Reference",
            arguments=(Argument("NAME", "Functions or families to describe. Default: list them all.",
                                repeats=True, names_functions=True),)),
    Command("info", "Versions, back ends, cache and limits.", ("info --json",), panel="Reference", arguments=()),
)}
# fmt: on


def command_named(name: str) -> Command:
    if name not in COMMANDS:
        hint = did_you_mean(name, COMMANDS) or f"the command comes first: one of {', '.join(COMMANDS)}"
        raise UsageError(f"there is no command {name!r}", hint=hint)
    return COMMANDS[name]
