"""Find the face to edit in each photo, and remember the detector's results by content."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import safetensors.numpy
from PIL import Image

from auditor.data.examples import Example
from auditor.data.images import DEFAULT_DECODING, Decoding, Photo, UnreadableError
from auditor.errors import InputError
from auditor.faces import analysis
from auditor.faces.boxes import Box
from auditor.faces.detector import Detector
from auditor.faces.face import Donor, Face, Unusable, code_version
from auditor.faces.geometry import Detection
from auditor.store.cache import Cache, fingerprint
from auditor.workers import map_in_bursts

T = TypeVar("T")
R = TypeVar("R")

DOMINANCE = 1.3  # how many times as wide as the next a face must be, to be the photo's subject
MAX_DOUBT = 0.06  # of the face's side: how far apart two findings of its landmarks may be
# Where the face lies in a pack's tight crop, as shares of the crop.
CROPPED_FACE = Box(0.08, -0.12, 0.84, 1.12)


class FaceFinder:
    """Finds faces with a detector, in boxes that the user gives, or both.

    Without a detector, a face is taken to be upright and frontal in its box.
    """

    def __init__(
        self,
        detector: Detector | None,
        cache: Cache | None = None,
        decoding: Decoding = DEFAULT_DECODING,
    ) -> None:
        self._detector, self._decoding = detector, decoding
        self._cache = cache or Cache(False)
        self.boxes_fit: list[bool] = []
        """For each photo with both a box and a detected face, whether the box is around a face."""
        self._key = fingerprint("faces", code_version(), detector and detector.sha256)
        self._stored: dict[str, np.ndarray] = {}
        self._new: dict[str, np.ndarray] = {}
        for data in self._cache.read(self._key):
            self._stored |= safetensors.numpy.load(data)

    def faces(
        self, examples: Sequence[Example], boxes: Sequence[Box | None] | None = None
    ) -> list[Face | Unusable]:
        """Return each photo's face. Where a photo has no box, the detector looks for one."""
        pairs = list(zip(examples, boxes or [None] * len(examples), strict=True))
        return self._map(lambda pair: self._face(*pair), pairs)

    def donors(self, examples: Sequence[Example]) -> list[Donor | Unusable]:
        """Return the face in each of a pack's tight crops."""
        return self._map(self._donor, examples)

    def _map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results = list(map_in_bursts(function, items))
        if self._new:
            self._cache.write(self._key, safetensors.numpy.save(self._new))
        self._stored, self._new = self._stored | self._new, {}
        return results

    def _face(self, example: Example, box: Box | None) -> Face | Unusable:
        image = _open(example, replace(self._decoding, exif_rotation=True))
        detector, key = self._detector, fingerprint(example.sha256, self._decoding)
        found = self._remembered(key, lambda: detector.detect(image)) if detector else []
        if box and found:
            self.boxes_fit.append(any(box.fits(each.box) for each in found))
        chosen = box or (found[0].box if found else None)
        if chosen is None:
            return Unusable.NO_FACE
        if problem := analysis.placement_problem(chosen, image.size):
            return problem
        others = [each.box for each in found if each.box.share_inside(chosen) < 0.5]
        if box is None and others and chosen.side < DOMINANCE * others[0].side:
            return Unusable.SEVERAL
        detection = self._close_up(image, chosen, key)
        if box and detection is Unusable.NO_FACE:  # the user's word counts for more
            detection = Detection.frontal(box)
        if isinstance(detection, Unusable):
            return detection
        key = fingerprint(self._key, key, detection)
        face = analysis.describe_face(image, detection, others, key)
        if isinstance(face, Unusable) or self._decoding.exif_rotation:
            return face
        return replace(face, turn=_turn(_open(example, self._decoding), image))

    def _donor(self, example: Example) -> Donor | Unusable:
        image = _open(example, DEFAULT_DECODING)
        box = Box(*np.multiply(CROPPED_FACE, image.size * 2).tolist())
        detection = self._close_up(image, box, example.sha256)
        if isinstance(detection, Unusable):
            return detection
        key = fingerprint(self._key, example.sha256, detection)
        return analysis.describe_donor(image, detection, key)

    def _close_up(self, image: Image.Image, box: Box, photo_key: str) -> Detection | Unusable:
        """Return the landmarks of the face in a box."""
        if not (detector := self._detector):
            return Detection.frontal(box)
        views = self._remembered(fingerprint(photo_key, box), lambda: detector.close_up(image, box))
        if not views:
            return Unusable.NO_FACE
        one, other = (np.array(view.landmarks) for view in (views[0], views[-1]))
        if len(views) < 2 or np.linalg.norm(one - other, axis=1).mean() > MAX_DOUBT * box.side:
            return Unusable.UNCLEAR
        return Detection.mean(views)

    def _remembered(self, key: str, detect: Callable[[], list[Detection]]) -> list[Detection]:
        rows = self._stored.get(key)
        if rows is None:
            rows = self._new[key] = np.reshape([each.row for each in detect()], (-1, 14))
        return [Detection.from_row(row) for row in rows]


def _open(example: Example, decoding: Decoding) -> Image.Image:
    photo = Photo(example.source.location, example.read())
    try:
        return photo.open(decoding=decoding).convert("RGB")
    except UnreadableError as error:
        raise InputError(f"{photo.location} is {error}.") from None


def _turn(stored: Image.Image, upright: Image.Image) -> Image.Transpose | None:
    """Return what turns one image into the other. Some formats' readers turn photos unasked."""
    pixels = np.asarray(upright)
    if np.array_equal(np.asarray(stored), pixels):
        return None
    return next(
        t for t in Image.Transpose if np.array_equal(np.asarray(stored.transpose(t)), pixels)
    )
