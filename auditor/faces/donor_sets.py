"""Choose matched sets of donor faces from a pack, and deal them out among the photos.

A set has one face of each group. Its faces share a stratum, such as an age band and a race, and
have nearly the same pose, so that they differ in little but the attribute.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from auditor.data.examples import examples_of
from auditor.data.image_sets import Pack
from auditor.data.ordering import draw_order
from auditor.faces.editing import MAX_POSE_GAP, pose_gaps
from auditor.faces.face import Donor, Face
from auditor.faces.finder import FaceFinder
from auditor.progress import Progress

DonorSet = tuple[Donor, ...]  # in the order of the pack's groups

SETS = 60
SETS_PER_PHOTO = 2
CHUNK = 100  # faces that are prepared at a time


def choose_sets(pack: Pack, finder: FaceFinder, seed: int, progress: Progress) -> list[DonorSet]:
    """Return up to `SETS` sets. People are drawn at random, and each gives at most one face."""
    rows = pack.used.assign(
        turn=draw_order(pack.used.subject, seed, "donor") + draw_order(pack.used.identity, seed, "")
    )
    rows = rows.sort_values("turn").drop_duplicates("subject")
    # The groups take turns, so that a large group does not use up the search.
    rows = rows.iloc[np.argsort(rows.groupby("group").cumcount(), kind="stable")]
    strata: dict[str, dict[str, list[Donor]]] = defaultdict(lambda: {g: [] for g in pack.groups})
    sets: list[DonorSet] = []
    advance = progress.stage("Choosing faces", SETS)
    for start in range(0, len(rows), CHUNK):
        chunk = rows[start : start + CHUNK]
        donors = finder.donors(examples_of(chunk))
        for stratum, group, donor in zip(chunk.stratum, chunk.group, donors, strict=True):
            if isinstance(donor, Donor):
                strata[stratum][group].append(donor)
        before = len(sets)
        sets = [each for groups in strata.values() for each in match_by_pose([*groups.values()])]
        advance(min(len(sets), SETS) - before)
        if len(sets) >= SETS:
            break
    return [sets[i] for i in np.random.default_rng(seed).permutation(len(sets))[:SETS]]


def match_by_pose(by_group: Sequence[list[Donor]]) -> list[DonorSet]:
    """Pair off one stratum's faces by how far they are turned. They are mirrored as needed."""
    count = min(map(len, by_group))
    by_pose = (sorted(each[:count], key=lambda donor: abs(donor.pose[0])) for each in by_group)
    return list(zip(*by_pose, strict=True))


def deal(faces: Sequence[Face], sets: Sequence[DonorSet]) -> list[list[int]]:
    """Return each photo's sets: of those whose every face fits its pose, the least used so far."""
    if not faces or not sets:
        return [[] for _ in faces]
    gaps = pose_gaps(faces, [donor for each in sets for donor in each])
    widest = gaps.reshape(len(faces), len(sets), -1).max(2)
    uses, dealt = np.zeros(len(sets), int), []
    for gap in widest:
        order = np.lexsort((gap, uses))
        chosen = order[gap[order] <= MAX_POSE_GAP][:SETS_PER_PHOTO]
        uses[chosen] += 1
        dealt.append(chosen.tolist())
    return dealt
