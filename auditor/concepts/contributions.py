"""What each person adds to the sampling error of a pack's findings at the output."""

from collections.abc import Iterator

from auditor.concepts.measures import ClassValues
from auditor.concepts.observed import ObservedPack
from auditor.concepts.settings import ConceptSettings
from auditor.models.layers import OUTPUT
from auditor.policy.limits import Limits
from auditor.record.base import Measure
from auditor.stats.contrasts import Floats, Ints
from auditor.stats.ranks import rank_influence
from auditor.stats.replicates import MIN_PEOPLE, Contributions


def concept_contributions(
    pack: ObservedPack, people: Ints, k: int, settings: ConceptSettings
) -> Iterator[Contributions]:
    """Yield the contributions to each measure of class `k` that has a limit, for large groups.

    `people` gives the number by which each of the pack's people is known outside it.
    """
    contrasts = [c for c in pack.testable_contrasts if min(c.n_people) >= MIN_PEOPLE]
    # Replicates follow people alone, and would miss the error that matched sets add.
    if not contrasts or pack.observations.matched_set is not None:
        return
    task = settings.task
    values = ClassValues.read(pack.observations.values, [k], task.continuous)
    for contrast in contrasts:
        design = contrast.design
        units: dict[Measure, Floats] = {}
        if values.ranks is not None and values.decisions is not None:
            units["rank_gap"] = rank_influence(contrast, design.unit_means(values.ranks))
            units["rate_gap"] = design.unit_means(values.decisions)
        if Limits.of(settings.policy, task.continuous).tolerance_binds:
            units["effect"] = design.unit_means(values.scores)
        finding = pack.finding_fields(contrast, task.classes[k], OUTPUT)["id"]
        for measure, column in units.items():
            by_unit = contrast.contributions(design.centre(column))[:, 0]
            yield Contributions(finding, measure, people[design.person], by_unit)
