"""Chooses the averaged maps that the report draws, and what to draw them on."""

import io
from dataclasses import dataclass

from PIL import Image, ImageOps

from auditor.record import Record
from auditor.record.attribution import Attribution, Backdrop, ConceptMap, GroupMaps, Topic


@dataclass(frozen=True)
class AveragedMaps:
    """A record's averaged maps, apart from those that show nothing beyond noise."""

    groups: list[GroupMaps]
    concepts: list[ConceptMap]
    noisy_groups: list[GroupMaps]
    noisy_concepts: list[ConceptMap]
    of_faces: set[Topic]
    """The topics whose images are known to be face crops, as those of the shipped packs are."""
    backdrops: dict[Topic, bytes]
    """For other topics, a PNG of the average of their images, if there were enough."""

    @property
    def concepts_of_faces(self) -> bool:
        """Whether the concept maps are of face crops. Each averages people from all their packs."""
        return all(each.topic in self.of_faces for each in self.concepts + self.noisy_concepts)


def choose_maps(record: Record) -> AveragedMaps:
    """Sort a record's averaged maps into those worth drawing and those that could be noise."""
    attribution = record.attribution
    if attribution is None:
        return AveragedMaps([], [], [], [], set(), {})
    groups = [each for each in attribution.groups if _differs(each)]
    concepts = [each for each in attribution.concepts if _is_supported(each, attribution, record)]
    # An attribute of the evaluation set can share a pack's name, so match by the finding.
    shipped = {pack.name for pack in record.packs if pack.version and not pack.within}
    in_shipped = {row.id for row in record.tcav if row.attribute in shipped}
    topics = [each.topic for each in attribution.groups + attribution.concepts]
    return AveragedMaps(
        groups,
        concepts,
        [each for each in attribution.groups if each not in groups],
        [each for each in attribution.concepts if each not in concepts],
        {topic for topic in topics if topic.finding in in_shipped},
        {topic: _png(each) for each in attribution.backdrops for topic in each.topics},
    )


def _png(backdrop: Backdrop) -> bytes:
    """Draw a backdrop pale, so that a map's colours show on it."""
    width, height = len(backdrop.rows[0]) // 2, len(backdrop.rows)
    image = Image.frombytes("L", (width, height), bytes.fromhex("".join(backdrop.rows)))
    image = ImageOps.autocontrast(image).point(lambda value: 145 + value * 110 // 255)
    buffer = io.BytesIO()
    image.resize((4 * width, 4 * height), Image.Resampling.BICUBIC).save(buffer, "PNG")
    return buffer.getvalue()


def _differs(maps: GroupMaps) -> bool:
    return any(abs(value) > maps.noise for row in maps.difference for value in row)


def _is_supported(concept: ConceptMap, attribution: Attribution, record: Record) -> bool:
    """Return whether a test shows that a concept map is more than noise.

    The map divides one layer's effect among places, so that effect must be more than chance. If
    it was not tested, the method's maps must have done better than random ones on this model.
    """
    if not any(value for row in concept.cells for value in row):
        return False
    for row in record.tcav:
        if (row.id, row.layer) == (concept.topic.finding, concept.layer) and row.p is not None:
            return bool(row.significant) or row.verdict == "flagged"
    return any(score.beats_random for score in attribution.methods if score.method == "concept")
