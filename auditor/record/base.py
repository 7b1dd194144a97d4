"""What every part of the record shares."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from auditor.config import describe
from auditor.errors import InputError
from auditor.text import CROSS, label_key, name_key

FORMAT = 2

Verdict = Literal["flagged", "clear", "inconclusive"]
Interval = tuple[float, float]
# A concept finding's three; or an outcome's ratio to the best-off group, its gap to it, or its
# value.
Measure = Literal["rate_gap", "rank_gap", "effect", "ratio", "gap", "value"]
INTERVALS: dict[Measure, str] = {"rate_gap": "rate_ci", "rank_gap": "rank_ci", "effect": "ci"}

# People. A smaller group is not tested, sets no yardstick and shows no continuous value. Tested,
# it would also swamp the max-t null for all the others.
MIN_TESTED = 10
MIN_CLEAR = 20
MIN_SHOWN = 5  # people. No result of fewer is in the record, or follows from it by subtraction.


class Entry(BaseModel):
    """Strict JSON: an undefined value is None, with a reason, and never NaN."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True
    )


class Document(Entry):
    """An entry that is a file of its own."""

    what: ClassVar[str] = "in the form expected"
    format: Literal[1, 2] = 1

    def dump(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def read(cls, path: Path) -> Self:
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
            raise InputError(f"{path} is not {cls.what}:\n{describe(error)}") from None


def finding_id(kind: str, attribute: str, group: str, other: str, target: str) -> str:
    """The same in every audit that asks the same question, however a table spells its groups.

    `other` is the group that is compared with, or an outcome's metric.
    """
    versus = group_key(other) if kind == "T" else other
    return id_as_spelt(kind, name_key(attribute), group_key(group), versus, target)


def id_as_spelt(kind: str, *names: str) -> str:
    """The id that format 1 gives a finding, and that the waivers written for it hold."""
    return f"{kind}-{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]}"


@lru_cache(4096)
def group_key(group: str) -> str:
    return CROSS.join(map(label_key, group.split(CROSS)))
