"""Problems with a verification audit itself, which keep it from being clear."""

from collections.abc import Iterator

from auditor.errors import InputError
from auditor.policy.phrases import named
from auditor.record import Blocker
from auditor.stats.contrasts import Floats
from auditor.verification.pairs import FMR, FNMR, Attribute, Comparisons, is_error

MOST_ERRORS = 0.5  # an overall error rate above this shows that something is set up wrongly
MOST_EXTRA_LOST, MOST_LOST, MOST_UNGROUPED = 0.05, 0.2, 0.1


def check_direction(mated: Floats, non_mated: Floats) -> None:
    """Raise InputError if a table's scores are lower for one person than for two."""
    if min(len(mated), len(non_mated)) >= 10 and mated.mean() < non_mated.mean():
        raise InputError(
            "By these scores, two people are more alike than one person. If the scores are "
            'distances, set model.distance = "euclidean". If they are similarities, remove it.'
        )


def check_working(comparisons: Comparisons, threshold: float) -> Iterator[Blocker]:
    """Block if the model is wrong about most pairs of either kind, as every group is then alike."""
    for metric, total, fault in (
        (FMR, comparisons.non_mated_total, "takes most pairs of different people for one person"),
        (FNMR, len(comparisons.mated), "fails to match most pairs of photos of one person"),
    ):
        if is_error(comparisons.pairs_for(metric), metric, threshold).sum() > MOST_ERRORS * total:
            yield Blocker(
                kind="model not working",
                scope="audit",
                reason=f"At this threshold, the model {fault}.",
                step=(
                    "The technical team should check the threshold, the measure of distance, the "
                    "preprocessing, and that the faces are aligned as the model expects."
                ),
            )


def check_lost(attribute: Attribute) -> Iterator[Blocker]:
    """Block if a group lost more faces than the rest, or if many faces have no group."""
    listed, lost, column = attribute.listed, attribute.lost, attribute.column
    for code, name in enumerate(column.names):
        own = lost[code] / max(listed[code], 1)
        others = (lost.sum() - lost[code]) / max(listed.sum() - listed[code], 1)
        if own >= min(others + MOST_EXTRA_LOST, MOST_LOST):
            yield _lost(
                attribute,
                f"There is no result for {own:.0%} of the faces in the group {named(name)}, "
                f"against {others:.0%} of the others. Those faces may be the hardest to match.",
                "The technical team should find out why, and restore those faces.",
            )
    if (ungrouped := listed[-1] / listed.sum()) > MOST_UNGROUPED:
        yield _lost(
            attribute,
            f"The group is unknown for {ungrouped:.0%} of the faces, and a gap could lie in those.",
            "The technical team should fill in the blank groups.",
        )


def _lost(attribute: Attribute, reason: str, step: str) -> Blocker:
    name = attribute.column.attribute
    return Blocker(kind="people lost", scope="outcomes", attribute=name, reason=reason, step=step)


def unlike_inputs(attribute: str) -> Blocker:
    return Blocker(
        kind="pack unlike inputs",
        scope="outcomes",
        attribute=attribute,
        reason=(
            "The tests used face crops from a public data set, and nothing shows that they are "
            "like the model’s real inputs, or aligned as it expects."
        ),
        step=(
            "The technical team should test on the product’s own photos ([data]), or declare that "
            "the pack is like them (representative = true)."
        ),
    )
