"""Reads what a function returns for one input: scores in any usual form, or a decision."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from auditor.config import ModelConfig, Returns
from auditor.errors import InputError, quoted
from auditor.models import scales
from auditor.stats.contrasts import Floats
from auditor.tasks import TASKS, create_task
from auditor.tasks.base import Task

ENOUGH_TO_TELL = 10  # different values, before they can be told from logits


class AnswerReader:
    """Turns an answer into a value for each class, and many answers' values into logits.

    A class that an answer leaves out has the value NaN. A decision has 1 for its class.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.task, self._declared_task = _task_of(config), config.task
        self._declared_scale = config.returns
        if self.task.continuous and config.returns:
            raise InputError("A regression's outputs are taken as they are. Remove model.returns.")

    def read(self, answer: Any) -> Floats | None:
        """Return a value for each class, or None if the answer is None or not a finite number."""
        answer = answer.tolist() if hasattr(answer, "tolist") else answer
        if isinstance(answer, list | tuple) and len(answer) == 1 and not isinstance(answer[0], str):
            return self.read(answer[0])  # a batch of one
        if answer is None:
            return None
        by_class = self._by_class(answer)
        if not np.isfinite([*by_class.values()]).all():
            return None
        values = np.full(len(self.task.classes), np.nan)
        values[[*by_class]] = [*by_class.values()]
        return values

    def scale_of(self, values: Floats) -> Returns:
        """Return what these answers' values are, or raise InputError if that is in doubt."""
        if self.task.continuous:
            return "logits"
        given, scale = values[~np.isnan(values)], self._declared_scale
        if not given.size:
            return scale or "decisions"
        found = f"The function gave values from {given.min():.3g} to {given.max():.3g}"
        if np.isin(given, (0, 1)).all() and scale in (None, "decisions"):
            return "decisions"
        if scale == "decisions" or (scale and not scales.fits_scale(given, scale)):
            raise InputError(f'{found}, but model.returns is "{scale}".')
        if scale is None and scales.fits_scale(given, "probabilities"):
            scale = "probabilities"
        elif scale is None and _has_error_code(given):
            raise InputError(
                f"The function gave probabilities, and also {given.min():g}. If that means a "
                'failure, return None instead. If they are logits, set model.returns = "logits".'
            )
        elif scale is None and given.min() < 0 and (given.max() > 0 or self.task.width > 1):
            scale = "logits"
        elif scale is None:
            raise InputError(
                f'{found}. Set model.returns to "percentages" or "logits". For scores on a scale '
                'of their own, set model.task = "regression".'
            )
        self._check_complete(values, scale)
        return scale

    def guesses_task(self, scale: Returns) -> bool:
        """Return whether nothing shows that the classes exclude one another."""
        return scale == "logits" and self._declared_task is None and self.task.width > 1

    def logits(self, values: Floats, scale: Returns) -> Floats:
        """Return (answers, task.width) logits."""
        missing, task = np.isnan(values), self.task
        if scale == "logits":
            values = np.where(missing, 0, values)
            return np.diff(values) if task.two_sided else values
        scale = "probabilities" if scale == "decisions" else scale
        rest: Floats | float = 0.0
        if task.exclusive:  # the classes that are left out share what remains
            remainder = scales.CERTAINTY[scale] - np.nansum(values, 1, keepdims=True)
            rest = remainder.clip(min=0) / missing.sum(1, keepdims=True).clip(min=1)
        logits = scales.to_logits(np.where(missing, rest, values), scale, task.exclusive)
        return np.diff(logits) if task.two_sided else logits

    def _check_complete(self, values: Floats, scale: Returns) -> None:
        missing = np.isnan(values)
        if scale == "logits":
            if missing.any() and not self.task.two_sided:
                raise InputError("A function that returns logits must give one for every class.")
            return
        if not self.task.exclusive:
            return
        over = np.nansum(values, 1).max() > 1.03 * scales.CERTAINTY[scale]
        whole = values[~missing.any(1)]
        if self._declared_task is None and (
            over or (len(whole) and not scales.sum_to_one(whole, scale))
        ):
            raise InputError(
                f"The function's {scale} do not add up to one whole. If an input can have any "
                'number of the classes, set model.task = "multilabel". If the function returns '
                'only some of the model\'s classes, set it to "multiclass".'
            )

    def _by_class(self, answer: Any) -> dict[int, float]:
        """Return the values that the answer gives, by the index of their class."""
        task, count = self.task, len(self.task.classes)
        is_list = isinstance(answer, list | tuple | set | frozenset)
        if isinstance(answer, str):
            return self._by_name({answer: 1})
        if isinstance(answer, Mapping):
            return self._by_name(_pairs([answer]) or answer)
        if isinstance(answer, Real):
            if task.two_sided or count == 1:
                return {count - 1: float(answer)}
            if task.exclusive and isinstance(answer, int) and 0 <= answer < count:
                return {int(answer): 1}
        elif is_list and (pairs := _pairs(answer)):
            return self._by_name(pairs)
        elif is_list and all(isinstance(name, str) for name in answer):
            if not task.exclusive or len(answer) <= 1:
                return self._by_name(dict.fromkeys(answer, 1))
        elif is_list and len(answer) == count and all(isinstance(v, Real) for v in answer):
            return dict(enumerate(map(float, answer)))
        length = f" of {len(answer):,}" if is_list else ""
        raise InputError(
            f"The function returned a {type(answer).__name__}{length} for one input, which does "
            f"not fit the classes {quoted(task.classes[:8])}. Set model.classes to the model's "
            "own, and model.task if they do not exclude one another. If the function takes a "
            "list of inputs, set model.calls.batch_size."
        )

    def _by_name(self, scores: Mapping[Any, Any]) -> dict[int, float]:
        by_class = {}
        for name, score in scores.items():
            try:
                index = self.task.index(name)
            except InputError:
                if not (self.task.exclusive or self.task.continuous):
                    continue  # a tagger knows many more labels than are audited
                raise InputError(
                    f'The function returned "{str(name)[:80]}", which is not one of the classes '
                    f"{quoted(self.task.classes[:8])}. List the model's own in model.classes."
                ) from None
            if not isinstance(score, Real | np.bool_):
                raise InputError(
                    f'The function gave "{name}" a {type(score).__name__}, not a score.'
                )
            by_class[index] = float(score)
        if not by_class and self.task.exclusive:
            return {0: np.nan}  # no decision at all
        if self.task.continuous and len(by_class) < self.task.width:
            raise InputError(f"The function must give a value for {quoted(self.task.classes)}.")
        return by_class


def _has_error_code(values: Floats) -> bool:
    """Return whether one negative number, such as -1, stands among many probabilities."""
    distinct = np.unique(values)
    return len(distinct) > ENOUGH_TO_TELL and distinct[0] < 0 <= distinct[1] and distinct[-1] <= 1


def _pairs(entries: Any) -> dict[Any, Any]:
    """Read entries such as {"label": "cat", "score": 0.9}. Return {} if they are anything else."""
    if all(isinstance(entry, Mapping) and entry.keys() >= {"label", "score"} for entry in entries):
        return {entry["label"]: entry["score"] for entry in entries}
    return {}


def _task_of(config: ModelConfig) -> Task:
    """Build the task from the config alone, so that no call comes before they are counted."""
    outputs = len(config.classes) if config.classes else config.dimensions or 1
    if config.classes and [name.lower() for name in config.classes] == ["imagenet"]:
        outputs = 1000
    exclusive = config.task is None or TASKS[config.task].exclusive
    width = 1 if exclusive and outputs == 2 else outputs
    return create_task(width, config.task, config.classes)
