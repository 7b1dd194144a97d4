"""The figures that set no verdict: summary ratios, the matrix of false matches, and DET curves."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from auditor.record import MIN_TESTED, Outcome
from auditor.record.base import MIN_SHOWN
from auditor.record.verification import AttributeDetails, Curve, Spread, Unread
from auditor.stats.contrasts import Floats, Ints
from auditor.stats.pair_rates import summary_ratios
from auditor.text import CROSS
from auditor.verification.pairs import FMR, FNMR, METRICS, Attribute, Comparisons, Pairs

MOST_DRAWN = 10  # groups, in a matrix or a plot
CURVE_POINTS = 20  # from the non-mated pairs, and as many from the mated ones


def describe(
    comparisons: Comparisons,
    attribute: Attribute,
    outcomes: Sequence[Outcome],
    threshold: float,
    sign: int,
) -> AttributeDetails:
    """Describe one attribute. `sign` turns scores back into the user's units."""
    column = attribute.column
    rows = {
        (row.metric, column.names.index(row.group)): row
        for row in outcomes
        if row.attribute == column.attribute and row.value is not None
    }
    # An intersection's curves and matrix would be too many to read, and of too few people.
    drawn = [code for metric, code in rows if metric == FMR and CROSS not in column.attribute]
    drawn = sorted(sorted(drawn, key=lambda code: -rows[FMR, code].subjects)[:MOST_DRAWN])
    grid = _thresholds(comparisons) if drawn else np.empty(0)
    non_mated, mated = (comparisons.pairs_for(metric).by_group(column) for metric in METRICS)
    curves = [
        Curve(
            group=column.names[code],
            fmr=_rounded(_matches(non_mated[code], grid) / rows[FMR, code].n),
            fnmr=_rounded(1 - _matches(mated[code], grid) / len(mated[code]))
            if (FNMR, code) in rows
            else None,
        )
        for code in drawn
        if rows[FMR, code].subjects >= MIN_TESTED
    ]
    return AttributeDetails(
        attribute=column.attribute,
        matched_on=[*attribute.traits],
        spreads=[s for metric in METRICS if (s := _spread(metric, [*rows.values()])).groups > 1],
        matrix_groups=[column.names[code] for code in drawn],
        matrix=_matrix(comparisons, attribute, drawn, threshold),
        thresholds=(sign * grid).tolist() if curves else [],
        curves=curves,
        unread=[
            Unread(group=name, listed=listed, lost=lost)
            for name, listed, lost in zip(
                column.names, attribute.listed, attribute.lost, strict=False
            )
            if listed
        ],
    )


def _spread(metric: str, rows: Sequence[Outcome]) -> Spread:
    rates = [row.value for row in rows if row.metric == metric and row.subjects >= MIN_TESTED]
    over_min, over_mean, gini = summary_ratios(np.array(rates, float))
    return Spread(
        metric=metric,
        groups=len(rates),
        max_over_min=over_min,
        max_over_geometric_mean=over_mean,
        gini=gini,
    )


def _thresholds(comparisons: Comparisons) -> Floats:
    """Return rounded thresholds that step evenly through the logarithms of both error rates."""
    found = []
    for pairs, sign in ((comparisons.non_mated, -1), (comparisons.mated, 1)):
        if len(pairs) >= 2 * MIN_SHOWN:
            ranks = np.geomspace(MIN_SHOWN, len(pairs) // 2, CURVE_POINTS).astype(int)
            found += (sign * np.sort(sign * pairs.scores)[ranks]).tolist()
    grid = np.unique([float(f"{score:.3g}") for score in found])
    return grid[grid >= comparisons.floor]


def _matches(pairs: Pairs, thresholds: Floats) -> Ints:
    return len(pairs) - np.searchsorted(np.sort(pairs.scores), thresholds)


def _rounded(rates: Floats) -> list[float]:
    return [float(f"{rate:.2g}") for rate in rates]


def _matrix(
    comparisons: Comparisons, attribute: Attribute, drawn: list[int], threshold: float
) -> list[list[float | None]]:
    if not drawn:
        return []
    codes, size = attribute.column.codes, len(attribute.column.names) + 1

    def table(pairs: Pairs) -> Ints:
        """Count the pairs by their two groups, in both orders."""
        cells = codes[pairs.first] * size + codes[pairs.second]
        counts = np.bincount(cells, minlength=size**2).reshape(size, size)
        return counts + counts.T

    non_mated = comparisons.non_mated
    faces = sparse.csr_array(
        (np.ones(len(codes)), (comparisons.people, codes)), (comparisons.people.max() + 1, size)
    )
    if comparisons.all_pairs:
        totals = np.outer(faces.sum(0), faces.sum(0)) - (faces.T @ faces).toarray()
    else:
        totals = table(non_mated)
    rates = table(non_mated[non_mated.scores >= threshold]) / np.maximum(totals, 1)
    people = (faces > 0).sum(0)
    shown = totals >= 2 * MIN_SHOWN
    # The matrix adds up to everyone's rate, less the pairs of those whom it leaves out.
    if 0 < people.sum() - people[drawn].sum() < MIN_SHOWN and len(drawn) > 1:
        a, b = sorted(drawn, key=lambda code: people[code])[:2]
        shown[a, b] = shown[b, a] = False
    return [[float(rates[a, b]) if shown[a, b] else None for b in drawn] for a in drawn]
