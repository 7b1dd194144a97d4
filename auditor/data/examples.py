"""The `Example` type: one input to a model."""

import hashlib
from dataclasses import dataclass, field

import pandas as pd

from auditor.data.images import Photo, UnreadableError
from auditor.errors import InputError


@dataclass(frozen=True, slots=True, order=True)
class Example:
    """One variant of one source. Copies of a file are equal examples, so each is run only once."""

    sha256: str
    """The hash of the source's bytes."""
    variant: str
    """Which edited version the model sees, such as "darker". Empty for the original."""
    source: Photo = field(compare=False)

    @property
    def key(self) -> str:
        """Identifies the example by its content, in caches and in seeded draws."""
        return self.sha256 + self.variant

    def read(self) -> bytes:
        """Return the source's bytes, or raise InputError if they changed since screening."""
        try:
            data = self.source.read()
        except UnreadableError:
            data = None
        if data is None or hashlib.sha256(data).hexdigest() != self.sha256:
            raise InputError(f"{self.source.location} changed during the audit.")
        return data


def examples_of(rows: pd.DataFrame) -> list[Example]:
    """Return the example for each screened row of an `ImageSet`."""
    return list(map(Example, rows.sha256.tolist(), rows.variant.tolist(), rows.photo.tolist()))


def keys_of(rows: pd.DataFrame) -> pd.Series:
    """Return `Example.key` for each screened row of an `ImageSet`."""
    return rows.sha256 + rows.variant
