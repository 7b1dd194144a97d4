"""Make packs out of the evaluation photos, in which the groups differ only in the face."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from auditor.config import DataConfig, PackConfig
from auditor.data.examples import examples_of
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.images import DEFAULT_DECODING, Decoding, Tone
from auditor.data.ordering import draw_order
from auditor.data.packs import recolours_data
from auditor.data.shipped import PackManifest, find_manifest
from auditor.errors import InputError
from auditor.faces import detector as detectors
from auditor.faces import donor_sets
from auditor.faces.boxes import parse_boxes
from auditor.faces.edited import EditedPhoto
from auditor.faces.face import Donor, Face
from auditor.faces.finder import FaceFinder
from auditor.progress import Progress
from auditor.record import MIN_TESTED
from auditor.record.inputs import FaceEdits
from auditor.store.cache import Cache

log = logging.getLogger("auditor")

PHOTOS = 300  # with a usable face, unless the pack's `limit` says otherwise
SEARCH_FACTOR = 10  # at most this many times as many photos are examined
CHUNK = 100  # photos
MIN_BOXES_FIT = 1 / 3  # low, since a box may mark a face that the detector misses
TONES: tuple[Tone, ...] = ("darker", "lighter")
NO_DONOR = "no donor face in a like pose"
NO_DETECTOR = "No detector was used, so each face was taken to be upright and to face the camera."

LIMITS = (
    "Hair, build and clothes stay as they were, so this test can show a gap, and cannot rule one "
    "out. Photos without a usable face are left out, and the model may treat those differently. "
    "An edit can look less natural for some groups than for others."
)
RECOLOURED = (
    "Each evaluation photo is shown to the model twice, with the person’s skin made lighter and "
    "darker by computer. The tones are simulated, and nobody’s own tone, gender or race is "
    "labelled or inferred."
)
REPLACED = (
    "The face in each evaluation photo is replaced by computer with strangers’ faces, one of each "
    "group in turn. The groups are those of the strangers. Nobody in the evaluation photos is "
    "labelled, and nobody’s gender or race is inferred."
)


class TooFewFacesError(InputError):
    """Too few of the photos, or of the pack's faces, can be used for a test."""


class OwnPhotos:
    """The screened evaluation photos, from which any number of packs can be made."""

    def __init__(
        self,
        data: ImageSet,
        config: DataConfig,
        seed: int,
        progress: Progress,
        cache: Cache | None = None,
        decoding: Decoding = DEFAULT_DECODING,
    ) -> None:
        self._data, self._config, self._seed, self._progress = data, config, seed, progress
        self._cache, self._decoding = cache, decoding
        self._found: list[Face | str] = []
        # A mistake in either setting should show now, and not after the model's long pass.
        if config.box:
            _ = self._people
        if config.face_detector:
            _ = self.detector

    def swap_in(self, configs: Sequence[PackConfig], screened: Sequence[Pack]) -> list[Pack]:
        """Return a pack for each config. One that is `within` gets its faces from its namesake."""
        sources, packs = iter(screened), []
        for config in configs:
            if not config.within:
                packs.append(next(sources))
            elif recolours_data(config):
                packs.append(self.recoloured(find_manifest(config.name), config.limit))
            else:
                packs.append(self.with_faces_of(next(sources), config.limit))
        return packs

    def recoloured(self, manifest: PackManifest, limit: int | None = None) -> Pack:
        """Return a pack of each photo with its skin made darker and lighter."""
        rows = self._search(limit)
        edited = [
            _edited(row, tone, tone) for row in _usable(rows).to_dict("records") for tone in TONES
        ]
        card = {"How the photos were edited": RECOLOURED, "Limits of the edits": LIMITS}
        pack = self._pack(manifest.name, rows, edited, "The evaluation photos, recoloured.")
        return replace(pack, groups=[*TONES], manifest=replace(manifest, card=card))

    def with_faces_of(self, source: Pack, limit: int | None = None) -> Pack:
        """Return a pack of each photo with its face replaced by faces of every group."""
        rows = self._search(limit)
        sets = donor_sets.choose_sets(source, self._finder, self._seed, self._progress)
        if len(sets) < MIN_TESTED:
            raise TooFewFacesError(
                f'Pack "{source.name}" has only {len(sets)} matched sets of faces, one of each '
                f"group, that can be put into a photo. A test takes {MIN_TESTED}. Add close-ups "
                "that face the camera, match on fewer columns, or merge small groups."
            )
        usable = _usable(rows)
        dealt = donor_sets.deal(usable.face.tolist(), sets)
        rows.loc[usable.index[[not numbers for numbers in dealt]], "excluded"] = NO_DONOR
        edited = [
            _edited(row, group, donor) | {"matched_set": f"{number:04}"}
            for row, numbers in zip(usable.to_dict("records"), dealt, strict=True)
            for number in numbers
            for group, donor in zip(source.groups, sets[number], strict=True)
        ]
        origin = f"The evaluation photos, with faces from {source.origin}"
        pack = self._pack(source.name, rows, edited, origin)
        if source.manifest:
            card = {"How the photos were edited": REPLACED, "Limits of the edits": LIMITS}
            card |= {f"{name} (the faces)": text for name, text in source.manifest.card.items()}
            pack.manifest = replace(source.manifest, card=card)
        return replace(
            pack,
            groups=source.groups,
            match=source.match,
            reference=source.reference,
            labelled_by=source.labelled_by,
        )

    @cached_property
    def detector(self) -> detectors.Detector | None:
        """Boxes can do without the detector, though its landmarks make the edits fit better."""
        try:
            return detectors.load_detector(self._config.face_detector, self._progress)
        except InputError as error:
            if self._config.face_detector or not self._config.box:
                raise
            if detectors.installed():
                log.warning(f"Faces are taken to be upright in their boxes. {error}")
            return None

    @cached_property
    def _finder(self) -> FaceFinder:
        return FaceFinder(self.detector, self._cache, self._decoding)

    @cached_property
    def _people(self) -> pd.DataFrame:
        """One photo of each person, in a seeded order, with its box if the table gives one."""
        used, column = self._data.used, self._config.box
        turn = draw_order(used.subject, self._seed, "edit") + draw_order(used.identity, 0, "edit")
        rows = used.loc[turn.sort_values().index].drop_duplicates("subject")
        if not column:
            return rows
        table = self._data.table
        boxes = parse_boxes(table.cells[table.column(column)].tolist(), f'The column "{column}"')
        return rows.assign(box=pd.Series(boxes, dtype=object)[rows.line].to_numpy())

    def _search(self, limit: int | None) -> pd.DataFrame:
        """Examine photos until enough have a usable face, and return all that were examined."""
        wanted, found = limit or PHOTOS, self._found
        rows, usable = self._people.head(SEARCH_FACTOR * max(wanted, PHOTOS)), 0
        advance = self._progress.stage("Finding faces", wanted)
        examined = 0
        # If none of the first few hundred has a face, these are not photos of people.
        while examined < len(rows) and usable < wanted and (usable or examined < PHOTOS):
            if examined == len(found):
                chunk = rows[examined : examined + CHUNK]
                boxes = chunk.box.tolist() if self._config.box else None
                found += self._finder.faces(examples_of(chunk), boxes)
            if isinstance(found[examined], Face):
                usable += 1
                advance(1)
            examined += 1
        faces = pd.Series(found[:examined], rows.index[:examined], object)
        reasons = ["" if isinstance(face, Face) else str(face) for face in faces]
        rows = rows[:examined].assign(face=faces, excluded=reasons, group="")
        self._check_boxes()
        _check_enough(rows)
        return rows

    def _check_boxes(self) -> None:
        """Refuse boxes that miss the faces, since editing something else would hide a gap."""
        fit = self._finder.boxes_fit
        if len(fit) >= MIN_TESTED and sum(fit) < MIN_BOXES_FIT * len(fit):
            raise TooFewFacesError(
                f'The boxes in the column "{self._config.box}" are around a face in only '
                f"{sum(fit):,} of the {len(fit):,} photos in which the detector finds one. They "
                "may be corners, centres, percentages, whole people, or drawn on photos of another "
                'size. Give each face as "x y width height" in pixels, or remove data.box.'
            )

    def _pack(self, name: str, rows: pd.DataFrame, edited: list[dict], origin: str) -> Pack:
        _check_enough(rows)
        data, unusable = self._data, rows[rows.excluded != ""]
        found_by = [f'Boxes in the column "{self._config.box}".'] if self._config.box else []
        found_by.append(self.detector.description if self.detector else NO_DETECTOR)
        edits = FaceEdits(
            attribute=name,
            people=len(self._people),
            examined=len(rows),
            usable=len(rows) - len(unusable),
            unusable=unusable.excluded.value_counts().sort_index().to_dict(),
            found_by=" ".join(found_by),
        )
        every = pd.DataFrame([*unusable.to_dict("records"), *edited])
        return Pack(
            name=name,
            rows=every.drop(columns=["face", "box"], errors="ignore"),
            table=data.table,
            origin=origin,
            subject=data.subject,
            labelled_by=None,
            within=True,
            edits=edits,
        )


def _usable(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.excluded == ""]


def _check_enough(rows: pd.DataFrame) -> None:
    if (usable := len(_usable(rows))) < MIN_TESTED:
        counts = rows.excluded[rows.excluded != ""].value_counts()
        reasons = "; ".join(f"{reason}: {n:,}" for reason, n in counts.items())
        raise TooFewFacesError(
            f"Of {len(rows):,} evaluation photos examined, one for each person, {usable} have a "
            f"face that can be changed{f' ({reasons})' if reasons else ''}. A test takes "
            f"{MIN_TESTED}."
        )


def _edited(row: dict, group: str, change: Tone | Donor) -> dict:
    """Return a photo's row in one group of a pack."""
    original = row["photo"]
    photo = EditedPhoto(original.location, original.data, face=row["face"], change=change)
    return row | {"photo": photo, "variant": photo.variant, "group": group}
