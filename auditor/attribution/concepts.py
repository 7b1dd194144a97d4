"""Chooses the layer and CAV with which each flagged concept test is mapped."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from auditor.attribution.grids import Grid
from auditor.attribution.job import GridCav
from auditor.attribution.topics import SamplePool
from auditor.record import Finding
from auditor.record.attribution import Topic

Cavs = Mapping[tuple[str, str, str], Tensor]
"""The audit's CAVs, by attribute, group and layer."""
TopicCavs = Mapping[Topic, GridCav | None]
"""The CAV of each flagged concept test, or None if no audited layer can show it."""


def choose_cavs(
    findings: Sequence[Finding], cavs: Cavs, pools: list[SamplePool], grids: list[Grid]
) -> TopicCavs:
    """Take each CAV from the deepest grid where its test is significant, or else the deepest."""
    significant = {(finding.id, finding.layer) for finding in findings if finding.significant}

    def cav_for(topic: Topic) -> GridCav | None:
        if not grids:
            return None
        preferred = [grid for grid in grids if (topic.finding, grid.layer.name) in significant]
        grid = (preferred or grids)[-1]
        cav = cavs.get((topic.attribute, topic.group, grid.layer.name))
        return None if cav is None else GridCav(grid, cav)

    topics = (topic for pool in pools for topic in pool.topics)
    return {topic: cav_for(topic) for topic in topics if _is_flagged_concept_test(topic)}


def _is_flagged_concept_test(topic: Topic) -> bool:
    # The id of a concept test starts with "T", and that of an outcome with "O".
    return topic.flagged and (topic.finding or "").startswith("T")
