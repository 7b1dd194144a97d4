"""Cuts a set of images down to the people that an explanation needs, before any is read."""

from collections.abc import Sequence

import pandas as pd

from auditor.data.image_sets import OVER_LIMIT, ImageSet, Pack
from auditor.data.ordering import draw_order
from auditor.explain.record import ExplainedFinding
from auditor.record import REST

PHOTOS_EACH = 4  # the most photos of one person in one group
FEWEST_OF_GROUP = 40  # the people kept of each group, however many groups there are
SUBGROUP_FACTOR = 4  # this many times the people are kept for a finding within a subgroup
SMALL_STRATUM = 8  # photos


def subsample(
    images: ImageSet, findings: Sequence[ExplainedFinding], people: int, seed: int
) -> None:
    """Exclude the rows that are not needed, so that a large pack costs no more than a small one.

    About `people` are kept on each side of a finding. It also adds the column "rank", which holds
    the seeded order in which people are drawn.
    """
    rows = images.rows
    person = rows.subject.where(rows.subject != "", rows.file)
    rows["rank"] = draw_order(person, seed, "explain")
    if rows.stratum.nunique() > min(len(rows), 2 * people) / SMALL_STRATUM:
        # Small strata, such as matched pairs, are drawn whole, or few would keep both sides.
        rows["rank"] = draw_order(rows.stratum, seed, "strata") + rows["rank"]
    used = _limit_photos(images.used.assign(person=person), seed)
    if isinstance(images, Pack):
        about_pack = [finding for finding in findings if finding.attribute == images.name]
        kept = _needed_rows(used, about_pack, people, images.simulated)
    else:
        kept = among_first(used, used.variant, 2 * people)
    images.exclude(~kept.reindex(rows.index, fill_value=False), OVER_LIMIT)


def among_first(rows: pd.DataFrame, kind: pd.Series, people: int) -> pd.Series:
    """Return whether each row's person is among the first `people` of its kind, by rank."""
    rank = pd.Series(pd.factorize(rows["rank"], sort=True)[0], rows.index)
    return rank.groupby(kind).rank(method="dense") <= people


def _limit_photos(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Drop photos at random, until nobody has more than PHOTOS_EACH in one group."""
    repeated = rows[rows.person.duplicated(keep=False)]
    repeated = repeated.loc[draw_order(repeated.file, seed, "photo").sort_values().index]
    surplus = repeated.groupby(["person", "group"]).cumcount() >= PHOTOS_EACH
    return rows.drop(repeated.index[surplus])


def _needed_rows(
    rows: pd.DataFrame, findings: Sequence[ExplainedFinding], people: int, simulated: bool
) -> pd.Series:
    """Mark some people of every group of a pack, and more on each side of its findings."""
    if any(finding.within for finding in findings):
        # A subgroup is a small part of its pack, and is not known until the photos are read.
        people *= SUBGROUP_FACTOR
    kept = among_first(rows, rows.group, max(people // rows.group.nunique(), FEWEST_OF_GROUP))
    for finding in findings:
        compared = rows.group.isin([finding.group, finding.versus]) | (finding.versus == REST)
        side = pd.Series("neither", rows.index)
        side = side.mask(compared, "versus").mask(rows.group == finding.group, "group")
        kept |= among_first(rows, side, people) & (compared | simulated)
    return kept
