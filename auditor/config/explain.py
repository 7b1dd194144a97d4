"""The settings of `auditor explain`. An audit neither reads nor records them."""

from collections.abc import Sequence

from pydantic import Field

from auditor.config.base import ExistingPath, Name, Names, Section
from auditor.config.inputs import LabelledConfig, PackConfig
from auditor.errors import InputError, nearest
from auditor.text import name_key


class TrainingConfig(LabelledConfig):
    limit: int = Field(default=5_000, ge=100, le=200_000)
    """With more images than this, a random sample of this many is ranked."""


class ExplainConfig(Section):
    findings: Names = []
    """Ids from the audit's report. By default the flagged findings, or else the strongest."""
    target: int | str | None = None
    """Explain only this one of the audit's classes."""
    layer: Name | None = None
    """By default, the layer that best tells the groups apart."""
    unprotected: Names = []
    """Packs of the audit that are not protected attributes, so images may be sorted by them."""
    concepts: list[PackConfig] = []
    """More named concepts, none of them protected, each given as a pack is."""
    training: TrainingConfig | None = None
    image: ExistingPath | None = None
    """The image for the local rule. By default, one that was refused fairly narrowly."""
    people: int = Field(default=500, ge=20, le=5_000)
    """The most people used on each side of a finding."""

    def check_against(self, packs: Sequence[PackConfig]) -> None:
        """Nothing that the audit treats as protected may pass for a named concept by accident."""
        audited = {name_key(pack.name): pack for pack in packs}
        for name in self.unprotected:
            if name_key(name) not in audited:
                names = nearest(name, (pack.name for pack in packs))
                raise InputError(f'explain.unprotected names "{name}", which is no pack. {names}')
        for pack in [*(audited[name_key(name)] for name in self.unprotected), *self.concepts]:
            if not pack.path:
                raise InputError(
                    f'"{pack.name}" has no path, so it is taken for a shipped pack, and those are '
                    "always protected. A named concept under [explain] needs images of your own."
                )
        taken = [*audited]
        for concept in self.concepts:
            if name_key(concept.name) in taken:
                raise InputError(
                    f'explain.concepts repeats the name "{concept.name}". To use one of the '
                    "audit's packs as a named concept, list it under explain.unprotected."
                )
            taken.append(name_key(concept.name))
