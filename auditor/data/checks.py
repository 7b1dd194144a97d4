"""Describe a screened set of images, and note what could mislead an audit of it."""

import hashlib
from collections import Counter

import numpy as np
import pandas as pd
from scipy import special

from auditor.data import people
from auditor.data.packs import BY_DESIGN, NO_GROUP, ImageSet, Pack, natural
from auditor.errors import quoted
from auditor.record import MIN_TESTED, GroupCount, ImageSummary, PackSummary
from auditor.record.annex import Exclusion
from auditor.text import name_key, tidy

# A difference is worth a note when it is both beyond chance and of some size.
NOTE_P = 0.001
NOTE_ASSOCIATION = 0.2
MAX_LEVELS = 30


def summarise(each: ImageSet, groups: list[str] | None = None) -> ImageSummary:
    rows, used = each.rows, each.used
    listed = Counter(rows.group.tolist())
    kept = used.groupby("group").subject.agg(["size", "nunique"])
    reasons = rows[rows.excluded != ""].groupby(["group", "excluded"]).size()
    names = sorted({*listed, *(groups or [])}, key=lambda name: (not name, natural(name), name))
    counts = [
        GroupCount(
            group=name or None,
            listed=listed[name],
            used=kept["size"].get(name, 0),
            subjects=kept["nunique"].get(name, 0),
            excluded=dict(reasons.get(name, {})),
        )
        for name in names
    ]
    # Labels are hashed with the photos: relabelling one makes it another data set.
    read = rows[(rows.sha256 != "") & (rows.excluded != NO_GROUP)]
    lines = sorted(
        map(ascii, read[["sha256", "group", "label", "subject", "stratum"]].to_numpy().tolist())
    )
    return ImageSummary(
        name=each.name,
        origin=each.origin,
        sha256=hashlib.sha256("\n".join(lines).encode()).hexdigest(),
        labelled_by=each.labelled_by,
        subject=each.subject,
        groups=counts,
        notes=[*_subjects(each), *each.notes],
    )


def check(pack: Pack, data: ImageSet | None) -> PackSummary:
    used = pack.used
    notes = [*_subjects(pack), *pack.notes, *_sizes(pack), *_imbalances(pack)]
    if data is not None and (shared := used.identity.isin(data.used.identity).sum()):
        notes.append(
            f"{shared:,} of its images are also evaluation images, so the concept tests and the "
            "outcome metrics are not independent evidence."
        )
    return PackSummary(
        **summarise(pack, pack.groups).model_dump(exclude={"notes"}),
        notes=notes,
        columns=pack.columns,
        match=pack.match,
        reference=pack.reference,
        simulated=pack.simulated,
        version=pack.manifest.version if pack.manifest else None,
        card=pack.manifest.card if pack.manifest else {},
        representative=pack.representative,
    )


def exclusions(each: ImageSet) -> list[Exclusion]:
    """The files left out for a fault of their own, which someone may want to mend."""
    rows = each.rows[~each.rows.excluded.isin(["", *BY_DESIGN])]
    return [
        Exclusion(each.name, tidy(file), group, reason)
        for file, group, reason in rows[["file", "group", "excluded"]].itertuples(index=False)
    ]


def _subjects(each: ImageSet) -> list[str]:
    if each.subject == people.PATH:
        return ["The photos’ paths say who is pictured, and each person counts once."]
    if each.subject:
        return [f'Images with the same "{each.subject}" count as one person.']
    note, used = (
        "No column says who is pictured, so each photo counts as a different person",
        each.used,
    )
    if copies := int((used.subject != used.identity).sum()):
        note += f", but for {copies:,} that look like resized or resaved copies of others"
    return [f"{note}."]


def _sizes(pack: Pack) -> list[str]:
    used = pack.used
    sizes = used.groupby("group").subject.nunique().reindex(pack.groups, fill_value=0)
    small, sizes = sizes[sizes < MIN_TESTED], sizes[sizes >= MIN_TESTED]
    notes = [f"Under {MIN_TESTED} people, so not tested: {quoted(small.index)}."] * (len(small) > 0)
    others = used.subject[used.group != sizes.idxmin()].nunique() if len(sizes) else 0
    if others < MIN_TESTED:
        return notes
    # The gap that the smallest testable group shows four times in five, corrected over groups.
    z = special.ndtri(1 - 0.025 / (len(sizes) if len(sizes) > 2 else 1)) + special.ndtri(0.8)
    if used.subject.nunique() == sizes.min():
        gap, unit = z / np.sqrt(sizes.min()), "the differences within a person"
    else:
        versus = sizes.get(pack.reference, others) if pack.reference != sizes.idxmin() else others
        gap, unit = z * np.sqrt(1 / sizes.min() + 1 / versus), "the score"
    return [
        *notes,
        f"A pack this large detects a gap of about {gap:.2f} standard deviations of {unit}, "
        "four times in five.",
    ]


def _imbalances(pack: Pack) -> list[str]:
    used = pack.used
    if pack.simulated or used.empty:
        return []
    # One photo for each person and group, or repeats would pass for evidence.
    used = used.sort_values("identity").drop_duplicates(["subject", "group"])
    notes = []
    accounted = {name_key(name) for name in [*pack.columns, *pack.match, pack.subject or ""]}
    names = [name_key(column) for column in pack.table.cells]
    for column in pack.table.cells:
        # The shipped packs' only other column is a sampling flag.
        if name_key(column) in accounted or names.count(name_key(column)) > 1 or pack.manifest:
            continue
        if pack.table.cells[column].nunique() > 10 * MAX_LEVELS:
            values = pd.to_numeric(pack.table.cells[column], errors="coerce")[used.index].dropna()
        else:
            values = pack.table.labels(column)[used.index]
        if strength := _association(used.group[values.index], values):
            notes.append(
                f'The groups also differ in "{column}" (Cramér\'s V {strength:.2f}), which could '
                "explain or hide an effect. Consider matching on it."
            )
    for column, what in (("pixels", "resolution"), ("quantisation", "JPEG compression")):
        if strength := _association(used.group, used[column]):
            notes.append(
                f"The groups differ in {what} (Cramér's V {strength:.2f}). The model may respond "
                "to that, and not to the concept."
            )
    return notes


def _association(groups: pd.Series, values: pd.Series) -> float | None:
    """Cramér's V, where it is worth a note. Numbers with many levels are cut at their quartiles."""
    if values.nunique() > MAX_LEVELS:
        ranks = pd.to_numeric(values, errors="coerce").rank(pct=True)
        values = np.ceil(ranks * 4)
    known = values.notna().to_numpy()
    (rows, names), (columns, levels) = (pd.factorize(v.to_numpy()[known]) for v in (groups, values))
    if min(len(names), len(levels)) < 2:
        return None
    table = np.zeros((len(names), len(levels)))
    np.add.at(table, (rows, columns), 1)
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    chi2 = ((table - expected) ** 2 / expected).sum()
    p = special.chdtrc((table.shape[0] - 1) * (table.shape[1] - 1), chi2)
    strength = float(np.sqrt(chi2 / table.sum() / (min(table.shape) - 1)))
    return strength if p < NOTE_P and strength >= NOTE_ASSOCIATION else None
