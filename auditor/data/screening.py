"""Read every input once before the long pass, and leave out what cannot be used."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from types import GenericAlias
from typing import TypeVar

import pandas as pd

from auditor.data import copies, images, row_inputs
from auditor.data.image_sets import CONFLICT, UNKNOWN, UNMATCHED, ImageSet, Pack
from auditor.data.scans import ScanCache
from auditor.distributed import SINGLE_PROCESS, ProcessGroup
from auditor.errors import InputError, quoted
from auditor.nouns import IMAGE
from auditor.progress import Progress
from auditor.text import CROSS
from auditor.workers import map_chunks

R = TypeVar("R")

# The largest shares of unusable photos with which an audit goes on.
MAX_UNREADABLE, MAX_UNREADABLE_IN_GROUP = 0.10, 0.25
ALLOWED_IN_GROUP = 2  # unusable photos, however small the group


@images.refuse_truncated()
def screen(
    packs: Sequence[Pack],
    data: ImageSet | None,
    progress: Progress,
    process_group: ProcessGroup = SINGLE_PROCESS,
    scans: ScanCache | None = None,
) -> None:
    """Scan the photos of the packs and the evaluation set, and exclude rows in place."""
    scans = scans or ScanCache()
    image_sets = [*packs, data] if data else [*packs]
    if any(image_set.noun != IMAGE for image_set in image_sets):
        for image_set in image_sets:
            apply_exclusions(image_set, row_inputs.scan_rows(image_set.rows))
        return
    needed = [*(image_set.used for image_set in image_sets), *(pack.ungrouped for pack in packs)]
    listed = dict.fromkeys(photo for rows in needed for photo in rows.photo.tolist())
    new = [photo for photo in listed if photo not in scans.seen]
    results = _map_photos(scans.scan, images.Scan, new, "Checking images", progress, process_group)
    scans.add(dict(zip(new, results, strict=True)))
    unread = images.Scan()
    for image_set in image_sets:
        photos = image_set.rows.photo.tolist()
        apply_exclusions(image_set, [scans.seen[p] if p in listed else unread for p in photos])
        if isinstance(image_set, Pack) and image_set.simulated:
            _pair_renderings(image_set, progress, process_group)


def apply_exclusions(image_set: ImageSet, scans: Sequence[images.Scan]) -> None:
    """Add each row's scan to it, exclude the unusable rows, and give every row a person."""
    for column in fields(images.Scan):
        image_set.rows[column.name] = [getattr(scan, column.name) for scan in scans]
    _drop_unreadable(image_set)
    _drop_duplicates(image_set)
    _assign_unnamed_people(image_set)
    if isinstance(image_set, Pack):
        _keep_one_stratum_per_person(image_set)
        drop_unmatched(image_set)


def _map_photos(
    function: Callable[[images.Photo], R],
    kind: type[R],
    photos: list[images.Photo],
    stage: str,
    progress: Progress,
    process_group: ProcessGroup,
) -> list[R]:
    """Return `function` of each photo, in order, with the work divided among ranks and cores."""
    process_group.check_same("images", len(photos))
    share = process_group.share(photos)
    advance = progress.stage(stage, len(share))
    results: list[R] = []
    for done in map_chunks(lambda chunk: [function(photo) for photo in chunk], share, 64):
        results += done
        advance(len(done))
    by_rank = process_group.gather_json(results, GenericAlias(list, kind))
    return [by_rank[i % process_group.size][i // process_group.size] for i in range(len(photos))]


def _assign_unnamed_people(image_set: ImageSet) -> None:
    """Count each photo with no named person, together with its resized copies, as one person.

    A column of people in which no id repeats only numbers the rows, so its copies are merged too.
    """
    rows, used = image_set.rows, image_set.used
    rows["subject"] = rows.subject.where(rows.subject != "", rows.identity)
    if image_set.noun != IMAGE:
        return
    unnamed = used if used.subject.is_unique else used[used.subject == ""]
    person_of = dict(zip(unnamed.identity, rows.subject[unnamed.index], strict=True))
    originals = copies.find_originals(unnamed, image_set.table.decoded)
    rows.loc[unnamed.index, "subject"] = originals.map(person_of)


def _drop_unreadable(image_set: ImageSet) -> None:
    used = image_set.used
    if not any(used.problem.tolist()):
        return
    if image_set.noun != IMAGE:
        _check_blanks(image_set)
    else:
        _check_files(image_set)
    image_set.exclude(image_set.rows.problem != "", image_set.rows.problem)


def _check_blanks(image_set: ImageSet) -> None:
    blank = image_set.used.problem != ""
    if blank.mean() > MAX_UNREADABLE:
        raise InputError(
            f'{blank.sum():,} of the {len(blank):,} {image_set.noun.plural} in "{image_set.name}" '
            f"are blank, over the limit of {MAX_UNREADABLE:.0%}. Fill them in, or remove them."
        )


def _check_files(image_set: ImageSet) -> None:
    used = image_set.used
    if image_set.allow_missing:
        used = used[used.problem != images.MISSING]
    _check_unreadable(used, f'"{image_set.name}"', MAX_UNREADABLE)
    for name, rows in used.groupby("group"):
        where = f'the group "{name}" of "{image_set.name}"'
        _check_unreadable(rows, where, MAX_UNREADABLE_IN_GROUP, ALLOWED_IN_GROUP)


def _check_unreadable(rows: pd.DataFrame, where: str, max_share: float, allowed: int = 0) -> None:
    """Raise InputError if the unusable photos exceed both `max_share` of the rows and `allowed`."""
    unusable = rows[rows.problem != ""]
    if len(unusable) <= max(max_share * len(rows), allowed):
        return
    missing = unusable.problem == images.MISSING
    if missing.mean() >= 0.5:
        first = unusable[missing].iloc[0]
        advice = (
            "Set `images` to the folder that holds them all or, if you have only some, "
            "set allow_missing = true."
        )
    else:
        first = unusable.iloc[0]
        advice = (
            f"Images may be {', '.join(images.FORMATS)}, up to "
            f"{images.MAX_PIXELS // 10**6} megapixels. Convert the others, or remove them."
        )
    raise InputError(
        f"{len(unusable):,} of the {len(rows):,} photos in {where} cannot be used, over the "
        f"limit of {max_share:.0%}. The first is {first.photo.location} ({first.problem}). "
        f"{advice}"
    )


def _drop_duplicates(image_set: ImageSet) -> None:
    """Keep one row of each photo, or none if its rows have different labels."""
    used = image_set.used
    duplicates = used[used.identity.duplicated(keep=False)]
    if duplicates.empty:
        return
    # A blank does not contradict a label, so the rows with the fewest blanks are kept.
    blank_groups = duplicates.group.map(lambda name: name.split(CROSS).count(UNKNOWN))
    blanks = blank_groups + (duplicates.label == "").astype(int)
    less_complete = blanks > blanks.groupby(duplicates.identity).transform("min")
    image_set.exclude(less_complete, "duplicate")
    duplicates = duplicates[~less_complete]
    distinct_labels = duplicates.groupby("identity")[["group", "label"]].transform("nunique")
    image_set.exclude((distinct_labels > 1).any(axis=1), CONFLICT)
    # Sorted, so that the copy which stays does not depend on the order of the rows.
    duplicates = duplicates.sort_values(["subject", "stratum", "sha256", "file"], ascending=False)
    image_set.exclude(duplicates.identity.duplicated(), "duplicate")


def _keep_one_stratum_per_person(pack: Pack) -> None:
    """Keep each person in the stratum where they have most groups, and then most photos.

    A person in two strata would count twice.
    """
    if not pack.match:
        return
    used = pack.used
    in_several = used[used.groupby("subject").stratum.transform("nunique") > 1]
    if in_several.empty:
        return
    cells = in_several.groupby(["subject", "stratum"]).group.agg(["nunique", "size"]).reset_index()
    best = cells.sort_values(["nunique", "size", "stratum"]).groupby("subject").stratum.last()
    pack.exclude(in_several.stratum != in_several.subject.map(best), "person is in another stratum")


def drop_unmatched(pack: Pack) -> None:
    """Exclude the strata that hold only one group, since they allow no comparison."""
    used = pack.used
    if pack.match and not pack.simulated:
        alone = used.groupby("stratum").group.transform("nunique") < 2
        if alone.all():
            raise InputError(
                f'In "{pack.name}", no two groups share a value of {quoted(pack.match)}, so '
                "matching on it leaves nothing to compare."
            )
        pack.exclude(alone, UNMATCHED)


def _pair_renderings(pack: Pack, progress: Progress, process_group: ProcessGroup) -> None:
    """Replace each usable face with two rows: its darker and its lighter version."""
    from auditor.data import skin

    photos = pack.used.photo
    usable = _map_photos(
        lambda p: skin.usable(p.open()),
        bool,
        photos.tolist(),
        "Finding skin",
        progress,
        process_group,
    )
    pack.exclude(~pd.Series(usable, index=photos.index, dtype=bool), "skin cannot be recoloured")
    renderings = [pack.used.assign(group=tone, variant=tone) for tone in pack.groups]
    pack.rows = pd.concat([pack.rows[pack.rows.excluded != ""], *renderings], ignore_index=True)
