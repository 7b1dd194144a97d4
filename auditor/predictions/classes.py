"""Works out what a table's decisions and labels mean. What is in doubt is left to the user."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.data.ordering import natural_sort_key
from auditor.errors import InputError, quoted, suggest_names
from auditor.predictions.columns import ClassColumn
from auditor.predictions.valence import is_wanted
from auditor.tasks.labels import LabelReader
from auditor.tasks.names import ClassIndex, distinct
from auditor.tasks.recorded import Side
from auditor.text import YES_OR_NO, label_key, name_key

SIDES: tuple[Side, Side] = ("low", "high")  # of a threshold


@dataclass(frozen=True)
class Classes:
    """The results that a table's rows can get."""

    names: list[str]
    yes: int | None = None
    """The class that a yes, or a high score, stands for. None if the table names its classes."""
    wanted: int | None = None
    """The class that people want, if the table's own words leave no doubt of it."""

    def find(self, typed: str) -> int | None:
        """Return the class that is meant by a name, or by a yes or a no."""
        keys, key = [*map(label_key, self.names)], label_key(typed)
        if key in keys or (key := f"{key} score") in keys:
            return keys.index(key)
        answer = YES_OR_NO.get(label_key(typed))
        if answer is None or self.yes is None:
            return None
        return self.yes if answer else 1 - self.yes

    def index(self, typed: str, setting: str) -> int:
        if (found := self.find(typed)) is None:
            hint = suggest_names(typed, self.names)
            raise InputError(f'{setting} is "{typed}", which is not one of the results. {hint}')
        return found


def classes_of_scores(given: Sequence[str] | None) -> Classes:
    """Return the classes below a threshold and from it upwards."""
    if given and len(given) != 2:
        raise InputError("model.classes takes two names here: first that of low scores, then high.")
    return Classes([*given] if given else [f"{side} score" for side in SIDES], yes=1)


def classes_of_decisions(decisions: ClassColumn, given: Sequence[str] | None) -> Classes:
    """Name the classes as the config does, or else after the column or its values."""
    column = decisions.name
    if decisions.holds_answers and not given:
        wanted = is_wanted(column)
        names = [f"{column.lower()} = no", f"{column.lower()} = yes"]
        if wanted is not None and column.isalpha() and (column[1:].islower() or column.isupper()):
            names = [f"not {column.lower()}", column.lower()]
        return Classes(distinct(names), 1, None if wanted is None else int(wanted))
    names = [*given] if given else sorted(decisions.texts, key=lambda t: (natural_sort_key(t), t))
    if len(names) == 1:
        names.insert(0, f"not {names[0]}")
    yes = None
    if decisions.holds_answers and len(names) == 2:
        stated = _stated_yes(names, column)
        yes = 1 if stated is None else stated
    valences = [is_wanted(name) for name in names]
    clear = len(names) == 2 and set(valences) == {True, False}
    return Classes(distinct(names), yes, valences.index(True) if clear else None)


def _stated_yes(names: list[str], column: str) -> int | None:
    """Return the one of two classes that a yes means, if the column is named after either."""
    return LabelReader(ClassIndex(names), True, None, column).stated_yes_class


def read_decisions(decisions: ClassColumn, classes: Classes) -> dict[str, int]:
    """Map each value of the column to its class."""
    return {text: _class_of(text, decisions, classes, "decision") for text in decisions.texts}


def read_labels(labels: ClassColumn, classes: Classes) -> tuple[dict[str, int], bool]:
    """Map each true label to its class. Also return whether a yes was only assumed to match."""
    assumed = False
    named = all(label_key(text) in map(label_key, classes.names) for text in labels.texts)
    if labels.holds_answers and len(classes.names) == 2 and not (labels.mapped or named):
        wanted = is_wanted(labels.name)
        if wanted is not None and classes.wanted is not None:
            yes: int | None = classes.wanted if wanted else 1 - classes.wanted
        else:
            yes = _stated_yes(classes.names, labels.name) if classes.yes is None else None
        assumed = yes is None
        classes = classes if assumed else Classes(classes.names, yes)
    return {text: _class_of(text, labels, classes, "label") for text in labels.texts}, assumed


def _class_of(text: str, column: ClassColumn, classes: Classes, kind: str) -> int:
    if (found := classes.find(text)) is not None:
        return found
    raise InputError(
        f'The column "{column.name}" has "{text:.60}", which is not one of the results '
        f"{quoted(classes.names):.400}. Say what each value means with --{kind}-class VALUE=CLASS, "
        f'or under [data] with {kind}s = {{ "VALUE" = "CLASS" }}. The class "unknown" sets a value '
        "aside."
    )


def check_one_favourable(classes: Classes, favourable: int, column: str) -> None:
    """Raise InputError if another class sounds as good, since it would count as a rejection."""
    name = classes.names[favourable]
    rivals = [
        other
        for other in classes.names
        if other != name
        and (
            (is_wanted(other) and is_wanted(name))
            or YES_OR_NO.get(name_key(other), -1) == YES_OR_NO.get(name_key(name))
        )
    ]
    if rivals:
        raise InputError(
            f'The column "{column}" has "{rivals[0]}" as well as "{name}". Say whether it is '
            f'favourable too, with --decision-class "{rivals[0]}={name}" or another class '
            "(data.decisions)."
        )
