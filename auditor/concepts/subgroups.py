"""List a pack's comparisons, including those in which a gap can hide from the overall one.

A gap can hide within the groups of another attribute, or between two single groups.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from auditor.data.image_sets import ImageSet, Pack
from auditor.data.ordering import natural_sort_key
from auditor.data.protected import band_by_quartile, protected_columns
from auditor.record import MIN_CLEAR, MIN_TESTED
from auditor.stats.contrasts import Contrast
from auditor.stats.observations import Observations
from auditor.text import name_key


@dataclass(frozen=True)
class GroupComparison:
    """A contrast, the part of the pack that it covers, and the people whom it had to leave out."""

    contrast: Contrast
    lost: tuple[float, float]
    """The share of each side's people that could not be compared."""
    within: tuple[str, str] | None = None
    """Another attribute and one of its groups, if only that subgroup is compared."""
    other_group: int | None = None
    """The one group on the other side, for a pair of single groups."""

    @property
    def is_overall(self) -> bool:
        """Whether it sets a group against the baseline or the rest, in the whole pack."""
        return not self.within and self.other_group is None

    @property
    def is_large(self) -> bool:
        """Whether it has enough people to be cleared or, if it is a subgroup's, to flag.

        A smaller subgroup can only show that a gap is likely.
        """
        return min(self.contrast.n_people) >= MIN_CLEAR


def other_attributes(
    pack: Pack, packs: Sequence[Pack], data: ImageSet | None, data_groups: Sequence[str]
) -> dict[str, pd.Series]:
    """Return each row's group under the other protected attributes and the `match` columns.

    An unknown group is "". An attribute is left out if it does not split the pack, or splits it as
    the pack's own groups or an earlier attribute do. Edited photos have none: the labels of the
    people in them no longer describe the faces. Nor do those of switched rows.
    """
    if pack.edits or pack.switch:
        return {}
    attributes: dict[str, pd.Series] = {}
    partitions = {tuple(pd.factorize(pack.used.group)[0])}
    for name, labels in _candidate_attributes(pack, packs, data, data_groups):
        groups = band_by_quartile(labels)
        partition = tuple(pd.factorize(groups[pack.used.index])[0])
        if any(partition) and partition not in partitions:
            partitions.add(partition)
            attributes[name if name not in attributes else f"{name} (column)"] = groups
    return attributes


def _candidate_attributes(
    pack: Pack, packs: Sequence[Pack], data: ImageSet | None, data_groups: Sequence[str]
) -> Iterator[tuple[str, pd.Series]]:
    """Yield labels for the pack's rows: first from the other sets, then from its own columns."""
    others = [other for other in packs if other is not pack and not other.simulated]
    borrowed = {other.name: _borrow_labels(other, other.rows.group, pack) for other in others}
    if data:
        for name in data_groups:
            borrowed.setdefault(name, _borrow_labels(data, data.table.labels(name), pack))
    yield from ((name, labels) for name, labels in borrowed.items() if labels.any())

    columns = [*map(name_key, pack.table.cells)]
    other_columns = (column for other in others for column in other.columns)
    for name in [*pack.match, *other_columns, *data_groups, *protected_columns(pack.table)]:
        if columns.count(name_key(name)) == 1:
            values = pack.table.labels(name)[pack.rows.line].to_numpy()
            yield name, pd.Series(values, pack.rows.index, object)


def _borrow_labels(source: ImageSet, labels: pd.Series, pack: Pack) -> pd.Series:
    """Return another set's labels for the examples that the pack shares with it."""
    by_file = dict(zip(source.rows.photo, labels, strict=True))
    by_content = dict(zip(source.rows.identity, labels, strict=True)) | {"": ""}
    rows = zip(pack.rows.photo, pack.rows.identity, strict=True)
    values = [by_file.get(file) or by_content.get(identity, "") for file, identity in rows]
    return pd.Series(values, pack.rows.index, object)


def list_comparisons(
    observations: Observations, rows: pd.DataFrame, pack: Pack, attributes: dict[str, pd.Series]
) -> Iterator[GroupComparison]:
    """Yield the testable comparisons: overall, then between pairs of groups, then in subgroups.

    `rows` are the pack's, in the order of `observations`.
    """
    lost_people = pack.lost_people()
    lost_groups = pack.rows.group[lost_people.index]

    def count_lost(where: pd.Series | slice) -> np.ndarray:
        totals = lost_people[where].groupby(lost_groups[where]).sum()
        # A face that is lost before it is rendered is lost to both sides.
        return totals.reindex(pack.groups, fill_value=0).to_numpy(float) + totals.get("", 0)

    lost_overall = count_lost(slice(None))
    for contrast in observations.testable_contrasts:
        unmatched = (contrast.side & ~contrast.compared).sum()
        yield GroupComparison(contrast, _lost_shares(contrast, lost_overall, unmatched))

    groups = [group for group in observations.groups if group != observations.baseline]
    for group, other in combinations(groups, 2):
        if (pair := observations.contrast(group, [other])).testable:
            yield GroupComparison(pair, _lost_shares(pair, lost_overall), other_group=other)

    for name, labels in attributes.items():
        used_labels = labels[rows.index]
        sizes = used_labels.value_counts()
        for value in sorted(set(sizes.index[sizes >= 2 * MIN_TESTED]) - {""}, key=natural_sort_key):
            subgroup = observations.restricted_to((used_labels == value).to_numpy())
            lost = count_lost(labels[lost_people.index] == value)
            for contrast in subgroup.testable_contrasts:
                yield GroupComparison(contrast, _lost_shares(contrast, lost), within=(name, value))


def _lost_shares(contrast: Contrast, lost: np.ndarray, unmatched: int = 0) -> tuple[float, float]:
    """Return the share of each side that is missing. `lost` counts each group's lost people."""
    others = np.setdiff1d(contrast.design.group, contrast.group)
    counts = np.array([lost[contrast.group] + unmatched, lost[others].sum()])
    group, versus = counts / np.maximum(counts + contrast.n_people, 1)
    return float(group), float(versus)
