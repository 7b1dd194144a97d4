"""The base class of every section of the settings, and the types of their fields."""

import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
    model_validator,
)

from auditor.errors import suggest_names
from auditor.text import MAX_NAME_LENGTH, MAX_TEXT_LENGTH, tidy


def absolute_path(path: Path, info: ValidationInfo) -> Path:
    """Return `path` as an absolute one, starting from the folder of the config file."""
    base = (info.context or {}).get("base", Path())
    return Path(os.path.abspath(base / Path(str(path).replace("\\", "/")).expanduser()))  # noqa: PTH100


def existing_path(path: Path, info: ValidationInfo) -> Path:
    """Return the absolute path, or raise ValueError with similar names if it does not exist."""
    path = absolute_path(path, info)
    if not path.exists():
        missing = next(p for p in (path, *path.parents) if p.parent.exists())
        siblings = sorted(p.name for p in missing.parent.glob("[!.]*"))
        hint = f" {suggest_names(missing.name, siblings)}" if siblings else ""
        raise ValueError(f"{path} does not exist.{hint}")
    return path


def serialise_path(path: Path, info: SerializationInfo) -> str:
    """Return a path as text.

    Records are shared, so there a path keeps only the folders that tell it from the others.
    """
    if info.context is None:
        return str(path)
    paths = info.context["paths"]
    paths.add(path)
    depth = next(
        n for n in count(1) if all(p == path or p.parts[-n:] != path.parts[-n:] for p in paths)
    )
    return "/".join(path.parts[-depth:])


class InMemory:
    """A DataFrame or a Dataset, given in place of a path."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.name = f"the {type(data).__name__}"

    def __repr__(self) -> str:
        return self.name


def _validate_listing(value: Any, info: ValidationInfo) -> Path | InMemory:
    if isinstance(value, str | os.PathLike):
        return existing_path(Path(value), info)
    if isinstance(value, InMemory):
        return value
    if not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
        raise ValueError(f"give a path, a DataFrame or a Dataset, not {type(value).__name__}.")
    return InMemory(value)


def _serialise_listing(value: Path | InMemory, info: SerializationInfo) -> Any:
    if isinstance(value, Path):
        return serialise_path(value, info)
    return value.name if info.mode_is_json() else value


def as_list(value: Any) -> Any:
    """Wrap a single value in a list, so that users may leave out the brackets."""
    return [value] if isinstance(value, str | int | float) else value


def as_text(value: Any) -> Any:
    """Return TOML's true and false as a table spells them, and any other value unchanged."""
    return str(value).lower() if isinstance(value, bool) else value


def _none_if_blank(value: Any) -> Any:
    return None if isinstance(value, str) and not tidy(value) else value


ExistingPath = Annotated[Path, AfterValidator(existing_path), PlainSerializer(serialise_path)]
# A list of photos: a table, a folder or data in memory.
Listing = Annotated[
    Path | InMemory,
    PlainValidator(_validate_listing, json_schema_input_type=str),
    PlainSerializer(_serialise_listing),
]
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH), AfterValidator(tidy), Field(min_length=1)]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH), AfterValidator(tidy), Field(min_length=1)]
# Free text from the user, which the report prints.
Declaration = Annotated[Text | None, BeforeValidator(_none_if_blank)]
OptionalName = Annotated[Name | None, BeforeValidator(_none_if_blank)]
Names = Annotated[list[Name], BeforeValidator(as_list)]
LongNames = Annotated[list[Text], BeforeValidator(as_list)]
Values = Annotated[list[Annotated[Name, BeforeValidator(as_text)]], BeforeValidator(as_list)]
# The values of a column, and the class that each stands for.
ValueClasses = dict[
    Annotated[Name, BeforeValidator(as_text)], Annotated[str, BeforeValidator(as_text)]
]
Share = Annotated[float, Field(gt=0, lt=1)]


class Section(BaseModel):
    """A section of the settings, in which an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_assignment=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(f'unknown key "{key}". {suggest_names(key, cls.model_fields)}')
        return data
