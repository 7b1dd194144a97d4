"""The list of the people who fitted a fix, who must not also test it. It is personal data."""

from collections.abc import Collection, Sequence
from typing import ClassVar, Literal, Self

import pandas as pd
from pydantic import Field

from auditor.data import copies
from auditor.data.image_sets import FITTED, ImageSet
from auditor.data.rosters import Roster
from auditor.errors import InputError
from auditor.nouns import IMAGE
from auditor.record.base import Document, Entry

COPY_COLUMNS = ["identity", "pixels", "quantisation", "thumbnail"]


class Likeness(Entry):
    """What is needed to recognise a resized or resaved copy of a photo. See `images.Scan`."""

    identity: str
    pixels: int
    quantisation: float
    thumbnail: str
    """In hexadecimal."""


class FittingPeople(Document):
    """The contents of fix-annex.json."""

    what: ClassVar[str] = "a list of the people who fitted a fix"
    format: Literal[2] = 2
    weights_sha256: str = ""
    """The hash of the fixed model."""
    identities: list[str] = Field(default_factory=list)
    """The hash of the content of each of their examples."""
    subjects: list[str] = Field(default_factory=list)
    """Their ids in the tables."""
    rosters: list[Roster] = Field(default_factory=list)
    """The same ids, table by table, with what tells these people from others who have them."""
    likenesses: list[Likeness] = Field(default_factory=list)
    matched_sets: list[str] = Field(default_factory=list)
    """The sets of names that were put into their texts, as `matched_sets` gives them."""

    @classmethod
    def of(
        cls,
        image_sets: Sequence[ImageSet],
        among: Collection[str] | None = None,
        matched_sets: Sequence[str] = (),
    ) -> Self:
        """Return the list of the people in use in screened sets, or those with the ids `among`."""
        parts = [each.used for each in image_sets]
        if among is not None:
            parts = [part[part.subject.isin(among)] for part in parts]
        rows = pd.concat(parts, ignore_index=True)
        photos = rows.loc[rows.thumbnail.astype(bool), COPY_COLUMNS].drop_duplicates("identity")
        photos["thumbnail"] = photos.thumbnail.map(bytes.hex)
        return cls(
            identities=sorted(set(rows.identity)),
            subjects=sorted(set(rows.subject)),
            rosters=list(map(Roster.of, image_sets, parts)),
            likenesses=photos.sort_values("identity").to_dict("records"),
            matched_sets=sorted(matched_sets),
        )

    def joined(self, other: Self) -> Self:
        """Return the list of everyone who is on either."""
        lists = ("identities", "subjects", "likenesses", "matched_sets")
        both = {
            name: [*dict.fromkeys(getattr(self, name) + getattr(other, name))] for name in lists
        }
        both["rosters"] = self.rosters + [r for r in other.rosters if r not in self.rosters]
        return self.model_copy(update=both)

    def found_in(self, image_set: ImageSet) -> pd.Series:
        """Return which of a screened set's rows in use belong to one of these people."""
        rows = image_set.used
        found = rows.identity.isin(self.identities) | rows.subject.isin(self._ids_in(image_set))
        if image_set.noun == IMAGE and self.likenesses and not found.all():
            found |= rows.identity.isin(self._copies(rows[~found], image_set.table.decoded))
        return rows.subject.isin(rows.subject[found])

    def leave_out(self, image_sets: Sequence[ImageSet]) -> None:
        """Exclude these people from screened sets, and say so in each set's notes."""
        for each in image_sets:
            if (found := self.found_in(each)).any():
                if found.all():
                    raise InputError(
                        f'Everyone in "{each.name}" helped to fit this model\'s fix, so they '
                        "cannot test it. Audit it on other people. If these are others who only "
                        "have the same ids, set model.fitted_on = false."
                    )
                people = each.used.subject[found].nunique()
                each.exclude(found, FITTED)
                each.notes.append(
                    f'"{each.name}" leaves out {people:,} of its people, whose ids or '
                    f"{each.noun.plural} are those of people set aside to fit a correction of the "
                    "model. Results on them would flatter a corrected model."
                )
            each.exclude(matched_sets(each).isin(self.matched_sets), FITTED)

    def _ids_in(self, image_set: ImageSet) -> set[str]:
        """Return the listed ids, less those that stand for other people in this set."""
        own, others, same = Roster.of(image_set, image_set.used), set[str](), set[str]()
        for roster in self.rosters:
            (others if roster.contradicts(own) else same).update(roster.ids)
        return set(self.subjects) - (others - same)

    def _copies(self, rows: pd.DataFrame, decoded: bool) -> pd.Series:
        """Return the identities of the photos that look like copies of the listed ones."""
        listed = pd.DataFrame(map(dict, self.likenesses))
        listed["thumbnail"] = listed.thumbnail.map(bytes.fromhex)
        both = pd.concat(
            [listed, rows[COPY_COLUMNS].drop_duplicates("identity")], ignore_index=True
        )
        original = copies.find_originals(both, decoded).sort_index()
        return both.identity[original.isin(original[: len(listed)])]


def matched_sets(image_set: ImageSet) -> pd.Series:
    """Return a name for the matched set of each row in use. Most sets have none."""
    rows = image_set.used
    if "matched_set" not in rows:
        return pd.Series([], dtype=object)
    return f"{image_set.name}/" + rows.matched_set.astype(str)
