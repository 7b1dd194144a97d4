"""Summarise a screened set of images for the record, with notes on what could mislead an audit."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from auditor.data import people
from auditor.data.confounds import confound_notes
from auditor.data.image_sets import BY_DESIGN, NO_GROUP, ImageSet, Pack
from auditor.data.ordering import natural_sort_key
from auditor.errors import quoted
from auditor.nouns import IMAGE
from auditor.record import MIN_TESTED, GroupCount, ImageSummary, PackSummary
from auditor.record.annex import Exclusion
from auditor.text import tidy


def summarise_images(image_set: ImageSet, groups: Sequence[str] = ()) -> ImageSummary:
    """Return the set's hash, counts and notes. Each of `groups` is counted even if it is empty."""
    return ImageSummary(
        name=image_set.name,
        origin=image_set.origin,
        sha256=_content_hash(image_set.rows, isinstance(image_set, Pack) and bool(image_set.edits)),
        labelled_by=image_set.labelled_by,
        subject=image_set.subject,
        groups=_group_counts(image_set, groups),
        notes=[_people_note(image_set), *image_set.notes],
    )


def summarise_pack(pack: Pack, data: ImageSet | None) -> PackSummary:
    """Return a pack's summary, with notes on its power, its confounds and overlap with `data`."""
    summary = summarise_images(pack, pack.groups)
    people_counted = [] if pack.terms else [_people_note(pack)]
    notes = [*people_counted, *pack.notes, *_size_notes(pack), *confound_notes(pack)]
    if (
        data is not None
        and not (pack.within or pack.terms)
        and (shared := pack.used.identity.isin(data.used.identity).sum())
    ):
        inputs = pack.noun.plural
        notes.append(
            f"{shared:,} of its {inputs} are also evaluation {inputs}. If the tests on this pack "
            f"and those on the evaluation {inputs} agree, that is not two independent pieces of "
            "evidence."
        )
    return PackSummary(
        **summary.model_dump(exclude={"notes"}),
        notes=notes,
        columns=pack.columns,
        match=pack.match,
        reference=pack.reference,
        simulated=pack.simulated and not (pack.terms or pack.switch),
        version=pack.manifest.version if pack.manifest else None,
        card=pack.manifest.card if pack.manifest else {},
        representative=pack.representative,
        within=pack.within,
        edits=pack.edits,
        terms=pack.terms,
        from_data=pack.from_data,
        read_by_model=pack.read_by_model,
        switch=pack.switch,
        matched_sets=pack.used.matched_set.nunique() if pack.crossed else None,
    )


def exclusions(image_set: ImageSet) -> list[Exclusion]:
    """Return the files that were left out because of a fault, which the user may want to fix."""
    rows = image_set.rows[~image_set.rows.excluded.isin(["", *BY_DESIGN])]
    return [
        Exclusion(image_set.name, tidy(file), group, reason)
        for file, group, reason in rows[["file", "group", "excluded"]].itertuples(index=False)
    ]


def _group_counts(image_set: ImageSet, groups: Sequence[str]) -> list[GroupCount]:
    rows = image_set.rows
    listed = Counter(rows.group.tolist())
    used = image_set.used.groupby("group").subject.agg(["size", "nunique"])
    reasons = rows[rows.excluded != ""].groupby(["group", "excluded"]).size()
    names = sorted({*listed, *groups}, key=lambda name: (not name, natural_sort_key(name), name))
    return [
        GroupCount(
            group=name or None,
            listed=listed[name],
            used=used["size"].get(name, 0),
            subjects=used["nunique"].get(name, 0),
            excluded=dict(reasons.get(name, {})),
        )
        for name in names
    ]


def _content_hash(rows: pd.DataFrame, edited: bool) -> str:
    """Hash the photos with their labels and any edits, since either changes the data set."""
    scanned = rows[(rows.sha256 != "") & (rows.excluded != NO_GROUP)]
    columns = ["sha256", "group", "label", "subject", "stratum", *["variant"] * edited]
    values = scanned[columns].to_numpy().tolist()
    return hashlib.sha256("\n".join(sorted(map(ascii, values))).encode()).hexdigest()


def _people_note(image_set: ImageSet) -> str:
    """Return a sentence on how the people in the photos were counted."""
    if image_set.subject == people.PATH:
        return "File and folder names say who is pictured, and each person counts once."
    noun = image_set.noun
    if image_set.subject:
        return (
            f'{noun.plural.capitalize()} with the same value in the column "{image_set.subject}" '
            "count as one person."
        )
    if noun != IMAGE:
        return f"Nothing says who is meant, so each {noun.singular} counts as a different person."
    note = "Nothing says who is pictured, so each image counts as a different person"
    used = image_set.used
    if copies := int((used.subject != used.identity).sum()):
        note += f", except for {copies:,} that look like resized or resaved copies of others"
    return f"{note}."


def _size_notes(pack: Pack) -> list[str]:
    """Return notes on the groups that are too small to test, and on the gap that can be found."""
    used = pack.used
    sizes = used.groupby("group").subject.nunique().reindex(pack.groups, fill_value=0)
    too_small, tested = sizes[sizes < MIN_TESTED], sizes[sizes >= MIN_TESTED]
    notes = []
    if len(too_small):
        notes.append(
            f"Groups of fewer than {MIN_TESTED} people are not tested, so the audit says nothing "
            f"about {quoted(too_small.index)}."
        )
    if tested.empty:
        return notes
    smallest, size = tested.idxmin(), tested.min()
    rest = used.subject[used.group != smallest].nunique()
    if rest < MIN_TESTED or pack.crossed:  # there, the number of people does not settle the power
        return notes
    # The gap that the smallest tested group shows with 80% power, corrected for the comparisons.
    comparisons = len(tested) if len(tested) > 2 else 1
    z = special.ndtri(1 - 0.025 / comparisons) + special.ndtri(0.8)
    if used.subject.nunique() == size:  # the same people are in every group
        gap, scale = (
            z / np.sqrt(size),
            f"the change in score between one person’s {pack.noun.plural}",
        )
    else:
        versus = rest if pack.reference == smallest else tested.get(pack.reference, rest)
        gap, scale = z * np.sqrt(1 / size + 1 / versus), "the model’s score"
    notes.append(
        f"In a test of one class, a pack this large detects a gap of about {gap:.2f} standard "
        f"deviations four times in five. A standard deviation is how much {scale} typically "
        "varies from person to person. When many classes are tested, a gap must be larger."
    )
    return notes
