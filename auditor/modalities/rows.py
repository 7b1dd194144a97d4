"""Rows of a table as a function's input."""

import json
from dataclasses import dataclass

from torch import Tensor

from auditor.modalities.text import Texts
from auditor.nouns import ROW


@dataclass(frozen=True)
class Rows(Texts):
    """Each row is the text of a JSON object, with a value for each column."""

    noun = ROW

    @property
    def description(self) -> str:
        return "The model is given each row as it is in the table"

    @property
    def fingerprint(self) -> object:
        return "rows"

    def probe(self) -> Tensor:
        return self.encode([json.dumps({"value": value}) for value in (0, 0.5, 100)])
