"""The `ImageSet` and `Pack` types: which photos are listed, in which groups, of which people."""

from dataclasses import dataclass, field

import pandas as pd

from auditor.data.ordering import draw_order
from auditor.data.shipped import PackManifest
from auditor.data.tables import Table
from auditor.nouns import IMAGE, Noun
from auditor.record.columns import Switch
from auditor.record.inputs import FaceEdits
from auditor.record.terms import TermSummary

UNKNOWN = "unknown"  # stands for a blank cell in the name of a group or a stratum

# Reasons for leaving a row out, as reports print them.
NOT_ADULT = "not labelled adult"
NOT_CHOSEN = "in no chosen group"
OVER_LIMIT = "beyond the limit"
UNMATCHED = "with no match in another group"
SINGLED_OUT = "left out, or subtraction would show their result"
FITTED = "used to fit the model’s correction"
NO_GROUP = "group unknown"
NO_ANSWER = "no answer from the model"
PARTNER_UNANSWERED = "no answer for its other version"
CONFLICT = "same photo with different labels"
# The reasons that follow from the audit's design, and not from a fault in the row or its file.
BY_DESIGN = (NOT_ADULT, NOT_CHOSEN, OVER_LIMIT, UNMATCHED, SINGLED_OUT, FITTED)

MAX_UNGROUPED = 2000  # photos of a pack that are scored although they have no group


@dataclass
class ImageSet:
    """A list of photos with their labels.

    A row that is left out stays in the list with its reason, so that the totals add up.
    """

    name: str
    rows: pd.DataFrame
    """Has the columns file, photo, variant, group, label, subject (the person), stratum, line (its
    row of `table`) and excluded ("" for a row in use). Screening adds those of `images.Scan`."""
    table: Table
    origin: str
    """Where the list came from, as the report prints it."""
    subject: str | None
    """The column that identifies people, or `people.PATH` if the files' paths do."""
    labelled_by: str | None
    allow_missing: bool = False
    notes: list[str] = field(default_factory=list)
    noun: Noun = field(default=IMAGE, kw_only=True)
    """What notes, reasons and blockers call the examples."""

    @property
    def used(self) -> pd.DataFrame:
        """The rows that have not been left out."""
        return self.rows[self.rows.excluded == ""]

    @property
    def lost(self) -> pd.DataFrame:
        """The rows that should have been compared but could not be. Screen the set first."""
        rows = self.rows
        unreadable = (rows.problem != "") & (rows.excluded == rows.problem)
        return rows[unreadable | rows.excluded.isin([UNMATCHED, CONFLICT])]

    def lost_people(self) -> pd.Series:
        """Return, for each lost row, the share of a person that it stands for in its group."""
        lost = self.lost
        rows = pd.concat([self.used, lost])
        people = rows.subject.where(rows.subject != "", rows.file)
        return (1 / rows.groupby([rows.group, people]).file.transform("size"))[lost.index]

    def exclude(self, where: pd.Series, reason: str | pd.Series) -> None:
        """Leave out the rows for which `where` is true. A row keeps its first reason."""
        where = where.reindex(self.rows.index, fill_value=False) & (self.rows.excluded == "")
        self.rows["excluded"] = self.rows.excluded.mask(where, reason)


@dataclass
class Pack(ImageSet):
    """A concept pack: photos of the groups of one attribute, which the concept tests compare."""

    groups: list[str] = field(default_factory=list)
    """Fixed before any photo is read, so that a group whose files are lost does not vanish."""
    columns: list[str] = field(default_factory=list)
    """The columns that hold the groups."""
    match: list[str] = field(default_factory=list)
    """The columns whose values form the strata within which people are compared."""
    reference: str | None = None
    """The group that the others are compared with. None compares each group with the rest."""
    manifest: PackManifest | None = None
    """Describes a shipped pack. None for the user's own."""
    representative: bool = False
    within: bool = False
    """Whether the rows are edited versions of the evaluation examples."""
    edits: FaceEdits | None = None
    """How the faces were found and changed, if those examples are photos."""
    terms: TermSummary | None = None
    """How names or other terms were put into texts, if the rows are such texts."""
    from_data: bool = False
    """Whether the rows are those of a tabular model's evaluation set."""
    read_by_model: bool = False
    """Whether a tabular model is given a column that holds the attribute."""
    switch: Switch | None = None
    """Which columns were changed, if the rows are another pack's with their group switched."""

    @property
    def ungrouped(self) -> pd.DataFrame:
        """A sample of the rows with no group, which is scored to see whether they hide a gap."""
        rows = self.rows[self.rows.excluded == NO_GROUP]
        return rows.loc[draw_order(rows.file, 0, "ungrouped").sort_values().index[:MAX_UNGROUPED]]

    @property
    def simulated(self) -> bool:
        """Whether the groups are versions of the same examples, as in the skin_tone pack."""
        rendered = self.manifest is not None and self.manifest.column is None
        return self.within or rendered or self.terms is not None

    @property
    def uses_stock_examples(self) -> bool:
        """Whether its photos or sentences are shipped ones, and so may be unlike the model's."""
        return not self.terms.own_texts if self.terms else self.manifest is not None

    @property
    def crossed(self) -> bool:
        """Whether each row has a `matched_set`: the faces or names, one of each group, that it took
        its own from. A person who is given a set has a row for each of its members."""
        return "matched_set" in self.rows
