"""Loads the evaluation photos and the packs, and turns their embeddings into comparisons."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from auditor.config import AuditConfig, DataConfig
from auditor.config.base import InMemory
from auditor.data.image_sets import NO_ANSWER, ImageSet, Pack
from auditor.data.loading import load_data
from auditor.data.packs import load_packs
from auditor.data.screening import screen
from auditor.models.callable_model import CallableModel
from auditor.progress import Progress
from auditor.stages import calls
from auditor.stages.session import Session
from auditor.tasks.base import DecisionRule
from auditor.text import name_key
from auditor.verification.attributes import build_attributes, usual_traits
from auditor.verification.blocks import Embeddings
from auditor.verification.pair_lists import apply_pair_lists, photos_in_pairs
from auditor.verification.pairs import Attribute, Comparisons, is_repeat
from auditor.verification.settings import Matching

log = logging.getLogger("auditor")


@dataclass(frozen=True)
class FaceSet:
    """The evaluation photos, or one pack."""

    photos: ImageSet
    groups: dict[str, str | None]
    """The column of the table for each attribute. None for a pack's own groups."""
    match: list[str]
    named: bool
    """Whether anything says who is pictured. If not, only copies of one photo share a person."""
    listed_pairs: pd.DataFrame | None = None

    @property
    def simulated(self) -> bool:
        return isinstance(self.photos, Pack) and self.photos.simulated

    def compare(self, values: Tensor, matching: Matching) -> Comparisons:
        """Score the pairs. `values` has an embedding for each photo that is used."""
        used = self.photos.used
        people = pd.factorize(used.subject, sort=True)[0]
        embeddings = Embeddings(values, people, matching.distance)
        if self.listed_pairs is None:
            mated = embeddings.mated()
            non_mated, floor = embeddings.closest(matching.threshold, matching.fmr)
            # Copies and recolourings of one photo show nothing of how two photos are matched.
            mated = mated[np.full(len(mated), self.named and not self.simulated)]
            return Comparisons(people, self._attributes(), mated, non_mated, True, floor)
        # A photo that was left out as a duplicate is scored as its twin.
        faces = self.photos.rows.identity.map(pd.Series(np.arange(len(used)), used.identity))
        ends = self.listed_pairs.apply(lambda side: side.map(faces)).dropna().to_numpy(int)
        # A photo always matches itself, so such pairs would hide a group's failures.
        ends = ends[(ends[:, 0] != ends[:, 1]) & ~is_repeat(*ends.T)]
        pairs = embeddings.score(*ends.T)
        same = people[pairs.first] == people[pairs.second]
        return Comparisons(people, self._attributes(), pairs[same], pairs[~same], False)

    def _attributes(self) -> list[Attribute]:
        photos, rows = self.photos, self.photos.rows
        failed = (rows.problem != "") & (rows.excluded == rows.problem)
        failed |= rows.excluded == NO_ANSWER
        rows = rows[failed | (rows.excluded == "")]

        def column(name: str | None) -> pd.Series:
            return rows.group if name is None else photos.table.labels(name).loc[rows.line]

        lost = (rows.excluded != "").to_numpy()
        groups = {attribute: column(name) for attribute, name in self.groups.items()}
        traits = {name: column(name) for name in self.match}
        return build_attributes(groups, traits, np.flatnonzero(~lost), lost)


def load_face_sets(config: AuditConfig, session: Session, progress: Progress) -> list[FaceSet]:
    """Read and screen every set. The evaluation photos come first, and simulated faces last."""
    sets = [_load_evaluation(config.data)] if config.data else []
    data, packs = (
        sets[0].photos if sets else None,
        load_packs(config.packs, config.run.seed, progress),
    )
    taken = {name_key(name) for each in sets for name in each.groups}
    for pack in sorted(packs, key=lambda pack: pack.simulated):
        pack.name += " (pack)" * (name_key(pack.name) in taken)
        sets.append(FaceSet(pack, {pack.name: None}, pack.match, _names_people(pack)))
        pack.rows["stratum"] = ""  # pairs are matched, so nobody need be left out for that
        pack.match = []
    screen(packs, data, progress, session.runner.process_group, session.scans)
    model, photos = session.model, [each.photos for each in sets]
    model.modality.check(photos)
    if isinstance(model, CallableModel) and session.journal:
        model.start_audit(DecisionRule())
        calls.collect_answers(model, photos, session.journal, False, progress)
    for note in (note for each in photos for note in each.notes):
        log.warning(note)
    return sets


def _load_evaluation(config: DataConfig) -> FaceSet:
    update: dict[str, object] = {"label": False}
    if config.pairs and config.path in config.pairs:
        source = config.pairs[config.pairs.index(config.path)]
        update |= {
            "path": InMemory(photos_in_pairs(source)),
            "images": config.images or source.parent,
        }
    data = load_data(config.model_copy(update=update))
    data.origin = config.path.name
    pairs = apply_pair_lists(data, config.pairs) if config.pairs else None
    match = usual_traits(data.table.unambiguous_columns()) if config.match is None else config.match
    for name in match:
        data.table.column(name)  # so that a misspelt one is refused before the long pass
    return FaceSet(data, {name: name for name in config.groups}, match, _names_people(data), pairs)


def _names_people(photos: ImageSet) -> bool:
    return not photos.rows.subject[photos.rows.subject != ""].is_unique
