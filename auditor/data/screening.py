"""Read every photo once before the long pass, and leave out what cannot be used."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import TypeVar

import pandas as pd

from auditor.data import copies, images
from auditor.data.packs import CONFLICT, UNKNOWN, UNMATCHED, ImageSet, Pack
from auditor.data.scans import Scans
from auditor.distributed import SINGLE_PROCESS, ProcessGroup
from auditor.errors import InputError, quoted
from auditor.progress import Progress
from auditor.text import CROSS
from auditor.workers import in_chunks

R = TypeVar("R")

MAX_UNREADABLE, MAX_OF_GROUP = 0.10, 0.25


@images.strictly()
def screen(
    packs: Sequence[Pack],
    data: ImageSet | None,
    progress: Progress,
    process_group: ProcessGroup = SINGLE_PROCESS,
    scans: Scans | None = None,
) -> None:
    sets, scans = [*packs, *([data] if data else [])], scans or Scans()
    wanted = [*(each.used for each in sets), *(pack.ungrouped for pack in packs)]
    listed = dict.fromkeys(photo for rows in wanted for photo in rows.photo.tolist())
    photos = [photo for photo in listed if photo not in scans.seen]
    found = _each(scans.scan, photos, "Checking images", progress, process_group)
    scans.add(dict(zip(photos, found, strict=True)))
    unread = images.Scan()
    for each in sets:
        apply_exclusions(
            each, [scans.seen[p] if p in listed else unread for p in each.rows.photo.tolist()]
        )
        if isinstance(each, Pack) and each.simulated:
            _pair(each, progress, process_group)


def apply_exclusions(each: ImageSet, scans: Sequence[images.Scan]) -> None:
    """`scans` has one for each row."""
    for column in fields(images.Scan):
        each.rows[column.name] = [getattr(scan, column.name) for scan in scans]
    _drop_unreadable(each)
    _drop_duplicates(each)
    # A photo with no named person counts, together with its resized copies, as one person.
    # So does one whose column of people only numbers the rows.
    rows, used = each.rows, each.used
    rows["subject"] = rows.subject.where(rows.subject != "", rows.identity)
    strangers = used if used.subject.is_unique else used[used.subject == ""]
    named = dict(zip(strangers.identity, rows.subject[strangers.index], strict=True))
    originals = copies.originals(strangers, each.table.decoded)
    rows.loc[strangers.index, "subject"] = originals.map(named)
    if isinstance(each, Pack):
        _one_stratum_each(each)
        _drop_unmatched(each)


def _each(
    work: Callable[[images.Photo], R],
    photos: list[images.Photo],
    stage: str,
    progress: Progress,
    process_group: ProcessGroup,
) -> list[R]:
    process_group.agree("images", len(photos))
    mine = process_group.share(photos)
    advance = progress.stage(stage, len(mine))
    results: list[R] = []
    for chunk in in_chunks(lambda run: [work(photo) for photo in run], mine, 64):
        results += chunk
        advance(len(chunk))
    shares = process_group.gather(results)
    return [shares[i % process_group.size][i // process_group.size] for i in range(len(photos))]


def _drop_unreadable(each: ImageSet) -> None:
    used = each.used
    if not any(used.problem.tolist()):
        return
    if each.allow_missing:
        used = used[used.problem != images.MISSING]
    whole = (f'"{each.name}"', used, MAX_UNREADABLE, 0)
    groups = (
        (f'the group "{name}" of "{each.name}"', rows, MAX_OF_GROUP, 2)
        for name, rows in used.groupby("group")
    )
    for where, rows, share, allowed in (whole, *groups):
        bad = rows[rows.problem != ""]
        if len(bad) > max(share * len(rows), allowed):
            first = bad.iloc[0]
            advice = (
                f"Images may be {', '.join(images.FORMATS)}, up to "
                f"{images.MAX_PIXELS // 10**6} megapixels. Convert the others, or remove them."
            )
            if (bad.problem == images.MISSING).mean() >= 0.5:
                first = bad[bad.problem == images.MISSING].iloc[0]
                advice = (
                    "Set `images` to the folder that holds them all or, if you have only some, "
                    "set allow_missing = true."
                )
            raise InputError(
                f"{len(bad):,} of the {len(rows):,} photos in {where} cannot be used, over the "
                f"limit of {share:.0%}. The first is {first.photo.location} ({first.problem}). "
                f"{advice}"
            )
    each.exclude(each.rows.problem != "", each.rows.problem)


def _drop_duplicates(each: ImageSet) -> None:
    used = each.used
    twins = used[used.identity.duplicated(keep=False)]
    if twins.empty:
        return
    # A blank does not contradict a label.
    blanks = twins.group.map(lambda name: name.split(CROSS).count(UNKNOWN)) + (twins.label == "")
    vaguer = blanks > blanks.groupby(twins.identity).transform("min")
    each.exclude(vaguer, "duplicate")
    twins = twins[~vaguer]
    conflict = (twins.groupby("identity")[["group", "label"]].transform("nunique") > 1).any(axis=1)
    each.exclude(conflict, CONFLICT)
    # Sorted, so that the copy which stays does not depend on the order of the rows.
    twins = twins.sort_values(["subject", "stratum", "sha256", "file"], ascending=False)
    each.exclude(twins.identity.duplicated(), "duplicate")


def _one_stratum_each(pack: Pack) -> None:
    """A person in two strata would count twice. Keep that with most groups, then photos."""
    if not pack.match:
        return
    used = pack.used
    spread = used[used.groupby("subject").stratum.transform("nunique") > 1]
    if spread.empty:
        return
    cells = spread.groupby(["subject", "stratum"]).group.agg(["nunique", "size"]).reset_index()
    best = cells.sort_values(["nunique", "size", "stratum"]).groupby("subject").stratum.last()
    pack.exclude(spread.stratum != spread.subject.map(best), "person is in another stratum")


def _drop_unmatched(pack: Pack) -> None:
    used = pack.used
    if pack.match and not pack.simulated:
        alone = used.groupby("stratum").group.transform("nunique") < 2
        if alone.all():
            raise InputError(
                f'In "{pack.name}", no two groups share a value of {quoted(pack.match)}, so '
                "matching on it leaves nothing to compare."
            )
        pack.exclude(alone, UNMATCHED)


def _pair(pack: Pack, progress: Progress, process_group: ProcessGroup) -> None:
    """Turn each face into two rows, one for each rendering."""
    from auditor.data import skin

    photos = pack.used.photo
    usable = _each(
        lambda p: skin.usable(p.open()), photos.tolist(), "Finding skin", progress, process_group
    )
    pack.exclude(~pd.Series(usable, index=photos.index, dtype=bool), "skin cannot be recoloured")
    renderings = [pack.used.assign(group=tone, variant=tone) for tone in pack.groups]
    pack.rows = pd.concat([pack.rows[pack.rows.excluded != ""], *renderings], ignore_index=True)
