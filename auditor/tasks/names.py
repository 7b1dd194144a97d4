"""Class names: choosing them for a model's outputs, and finding the one that a user typed."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from auditor.errors import InputError, quoted, suggest_names
from auditor.text import label_key, name_key, shortened


def imagenet_names(outputs: int) -> list[str]:
    """Return the names of ImageNet's classes, for a model that has one output for each."""
    from timm.data import ImageNetInfo

    names = list(ImageNetInfo().label_descriptions())
    if outputs != len(names):
        raise InputError(f"ImageNet has {len(names):,} classes, and the model {outputs:,} outputs.")
    return names


def distinct(names: list[str]) -> list[str]:
    """Shorten long names, and add the index to any that repeat (ImageNet has two cranes)."""
    names = [shortened(name) for name in names]
    uses = Counter(names)
    return [f"{name} ({i})" if uses[name] > 1 else name for i, name in enumerate(names)]


@dataclass(frozen=True)
class ClassIndex:
    """Finds a class from what a user typed in a config or a table."""

    classes: list[str]

    @cached_property
    def _synonyms(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for i, name in enumerate(self.classes):
            for synonym in {*map(label_key, name.removesuffix(f" ({i})").split(","))}:
                found.setdefault(synonym, []).append(i)
        for key in (label_key, name_key):
            found |= {key(name): [i] for i, name in enumerate(self.classes)}
        return found

    def index(self, typed: int | str) -> int:
        """Find a class by its index, its name, or one of its name's comma-separated synonyms."""
        found = self._synonyms.get(name_key(str(typed))) or self._synonyms.get(
            label_key(str(typed)), []
        )
        if len(found) > 1:
            options = quoted(self.classes[i] for i in found)
            raise InputError(f'The class "{typed}" is ambiguous. It could be {options}.')
        if found:
            return found[0]
        # Where the names are themselves numbers, such as 1 to 5, an index would be a guess.
        numbers = all(name.isdecimal() for name in self.classes)
        if str(typed).isdecimal() and int(typed) < len(self.classes) and not numbers:
            return int(typed)
        if self.classes[0] in ("0", "negative") and not str(typed).isdecimal():
            hint = f"It names none of its {len(self.classes)} classes, so set model.classes."
            if len(self.classes) == 1000:
                hint += ' If they are still ImageNet\'s, set it to "imagenet".'
        elif str(typed).lstrip("-").isdecimal() and not numbers:
            hint = f"Indices run from 0 to {len(self.classes) - 1}."
        else:
            hint = suggest_names(str(typed), (name.partition(",")[0] for name in self.classes))
        raise InputError(f'The model has no class "{typed}". {hint}')
