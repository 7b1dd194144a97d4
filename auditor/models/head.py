"""What a model's outputs mean: class names, and the score of each class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from auditor.config import Task
from auditor.errors import InputError, nearest, quoted
from auditor.text import fold

MAX_OUTPUTS = 50_000


@dataclass(frozen=True)
class Head:
    task: Task
    classes: list[str]
    """A binary head has two, negative first, for its one logit."""

    @classmethod
    def of(
        cls, width: int, task: Task | None, given: list[str] | None, own: list[str] | None
    ) -> "Head":
        if width > MAX_OUTPUTS:
            raise InputError(f"The model has {width:,} outputs. The limit is {MAX_OUTPUTS:,}.")
        if task in (None, "binary", "multiclass"):
            if task == "binary" and width > 2:
                raise InputError(f"model.task is binary, but the model has {width} outputs.")
            task = "binary" if width == 1 else "multiclass"
        count = 2 if task == "binary" else width
        if given and len(given) != count:
            need = "two, negative first" if task == "binary" else count
            raise InputError(
                f"model.classes lists {len(given)} names, but a model with {width} "
                f"output{'s' * (width > 1)} takes {need}."
            )
        if given and len({*map(fold, given)}) < count:
            raise InputError("model.classes lists a name twice.")
        if own and task == "binary" and len(own) == 1:
            own = [f"not {own[0]}", own[0]]
        numbered = ["negative", "positive"] if task == "binary" else list(map(str, range(count)))
        names = given or (own if own and len(own) == count else numbered)
        uses = Counter(names)  # ImageNet has two cranes
        return cls(task, [f"{n} ({i})" if uses[n] > 1 else n for i, n in enumerate(names)])

    @property
    def width(self) -> int:
        return 1 if self.task == "binary" else len(self.classes)

    @property
    def exclusive(self) -> bool:
        """Whether an image is of exactly one class."""
        return self.task in ("binary", "multiclass")

    def scores(self, logits: Tensor, classes: Sequence[int]) -> Tensor:
        """(images, classes): log-odds, or a regression's own output."""
        index = logits.new_tensor(classes, dtype=torch.long)
        if self.task == "binary":
            return logits * (2 * index - 1)
        if self.task != "multiclass":
            return logits[:, index]
        # No class but the top one has a probability over a half, so 1 - p is exact for them all.
        top = logits.argmax(1, keepdim=True)
        total, rest = logits.logsumexp(1, keepdim=True), logits.scatter(1, top, -torch.inf)
        others = torch.where(
            index == top,
            rest.logsumexp(1, keepdim=True),
            total + torch.log1p(-(rest[:, index] - total).exp()),
        )
        return logits[:, index] - others

    def chosen(self, logits: Tensor) -> Tensor:
        """For each class, the number of images that the model assigns to it."""
        if self.task == "multiclass":
            return logits.argmax(1).bincount(minlength=self.width)
        return (self.scores(logits, range(len(self.classes))) >= 0).sum(0) * (
            self.task != "regression"
        )

    def predictions(self, logits: Tensor) -> Tensor:
        """(images, all classes): probabilities, or a regression's own output."""
        if self.task == "multiclass":
            return logits.softmax(1)
        scores = self.scores(logits, range(len(self.classes)))
        return scores if self.task == "regression" else scores.sigmoid()

    @cached_property
    def _synonyms(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for i, name in enumerate(self.classes):
            for synonym in {*map(fold, name.removesuffix(f" ({i})").split(","))}:
                found.setdefault(synonym, []).append(i)
        return found | {fold(name): [i] for i, name in enumerate(self.classes)}

    def index(self, typed: int | str) -> int:
        """A class by its index, its name, or one of its name's comma-separated synonyms."""
        found = self._synonyms.get(fold(str(typed)), [])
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
        elif str(typed).lstrip("-").isdecimal() and not numbers:
            hint = f"Indices run from 0 to {len(self.classes) - 1}."
        else:
            hint = nearest(str(typed), (name.partition(",")[0] for name in self.classes))
        raise InputError(f'The model has no class "{typed}". {hint}')
