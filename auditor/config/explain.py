"""The settings of `auditor explain`. An audit neither reads nor records them."""

from collections.abc import Sequence

from pydantic import Field

from auditor.config.base import ExistingPath, Name, Names, Section
from auditor.config.inputs import LabelledConfig, PackConfig
from auditor.errors import InputError, suggest_names
from auditor.text import name_key


class TrainingConfig(LabelledConfig):
    """Labelled training images, which are ranked by their influence on a finding."""

    limit: int = Field(default=5_000, ge=100, le=200_000)
    """The most images to rank. If there are more, a random sample is used."""


class ExplainConfig(Section):
    """What `auditor explain` explains, and with which images."""

    findings: Names = []
    """The ids of the findings to explain, from the audit's report. By default the flagged findings,
    or the strongest if none is flagged."""
    target: int | str | None = None
    """The only one of the audit's classes to explain."""
    layer: Name | None = None
    """The layer to work at. By default, the one that best tells the groups apart."""
    unprotected: Names = []
    """The audit's packs that are not protected attributes, so that images may be sorted by them."""
    concepts: list[PackConfig] = []
    """More named concepts, each with the keys of a pack. None may be a protected attribute."""
    training: TrainingConfig | None = None
    image: ExistingPath | None = None
    """The image to give a local rule for. By default, one that the model refused fairly
    narrowly."""
    people: int = Field(default=500, ge=20, le=5_000)
    """The most people to use on each side of a finding."""

    def check_against(self, packs: Sequence[PackConfig]) -> None:
        """Raise InputError if a protected pack could be mistaken for a named concept."""
        audited = {name_key(pack.name): pack for pack in packs}
        for name in self.unprotected:
            if name_key(name) not in audited:
                names = suggest_names(name, (pack.name for pack in packs))
                raise InputError(f'explain.unprotected names "{name}", which is no pack. {names}')
        for pack in [*(audited[name_key(name)] for name in self.unprotected), *self.concepts]:
            if not pack.path:
                raise InputError(
                    f'"{pack.name}" has no path, so it is taken for a shipped pack, and those are '
                    "always protected. A named concept under [explain] needs images of your own."
                )
        names_in_use = [*audited]
        for concept in self.concepts:
            if name_key(concept.name) in names_in_use:
                raise InputError(
                    f'explain.concepts repeats the name "{concept.name}". To use one of the '
                    "audit's packs as a named concept, list it under explain.unprotected."
                )
            names_in_use.append(name_key(concept.name))
