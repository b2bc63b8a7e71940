"""Typer draws the help and checks the arguments with Click, and some versions of the two do not fit together."""

import pytest

from slotwise.cli import create_app

COMMANDS = [command.name for command in create_app().registered_commands]


def test_the_help_lists_every_command(slotwise):
    listed = slotwise("--help").partition("Commands:")[2].strip().splitlines()
    assert [line.split()[0] for line in listed] == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_its_help(slotwise, command):
    assert slotwise(f"{command} --help").startswith(f"Usage: slotwise {command} ")


@pytest.mark.parametrize(("command", "said"), [("keygen", "Missing argument"), ("keygen b", "Missing option '--key'.")])
def test_what_a_command_lacks_is_named(slotwise, command, said):
    assert said in slotwise(command, fails=True)
