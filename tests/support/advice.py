"""Following a message's advice, as a user who copies it into the config would."""

import re
import tomllib

import pytest

from auditor import InputError


def refusal(action):
    with pytest.raises(InputError) as raised:
        action()
    return str(raised.value)


def advised(message, key):
    """The value that the message gives `key`: the longest TOML that follows "key = "."""
    rest = message[re.search(rf"\b{key} = ", message).end() :].partition("\n")[0]
    for end in range(len(rest), 0, -1):
        try:
            return tomllib.loads(f"value = {rest[:end]}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    raise AssertionError(f"no value for {key} in: {message}")


def advised_lines(message):
    """The settings that a message lists, one to an indented line."""
    return tomllib.loads("\n".join(line for line in message.splitlines() if line.startswith("  ")))
