"""Recognises a model that `auditor fix` made, and finds the list of the people who fitted it."""

from pathlib import Path
from typing import NamedTuple

from auditor.config import ModelConfig
from auditor.data.fitting_people import FittingPeople
from auditor.errors import InputError
from auditor.models.base import Model
from auditor.models.fix_marks import MARK, read_mark
from auditor.models.text_model import TextModel
from auditor.models.torch_model import TorchModel
from auditor.store.fixes import annex_of_fix
from auditor.store.names import FIX_ANNEX


class FittedOn(NamedTuple):
    """Who fitted a model's fix. For a model that was never fixed, nobody did."""

    people: FittingPeople | None = None
    unknown: bool = False
    """Whether the model was fixed, but the list is not to be found."""


def fitted_on(config: ModelConfig, model: Model) -> FittedOn:
    """Look for the list where the config says, beside the model, and where the fix saved it."""
    if config.fitted_on is False:
        return FittedOn()
    marked = _marked_sha256(config, model)
    if config.fitted_on:
        path = config.fitted_on / FIX_ANNEX if config.fitted_on.is_dir() else config.fitted_on
        people = FittingPeople.read(path)
        if marked and marked != people.weights_sha256:
            raise InputError(f"{path} belongs to another fix. Set model.fitted_on to this model's.")
        return FittedOn(people)
    if not isinstance(model, TorchModel | TextModel):
        return FittedOn()
    sha256 = marked or model.weights_sha256
    remembered = annex_of_fix(sha256)
    if not (marked or remembered):
        return FittedOn()
    location = config.weights or Path((config.source or "").removeprefix("hf:"))
    for each in (location.parent / FIX_ANNEX, remembered):
        if each and each.is_file():
            people = FittingPeople.read(each)
            if people.weights_sha256 == sha256:
                return FittedOn(people)
    return FittedOn(unknown=True)


def _marked_sha256(config: ModelConfig, model: Model) -> str | None:
    if not isinstance(model, TorchModel | TextModel):
        return None
    mark = getattr(getattr(model.source.module, "config", None), MARK, None)
    if config.weights and not mark:
        mark = read_mark(config.weights)
    return mark.get("weights_sha256") if isinstance(mark, dict) else None
