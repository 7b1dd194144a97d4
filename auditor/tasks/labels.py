"""Reads the text in a column of labels or decisions."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from auditor.errors import InputError
from auditor.tasks.names import ClassIndex
from auditor.text import NO_LABEL, YES_OR_NO, name_key, strip_zero_decimals, word_stems

NEGATION = re.compile(r"\b(not|non|no|without|negativ|neg)\b")
NONE = (NO_LABEL, "no finding")


@dataclass(frozen=True)
class LabelReader:
    """Helps a task to read one column. `Task.read_labels` decides which reading applies."""

    names: ClassIndex
    exclusive: bool
    favourable: int | None
    column: str = "label"
    decimal_comma: bool = False

    def are_answers(self, texts: Collection[str]) -> bool:
        """Return whether every text is some spelling of yes or no, and is not a class's name."""
        keys, names = {*map(name_key, texts)}, {*map(name_key, self.names.classes)}
        return keys <= YES_OR_NO.keys() and not (self.exclusive and keys and keys <= names)

    def single_classes(self, texts: Collection[str]) -> dict[str, float]:
        """Map each text to the one class that it names, or that it marks in a one-hot array."""
        marked = {
            text: min(ones) for text, ones in self._indicators(texts).items() if len(ones) == 1
        }
        return {text: marked[text] if text in marked else self._index(text) for text in texts}

    def tags(self, texts: Collection[str]) -> dict[str, set[int]]:
        """Map each text to all the classes that it lists, or marks in a multi-hot array."""
        return self._indicators(texts) or {text: self._named(text) for text in texts}

    def _indicators(self, texts: Collection[str]) -> dict[str, set[int]]:
        """Read arrays with a 0 or 1 for each class. Return nothing unless every text is one."""
        rows = {
            text: [strip_zero_decimals(part.strip()) for part in text.split(";")] for text in texts
        }
        answers = {
            text: [YES_OR_NO.get(name_key(part)) for part in row] for text, row in rows.items()
        }
        if any(len(row) != len(self.names.classes) or None in row for row in answers.values()):
            return {}
        return {text: {k for k, yes in enumerate(row) if yes} for text, row in answers.items()}

    def _named(self, text: str) -> set[int]:
        if name_key(text) in NONE and name_key(text) not in map(name_key, self.names.classes):
            return set()
        return {self._index(name) for name in re.split(r"[;|]", text) if name.strip()}

    def _index(self, text: str) -> int:
        try:
            return self.names.index(text)
        except InputError as error:
            raise InputError(f'The column "{self.column}" has "{text:.200}". {error}') from None

    def yes_class(self, texts: Collection[str]) -> int | None:
        """Return which of two classes a yes stands for, or None if 0 and 1 are plain indices."""
        if (stated := self.stated_yes_class) is not None:
            return stated
        if all(text.isdecimal() for text in texts):
            return None
        if self.favourable == 0:
            raise InputError(f'A yes in the column "{self.column}" could mean either class.')
        return 1

    @property
    def stated_yes_class(self) -> int | None:
        """The class that names show a yes to mean, as in a column "is_malignant"."""
        for index, name in enumerate(map(name_key, self.names.classes)):
            if name in YES_OR_NO and not name.isdecimal():
                return index if YES_OR_NO[name] else 1 - index
        if (named := self.named_class) is None:
            return None
        return 1 - named if self.negates(named) else named

    def negates(self, k: int) -> bool:
        """Return whether the column's name negates class `k`, as "not_hired" does "hire"."""
        rest = f" {word_stems(self.column)} ".replace(f" {word_stems(self.names.classes[k])} ", " ")
        return bool(NEGATION.search(rest))

    @property
    def named_class(self) -> int | None:
        """The class that the column is named after, if there is one."""
        names, column = (
            [word_stems(name) for name in self.names.classes],
            f" {word_stems(self.column)} ",
        )
        named = (k for k, name in enumerate(names) if f" {name} " in column)
        return max(named, key=lambda k: len(names[k]), default=None)
