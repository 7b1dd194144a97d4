"""Where a gap can hide from a comparison of the whole pack: within the groups of another
attribute, or between two single groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from auditor.concepts.plan import Labelled
from auditor.data.packs import ImageSet, Pack, natural
from auditor.data.protected import banded, protected_columns
from auditor.record import MIN_CLEAR, MIN_TESTED
from auditor.stats.contrasts import Comparisons, Contrast
from auditor.text import name_key


@dataclass(frozen=True)
class Comparison:
    contrast: Contrast
    lost: tuple[float, float]
    """The share of each side's people that could not be compared."""
    within: tuple[str, str] | None = None
    """Another attribute, and one of its groups."""
    other: int | None = None
    """The one group on the other side, for a pair of single groups."""

    @property
    def large(self) -> bool:
        """Whether a subgroup can flag. A smaller one can only show that a gap is likely."""
        return min(self.contrast.subjects) >= MIN_CLEAR


def other_attributes(
    pack: Pack, packs: Sequence[Pack], data: ImageSet | None, data_groups: Sequence[str]
) -> dict[str, pd.Series]:
    """Each row's group under the other protected attributes and the `match` columns, or ""."""
    others = [other for other in packs if other is not pack and not other.simulated]
    found = {other.name: _carried(other, other.rows.group, pack) for other in others}
    for name in data_groups if data else []:
        assert data
        found.setdefault(name, _carried(data, data.table.labels(name), pack))
    columns = [*map(name_key, pack.table.cells)]
    wanted = [
        *pack.match,
        *(c for other in others for c in other.columns),
        *data_groups,
        *protected_columns(pack.table),
    ]
    labels = [(name, values) for name, values in found.items() if values.any()]
    for name in (name for name in wanted if columns.count(name_key(name)) == 1):
        values = pack.table.labels(name)[pack.rows.line].to_numpy()
        labels.append((name, pd.Series(values, pack.rows.index, object)))

    kept: dict[str, pd.Series] = {}
    seen = {tuple(pd.factorize(pack.used.group)[0])}
    for name, given in labels:
        values = banded(given)
        split = tuple(pd.factorize(values[pack.used.index])[0])
        if any(split) and split not in seen:
            seen.add(split)
            kept[name if name not in kept else f"{name} (column)"] = values
    return kept


def _carried(source: ImageSet, labels: pd.Series, pack: Pack) -> pd.Series:
    """Another set's labels, for the photos that the pack shares with it."""
    by_photo = dict(zip(source.rows.photo, labels, strict=True))
    by_pixels = dict(zip(source.rows.identity, labels, strict=True)) | {"": ""}
    rows = zip(pack.rows.photo, pack.rows.identity, strict=True)
    values = [by_photo.get(photo) or by_pixels.get(pixels, "") for photo, pixels in rows]
    return pd.Series(values, pack.rows.index, object)


def comparisons(
    labelled: Labelled, rows: pd.DataFrame, pack: Pack, attributes: dict[str, pd.Series]
) -> Iterator[Comparison]:
    """The pack's own testable comparisons, then its pairs of groups, then those within subgroups.

    `rows` are the pack's, in the order of `labelled`.
    """
    whole, shares = labelled.comparisons, pack.lost_people()
    lost_groups = pack.rows.group[shares.index]

    def lost_from(where: pd.Series | slice) -> np.ndarray:
        totals = shares[where].groupby(lost_groups[where]).sum()
        # A face that is lost before it is rendered is lost to both sides.
        return totals.reindex(pack.groups, fill_value=0).to_numpy(float) + totals.get("", 0)

    everyone = lost_from(slice(None))
    for contrast in labelled.testable:
        unmatched = (contrast.side & ~contrast.compared).sum()
        yield Comparison(contrast, _shares(contrast, everyone, unmatched))
    singles = [group for group in whole.groups if group != whole.reference]
    for group, other in combinations(singles, 2):
        if (pair := whole.between(group, [other])).testable:
            yield Comparison(pair, _shares(pair, everyone), other=other)

    groups, subject, stratum = whole.labels
    for name, labels in attributes.items():
        own = labels[rows.index]
        sizes = own.value_counts()
        for value in sorted(set(sizes.index[sizes >= 2 * MIN_TESTED]) - {""}, key=natural):
            inside = np.where(own == value, groups, -1)
            part = Comparisons(inside, subject, stratum, len(pack.groups), whole.reference)
            lost = lost_from(labels[shares.index] == value)
            for contrast in (c for c in part.contrasts if c.testable):
                yield Comparison(contrast, _shares(contrast, lost), (name, value))


def _shares(contrast: Contrast, lost: np.ndarray, unmatched: int = 0) -> tuple[float, float]:
    """`lost` has the people that each group lost."""
    others = np.setdiff1d(contrast.design.group, contrast.group)
    counts = np.array([lost[contrast.group] + unmatched, lost[others].sum()])
    group, versus = counts / np.maximum(counts + contrast.subjects, 1)
    return float(group), float(versus)
