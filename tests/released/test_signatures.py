"""The released functions, classes and arguments, of the language and of Python, are all still there."""

import inspect
import json

import pytest

import gradcli
from tests.released.surface import examples, exit_status, members, python_names, recorded

Parameter = inspect.Parameter
_ANY_NUMBER = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _parsed(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters


def takes_every_call(new, old):
    """Whether each call that fits the old signature means the same under the new one."""
    if new == old or not (old.startswith("(") and new.startswith("(")):
        return new == old
    new, old = _parsed(new), _parsed(old)
    for place, (name, was) in enumerate(old.items()):
        now = new.get(name)
        if now is None or (was.default is not was.empty and repr(now.default) != repr(was.default)):
            return False
        if now.kind not in (was.kind, was.kind if was.kind in _ANY_NUMBER else Parameter.POSITIONAL_OR_KEYWORD):
            return False
        if was.kind <= Parameter.VAR_POSITIONAL and list(new).index(name) != place:
            return False
    return all(name in old or now.default is not now.empty or now.kind in _ANY_NUMBER for name, now in new.items())


def broken(new, old):
    return {name: new.get(name) for name in old if not takes_every_call(new.get(name, ""), old[name])}


@pytest.mark.parametrize("new", ["(a, b=1, c=2, *, k=0)", "(a=0, b=1, k=0)", "(a, b=1, *, j=1, k=0, **more)"])
def test_an_addition_passes(new):
    assert takes_every_call(new, "(a, b=1, *, k=0)")


@pytest.mark.parametrize("new", ["", "(a)", "(x, b=1)", "(a, b=2)", "(a, c=0, b=1)", "(a, *, b=1)", "(a, b=1, *, c)"])
def test_a_change_fails(new):
    assert not takes_every_call(new, "(a, b=1)")


def test_the_language(capfd):
    assert exit_status("functions --json") == 0
    listed = {
        spelling: entry["signature"].removeprefix(name)
        for name, entry in json.loads(capfd.readouterr().out).items()
        for spelling in (name, *entry["aliases"])
    }
    assert not broken(listed, recorded("language"))


def test_the_python_names():
    # Each function of the language is in Python too, and is recorded there only if its arguments differ.
    assert not broken(python_names(), recorded("language") | recorded("python"))


@pytest.mark.parametrize("name", recorded("members"))
def test_the_members(name):
    assert not broken(members(examples()[name]), recorded("members")[name])


def test_the_base_classes():
    assert issubclass(gradcli.UsageError, gradcli.Error) and issubclass(gradcli.UsageError, ValueError)
    assert issubclass(gradcli.ComputeError, gradcli.Error) and issubclass(gradcli.ComputeError, RuntimeError)
    assert issubclass(gradcli.NumericalWarning, RuntimeWarning) and issubclass(gradcli.Hessian, gradcli.Jacobian)


def test_a_warning_has_its_code_as_a_string():
    with pytest.warns(gradcli.NumericalWarning, match="^kink: ") as caught:
        gradcli.compile("grad(abs(x), x)", "numpy")(x=0.0)
    assert [(type(warning.message.code), warning.message.code) for warning in caught] == [(str, "kink")]
