"""The base classes, constants and finding ids that all parts of the record share."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from auditor.config import describe_errors
from auditor.errors import InputError
from auditor.text import CROSS, label_key, name_key

FORMAT = 2

Verdict = Literal["flagged", "clear", "inconclusive"]
VERDICTS: tuple[Verdict, ...] = ("flagged", "inconclusive", "clear")  # from worst to best
Interval = tuple[float, float]
# The first three measure a concept finding. The rest measure an outcome: its ratio to the
# best-off group, its gap to that group, its own value, and its multiple of the overall rate.
Measure = Literal["rate_gap", "rank_gap", "effect", "ratio", "gap", "value", "multiple"]
# The field that holds the interval of each concept measure.
INTERVALS: dict[Measure, str] = {"rate_gap": "rate_ci", "rank_gap": "rank_ci", "effect": "ci"}

# A group of fewer people is not tested, is never the reference for others, and shows no
# continuous value. If it were tested, it would swamp the max-t null for all the others.
MIN_TESTED = 10
# A group of fewer people can be flagged, but not cleared.
MIN_CLEAR = 20
# No result of fewer people is in the record, or follows from it by subtraction.
MIN_SHOWN = 5


def overall(verdicts: Iterable[Verdict | None]) -> Verdict:
    """Return the worst of the verdicts, ignoring None. With none at all, it is inconclusive."""
    distinct = set(verdicts) - {None}
    if "flagged" in distinct:
        return "flagged"
    return "clear" if distinct == {"clear"} else "inconclusive"


class Entry(BaseModel):
    """An immutable part of a record. It is strict JSON: an undefined value is None, never NaN."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True
    )


class Document(Entry):
    """An entry that is stored as a file of its own."""

    what: ClassVar[str] = "in the form expected"
    """What the file should be, to complete the error message "FILE is not ..."."""
    format: Literal[1, 2] = 1

    def dump(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate a file, raising InputError if it cannot be used."""
        try:
            data = json.loads(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None
        version = data.get("format") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{path} has format {version}. Upgrade concept-auditor to read it.")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{path} is not {cls.what}:\n{describe_errors(error)}") from None


def finding_id(kind: str, attribute: str, group: str, other: str, target: str) -> str:
    """Return an id that is the same in every audit of this question, however groups are spelt.

    `kind` is "T" for a concept test, where `other` is the group compared with, or "O" for an
    outcome, where `other` is the metric.
    """
    versus = group_key(other) if kind == "T" else other
    return id_as_spelt(kind, name_key(attribute), group_key(group), versus, target)


def id_as_spelt(kind: str, *names: str) -> str:
    """Return an id from names exactly as they are spelt. Users' older waivers hold such ids."""
    return f"{kind}-{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]}"


@lru_cache(4096)
def group_key(group: str) -> str:
    """Return the key under which two spellings of a group or an intersection are the same."""
    return CROSS.join(map(label_key, group.split(CROSS)))
