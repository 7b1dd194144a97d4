"""Writing waivers into a user's config file, and leaving the rest of it as it was."""

import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array, InlineTable

from auditor.config import read_toml
from auditor.errors import InputError
from auditor.store import atomic
from auditor.store.locks import locked
from auditor.text import read_text

BOM = "\ufeff"
# Those that `read_text` reads. Each of these keeps a byte order mark as a character.
ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "cp1252")

Table = dict[str, Any]


def write_waivers(path: Path, waivers: list[Table], old_ids: Mapping[str, str]) -> None:
    """Add waivers to a config file, each in the place of any older one for the same finding.

    `old_ids` gives today's id for each id of an earlier release. The file is replaced in one
    step, and only once the new one has been read back and has the settings that it should.
    """
    target = path.resolve()  # so that a link to the file stays a link
    if not os.access(target, os.W_OK):
        raise InputError(f"{path} is read-only, so no waiver was written.")
    with locked(target.parent), atomic.staging_folder(target.parent) as staging:
        expected, draft = read_toml(path), staging / target.name
        listed = expected.setdefault("policy", {}).setdefault("waivers", [])
        listed += _replace_older(listed, waivers, old_ids)
        try:
            text = _edited(read_text(path), waivers, old_ids)
            atomic.write_file(draft, _encoded_like(path, text), private=True)
            is_right = read_toml(draft) == expected
        except (TOMLKitError, InputError):
            is_right = False
        if not is_right:
            raise InputError(
                f"{path} could not be edited safely, and has not been changed. "
                f"Add these waivers by hand:\n{_as_sections(waivers)}"
            )
        shutil.copymode(target, draft)
        draft.replace(target)


def _replace_older(listed: Any, waivers: list[Table], old_ids: Mapping[str, str]) -> list[Table]:
    """Overwrite the listed waivers that have a successor, and return the waivers left to add."""
    left = {waiver["finding"]: waiver for waiver in waivers}
    for entry in listed:
        key = str(entry["finding"]).strip().capitalize()
        for name, value in left.pop(old_ids.get(key, key), {}).items():
            entry[name] = _inline(value)  # key by key, so that comments stay
    return list(left.values())


def _edited(text: str, waivers: list[Table], old_ids: Mapping[str, str]) -> str:
    """Return the text of a config with the waivers in it, and with its own line endings."""
    newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
    edited = ""
    # Given the whole file, tomlkit would move sections of the same name next to one another.
    for section in _sections(text.replace(newline, "\n")):
        document = tomlkit.parse(section)
        policy = document.get("policy", {})
        if isinstance(policy, InlineTable) and "waivers" not in policy:
            policy["waivers"] = tomlkit.array()
        listed = policy.get("waivers", [])
        waivers = _replace_older(listed, waivers, old_ids)
        while waivers and isinstance(listed, Array):  # no section may add to a list in brackets
            listed.append(_inline(waivers.pop(0)))
        edited += document.as_string()
    # New sections go last, where they cannot part a comment from the setting that it is about.
    if waivers:
        edited += ("" if edited.endswith("\n") else "\n") + _as_sections(waivers)
    return edited.replace("\n", newline)


def _sections(text: str) -> Iterator[str]:
    """Split a config before each heading, keeping a waiver's `worst` table with the waiver."""
    section = ""
    for piece in re.split(r"(?m)^(?=[ \t]*\[(?!.*\.worst\b))", text):
        section += piece
        with suppress(tomllib.TOMLDecodeError):  # the bracket was inside a value
            tomllib.loads(section)
            yield section
            section = ""


def _inline(value: Any) -> Any:
    """Return a table as one that TOML writes on a single line, and any other value as it is."""
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({name: _inline(item) for name, item in value.items()})
    return table


def _as_sections(waivers: list[Table]) -> str:
    tables = ({name: _inline(value) for name, value in waiver.items()} for waiver in waivers)
    return "".join(f"\n[[policy.waivers]]\n{tomlkit.dumps(table)}" for table in tables)


def _encoded_like(path: Path, text: str) -> bytes:
    """Encode text as the file is encoded. Characters that the encoding lacks become escapes."""
    data, original = path.read_bytes(), read_text(path)
    for encoding in ENCODINGS:
        for mark in ("", BOM):
            if data.decode(encoding, "replace") == mark + original:
                return (mark + text).encode(encoding, "backslashreplace")
    raise InputError(f"{path} is in an encoding that cannot be written.")
