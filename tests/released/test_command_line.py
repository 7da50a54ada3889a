"""A script written for the released command line keeps working. Additions pass; removals and changes fail."""

import json

import pytest

from tests.released.surface import STORED, exit_status, key_paths, recorded

FLAGS, CALLS = recorded("flags"), recorded("calls")


@pytest.mark.parametrize("flag", FLAGS)
def test_commands_take_their_flags(flag, capfd):
    def complaint(words):
        """Words are read in order, so the complaint is of the last one only if all before it were accepted."""
        assert exit_status(f"{words} --no-such-flag") == 2
        return capfd.readouterr().err

    for command in FLAGS[flag]["commands"].split():
        accepted = complaint(command)
        assert complaint(f"{command} --another-flag") != accepted
        for spelling in flag.split():
            for value in FLAGS[flag]["values"]:
                assert complaint(f"{command} {spelling} {value}") == accepted


@pytest.mark.parametrize("line", ["--version", "--help", "-h", "help", "help grad", "grad --help", "grad -h"])
def test_help_and_version(line, capfd):
    assert exit_status(line) == 0
    assert "gradcli" in capfd.readouterr().out


def test_completion_flags(capfd):
    exit_status("--help")
    shown = capfd.readouterr().out
    assert "install-completion" in shown and "show-completion" in shown


@pytest.mark.parametrize("line", CALLS)
def test_calls_keep_their_status_results_and_keys(line, capfd, monkeypatch):
    monkeypatch.chdir(STORED)
    released = CALLS[line]
    assert exit_status(f"{line} --json") == released["status"]
    document = json.loads(capfd.readouterr().out or "{}")
    assert set(released["keys"].split()) <= key_paths(document)
    if "results" in released:
        assert [name for name in document if name != "_meta"] == released["results"].split()
        assert [warning["code"] for warning in document["_meta"]["warnings"]] == released["warnings"].split()
