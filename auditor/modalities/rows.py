"""Rows of a table as a model's input."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
from torch import Tensor

from auditor.data.categories import TrainedValues
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.row_inputs import frame_of
from auditor.errors import InputError, quoted, suggest_names
from auditor.modalities.text import Texts
from auditor.nouns import ROW
from auditor.text import name_key

# The share of a column's values that the model never met, from which a note is added, and from
# which the audit stops if the column has few categories. They are then surely spelt another way.
NOTED_UNSEEN, MOST_UNSEEN, FEW_CATEGORIES = 0.01, 0.25, 20
MOST_NAMED = 30  # columns, in the report


@dataclass(frozen=True)
class Rows(Texts):
    """Each row is the text of a JSON object. A model takes the typed row from its `RowSource`."""

    noun = ROW

    columns: Sequence[str] | None = None
    trained: Mapping[str, TrainedValues] = field(default_factory=dict)
    """The categories that the model was trained on, by column, where those can be found."""
    blocks: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The sets of columns that the user says belong together."""

    @property
    def description(self) -> str:
        if not self.columns:
            return "The model is given each row as it is in the table"
        rest = len(self.columns) - MOST_NAMED
        named = ", ".join(self.columns[:MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
        return f"The model is given these columns: {named}"

    @property
    def fingerprint(self) -> object:
        return "rows"

    def check(self, datasets: Sequence[ImageSet]) -> None:
        """Refuse a block with an unknown column, and values that the model would not recognise."""
        for each in datasets:
            if len(each.used) and not (isinstance(each, Pack) and (each.from_data or each.switch)):
                frame = frame_of(each.used.photo.tolist())
                self._check_blocks(list(frame))
                notes = (self._unseen_note(frame[name], each.origin) for name in self.trained)
                each.notes += [note for note in notes if note and note not in each.notes]

    def probe(self) -> Tensor:
        return self.encode([json.dumps({"value": value}) for value in (0, 0.5, 100)])

    def _check_blocks(self, columns: list[str]) -> None:
        for name in (name for names in self.blocks.values() for name in names):
            if name_key(name) not in map(name_key, columns):
                raise InputError(
                    f'model.blocks lists "{name}", which the model does not read. '
                    f"{suggest_names(name, columns)}"
                )

    def _unseen_note(self, column: pd.Series, origin: str) -> str | None:
        trained = self.trained[str(column.name)]
        unseen = column[~trained.are_known(column)]
        share = len(unseen) / len(column)
        if share > MOST_UNSEEN and len(trained.values) <= FEW_CATEGORIES:
            raise InputError(
                f'In {origin}, {share:.0%} of the column "{column.name}" has values that the model '
                f'was not trained on, such as "{unseen.iloc[0]!s:.60}". It knows '
                f"{quoted(map(str, trained.values)):.300}. Write them as they were in training."
            )
        if share < NOTED_UNSEEN:
            return None
        return (
            f'{share:.0%} of the rows have a value of "{column.name}" that the model was not '
            "trained on. If the live product writes those values another way, its results differ."
        )
