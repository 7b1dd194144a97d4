"""Chooses which averaged maps the report gets, and notes those that are left out."""

from functools import partial

from auditor.attribution import averages
from auditor.attribution.concepts import TopicCavs
from auditor.attribution.failures import Notes
from auditor.attribution.job import Job
from auditor.attribution.topics import SamplePool
from auditor.policy.phrases import plain_name
from auditor.progress import Progress
from auditor.record.attribution import ConceptMap, GroupMaps, MethodScore

AVERAGED_METHODS = ("grad_cam", "cam", "gradient")  # those that take one pass for each image
MAX_GROUP_MAPS, MAX_CONCEPT_MAPS = 8, 48


def by_group(
    job: Job, pools: list[SamplePool], scores: list[MethodScore], notes: Notes, progress: Progress
) -> list[GroupMaps]:
    """Return group averages for each pool, by the first cheap method that worked on the samples."""
    worked = {score.method for score in scores if score.people}
    method = next((name for name in AVERAGED_METHODS if name in worked), None)
    if method is None:
        notes.add(
            "Maps by group are left out, because no method that can be averaged gave a map "
            "(grad_cam, cam or gradient)."
        )
        return []
    pools = [pool for pool in pools if pool.rows.group.nunique() > 1]
    if not pools:
        return []
    if len(pools) > MAX_GROUP_MAPS:
        notes.add(f"Maps by group are drawn for only the first {MAX_GROUP_MAPS} attributes.")
        pools = pools[:MAX_GROUP_MAPS]
    maps = []
    advance = progress.stage("Averaging maps by group", len(pools))
    for pool in pools:
        with notes.on_failure(f"Maps by group for {plain_name(pool.topics[0].attribute)}"):
            maps.append(averages.group_maps(job, pool, method))
        advance(1)
    return maps


def by_concept(
    job: Job,
    pools: list[SamplePool],
    concepts: TopicCavs,
    max_classes: int,
    notes: Notes,
    progress: Progress,
) -> list[ConceptMap]:
    """Return an averaged map for each flagged concept test of the first `max_classes` classes."""
    usable = {topic: concept for topic, concept in concepts.items() if concept}
    classes = list(dict.fromkeys(topic.target for topic in usable))[:max_classes]
    topics = [topic for topic in usable if topic.target in classes][:MAX_CONCEPT_MAPS]
    chosen = {topic: usable[topic] for topic in topics}
    if len(chosen) < len(usable):
        notes.add(f"Concept maps are drawn for {len(chosen)} of {len(usable):,} flagged findings.")
    packs = [pool for pool in pools if any(topic in chosen for topic in pool.topics)]
    if not packs:
        return []
    maps = []
    advance = progress.stage("Averaging concept maps", 1)
    with notes.on_failure("Concept maps"):
        maps = job.retry_on_oom(partial(averages.concept_maps, packs=packs, concepts=chosen))
    advance(1)
    return maps
