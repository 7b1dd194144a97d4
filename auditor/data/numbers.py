"""Parse numbers and ranges as people and spreadsheets write them."""

import re
from collections.abc import Collection, Mapping, Sequence
from math import inf

from auditor.errors import InputError, quoted
from auditor.text import label_key

PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
NUMBER = r"(-?\d+(?:[.,]\d+)?(?:e[-+]\d+)?)"
YEARS_IN = {"": 1, "y": 1, "m": 1 / 12, "w": 1 / 52, "d": 1 / 365}  # DICOM writes ages as 057Y
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|okt|mrz|mär)\w*\.?"
DATE = re.compile(rf"\d+[-./ ]+{MONTH}(-\d+)?|{MONTH}[-./ ]\d+|\d+([-./])\d+\4\d+( .*)?")

Range = tuple[float, float]


def parse(texts: Collection[str], what: str, decimal_comma: bool = False) -> dict[str, float]:
    """Return the number for each text of a column, which `what` names in messages.

    The decimal separator is inferred from the whole column, and an ambiguous one is an error.
    `decimal_comma` says that the file may be from a country that writes 30.000 for thousands.
    """
    bare = {
        text: re.sub(r"[\s'’$€£]|%$", "", text.lower().replace("\u2212", "-")) for text in texts
    }
    if invalid := [text for text, value in bare.items() if not re.fullmatch(r"[-+.,e\d]+", value)]:
        raise InputError(f'{what} has "{min(invalid):.60}", which is not a number.')
    decimal_marks = {mark for mark in ".," if any(_shows_decimal(v, mark) for v in bare.values())}
    ambiguous = [t for t, v in bare.items() if "," in v or (decimal_comma and "." in v)]
    if len(decimal_marks) == 2 or (ambiguous and not decimal_marks):
        raise InputError(
            f'{what} has "{min(ambiguous or bare)}", whose separator could mark thousands or '
            "decimals. Save the column with no thousands separator, and one kind of decimal mark."
        )
    to_plain = str.maketrans({",": ".", ".": ""} if decimal_marks == {","} else {",": ""})
    numbers = {}
    for text, value in bare.items():
        if not PLAIN_NUMBER.fullmatch(value := value.translate(to_plain)):
            raise InputError(f'{what} has "{text:.60}", which is not a number.')
        numbers[text] = float(value) / 100 if text.endswith("%") else float(value)
    return numbers


def _shows_decimal(value: str, mark: str) -> bool:
    """Return whether this value alone shows that `mark` is the decimal separator."""
    other = "," if mark == "." else "."
    if mark not in value:
        return value.count(other) > 1
    if other in value:
        return value.rindex(mark) > value.rindex(other)
    return not re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+", value)


def as_range(text: str) -> Range | None:
    """Return the lowest and highest number that a cell or a band stands for, if any."""
    key = label_key(text).replace("≥", ">=").replace("≤", "<=")

    def numbers(pattern: str) -> list[float]:
        match = re.fullmatch(pattern, key)
        return [float(part.replace(",", ".")) for part in match.groups()] if match else []

    if age := re.fullmatch(r"(\d{3})([ymwd])", key):
        years = int(age[1]) * YEARS_IN[age[2]]
        return years, years
    if one := numbers(rf"{NUMBER} ?(?:y|yo|yrs?|years?)?"):
        return one[0], one[0]
    if two := numbers(rf"{NUMBER} ?(?:-|to) ?{NUMBER}") or numbers(r"\((\d+), ?(\d+)\)"):
        return two[0], two[1]
    if low := numbers(rf"{NUMBER} ?\+") or numbers(rf">= ?{NUMBER}"):
        return low[0], inf
    if low := numbers(rf"(?:>|over|more than) ?{NUMBER}"):
        return low[0] + 1e-9, inf
    if high := numbers(rf"<= ?{NUMBER}"):
        return -inf, high[0]
    if high := numbers(rf"(?:<|under|less than) ?{NUMBER}"):
        return -inf, high[0] - 1e-9
    return None


def as_number(text: str) -> float | None:
    """Return the single number that `text` stands for, or None for a range or any other text."""
    span = as_range(text)
    return span[0] if span and span[0] == span[1] else None


def is_interval(text: str) -> bool:
    """Return whether `text` stands for more than one number, as "20-29" and "60+" do."""
    span = as_range(text)
    return span is not None and span[0] < span[1]


def assign_groups(
    values: Collection[str], groups: Mapping[str, Sequence[str]], what: str
) -> dict[str, str]:
    """Return the group of each value that one of `groups` lists, by name or else within a range."""
    ranges = {entry: as_range(entry) for entries in groups.values() for entry in entries}
    starts = {span[0] for span in ranges.values() if span}
    group_of: dict[str, str] = {}
    for value in values:
        key = label_key(value)
        matches = [group for group, entries in groups.items() if key in map(label_key, entries)]
        if not matches and (span := as_range(value)):
            matches = [
                group
                for group, entries in groups.items()
                if any(_band_contains(ranges[entry], span, starts) for entry in entries)
            ]
        if len(matches) > 1:
            raise InputError(f'{what} puts "{value}" in two groups: {quoted(matches)}.')
        if matches:
            group_of[value] = matches[0]
    return group_of


def _band_contains(band: Range | None, value: Range, starts: Collection[float]) -> bool:
    """Return whether `value` lies within `band`. `starts` has the lower end of every band."""
    if band is None or value[0] < band[0]:
        return False
    # Between "0-39" and "40-120", an age of 39.5 is still 39.
    adjoins_next = band[0] < band[1] and band[1] + 1 in starts
    return value[1] < band[1] + 1 if adjoins_next else value[1] <= band[1]


def refuse_dates(values: Collection[str], what: str) -> None:
    """Raise InputError for dates among ranges, since spreadsheets turn 3-9 into 9-Mar."""
    dates = sorted(value for value in values if DATE.fullmatch(value.lower()))
    if dates and any(is_interval(value) for value in values if value not in dates):
        raise InputError(
            f"{what} has {quoted(dates[:3])} among its ranges: a spreadsheet turned a range into a "
            "date. Retype those cells as text, or list each under its group in the config: "
            "`bands` for [data], `groups` for a pack."
        )
