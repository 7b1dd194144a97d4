"""What a model's outputs mean. Each kind of task is one module, listed in `TASKS`.

The package imports without torch, so that reports can ask a task about itself.
"""

from functools import lru_cache

from auditor.config import TaskName
from auditor.errors import InputError, suggest_names
from auditor.record import ModelSummary
from auditor.tasks.base import Task
from auditor.tasks.binary import Binary
from auditor.tasks.multiclass import Multiclass
from auditor.tasks.multilabel import Multilabel
from auditor.tasks.names import distinct, imagenet_names
from auditor.tasks.regression import Regression
from auditor.tasks.verification import FaceVerification
from auditor.text import name_key

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Binary, Multiclass, Multilabel, Regression, FaceVerification)
}
MAX_OUTPUTS = 50_000


def create_task(
    outputs: int,
    name: TaskName | None,
    given: list[str] | None = None,
    own: list[str] | None = None,
    columns: list[int] | None = None,
) -> Task:
    """Build the task for a model with this many outputs, and name its classes.

    A `name` of None guesses the task, and the model must then set `task_guessed`.
    `given` has the class names from the config, and `own` those that came with the model.
    `columns` restricts the task to some of the outputs.
    """
    if outputs > MAX_OUTPUTS:
        raise InputError(f"The model has {outputs:,} outputs. The limit is {MAX_OUTPUTS:,}.")
    if given and [*map(name_key, given)] == ["imagenet"]:
        given, own = None, imagenet_names(outputs)
    width = len(columns) if columns else outputs
    kind = _task_type(name, width)
    default = kind.default_classes(width)
    if columns and given and len(default) != len(given) == outputs:
        given, own = None, given
    if columns:
        own = [own[i] for i in columns] if own and len(own) == outputs else None
    if given:
        _check_given(given, len(default), width, can_choose_columns=not columns)
        return kind(distinct(given))
    own = kind.classes_for(own) if own else None
    return kind(distinct(own if own and len(own) == len(default) else default))


def recorded_task(model: ModelSummary) -> Task:
    """Return the task of an audited model. Its classes are numbered, since a record omits them."""
    return _numbered(model.task, model.classes)


@lru_cache(8)
def _numbered(name: str, classes: int) -> Task:
    return TASKS[name]([str(k) for k in range(classes)])


def _task_type(name: str | None, width: int) -> type[Task]:
    """Classes that exclude one another are binary with one output, and multi-class with more."""
    if name == Binary.name and width > 2:
        raise InputError(
            f"model.task is binary, but the model has {width} outputs. If some of them "
            "form a binary head, set model.columns to those."
        )
    if name is None or name in (Binary.name, Multiclass.name):
        return Binary if width == 1 else Multiclass
    if name not in TASKS:
        raise InputError(f'Unknown task "{name}". {suggest_names(name, TASKS)}')
    return TASKS[name]


def _check_given(given: list[str], needed: int, width: int, can_choose_columns: bool) -> None:
    if len(given) != needed:
        model = "1 output" if width == 1 else f"{width} outputs"
        takes = "two, negative first" if (width, needed) == (1, 2) else needed
        message = f"model.classes lists {len(given)} names, but a model with {model} takes {takes}."
        if can_choose_columns and 1 < len(given) < width:
            message += (
                f" If they name only some, list those: model.columns = {[*range(len(given))]}."
            )
        raise InputError(message)
    if len({*map(name_key, given)}) < needed:
        raise InputError("model.classes lists a name twice.")
