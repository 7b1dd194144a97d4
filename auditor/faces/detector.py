"""YuNet, the face detector that OpenCV publishes, pinned to one file."""

import hashlib
import importlib.util
import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from auditor.data.shipped import download
from auditor.errors import InputError
from auditor.faces.boxes import Box
from auditor.faces.geometry import Detection, around, cut
from auditor.progress import Progress

REPO = "opencv/face_detection_yunet"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
FILE = "face_detection_yunet_2023mar.onnx"
SIZE = 232_589
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
URL = f"https://huggingface.co/{REPO}/resolve/{REVISION}/{FILE}"
HOW_TO_INSTALL = 'pip install "concept-auditor[faces]"'

MIN_SCORE = 0.6
SEARCH_SIDE = 320  # pixels; a face that is too small to find at this size is too small to edit
CLOSE_UP_SIDE = 128  # pixels

# A result has seven pairs of numbers: the box's corner, its size, and the five landmarks.
POSITIONS, MIRRORED_POSITIONS = [0, 2, 3, 4, 5, 6], [0, 3, 2, 4, 6, 5]


class Detector:
    """Finds faces and their landmarks. Several threads may use it at once."""

    sha256 = SHA256
    description = "YuNet (March 2023), as published by OpenCV, with its SHA-256 checked."

    def __init__(self, weights: bytes) -> None:
        self._weights = np.frombuffer(weights, np.uint8)
        self._networks: dict[tuple[int, bool], Any] = {}
        self._lock = threading.Lock()

    def detect(self, image: Image.Image) -> list[Detection]:
        """Return every face in an upright RGB photo, the largest first."""
        scale = min(SEARCH_SIDE / max(image.size), 1)
        size = (max(round(scale * image.width), 1), max(round(scale * image.height), 1))
        rows = self._run(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2), False)
        found = [Detection.from_row(row / scale) for row in rows]
        return sorted(found, key=lambda face: -face.box.side)

    def close_up(self, image: Image.Image, box: Box) -> list[Detection]:
        """Return the face in `box` as it is found close up, and as it is found in a mirror.

        Their mean is more exact than either, and if they differ much then neither can be trusted.
        """
        bounds = around(box.centre, 1.8 * box.width, 1.6 * box.height)
        # Giving every box the same shape also undoes any stretching of the photo.
        size = (CLOSE_UP_SIDE, CLOSE_UP_SIDE)
        part = cut(image, bounds, 2 * CLOSE_UP_SIDE).resize(size, Image.Resampling.BICUBIC)
        scale = np.subtract(bounds[2:], bounds[:2]) / CLOSE_UP_SIDE
        views = []
        for mirrored in (False, True):
            points = self._run(ImageOps.mirror(part) if mirrored else part, True).reshape(-1, 7, 2)
            if mirrored:
                points[:, 0, 0] += points[:, 1, 0]
                points[:, POSITIONS, 0] = CLOSE_UP_SIDE - points[:, MIRRORED_POSITIONS, 0]
            points *= scale
            points[:, POSITIONS] += bounds[:2]
            found = [Detection.from_row(each.ravel()) for each in points]
            inside = [face for face in found if face.box.share_inside(box) > 0.4]
            views += sorted(inside, key=lambda face: -face.box.side)[:1]
        return views

    def _run(self, image: Image.Image, close_up: bool) -> np.ndarray:
        """Return a row of 14 numbers for each face."""
        # Black margins, since OpenCV gives wild results for an image of 32 pixels or fewer.
        image = image.crop((0, 0, max(image.width, 64), max(image.height, 64)))
        # A network is not safe to share between threads, and is slow to change its input's size.
        key = (threading.get_ident(), close_up)
        with self._lock:
            if key not in self._networks:
                self._networks[key] = self._create()
        network = self._networks[key]
        network.setInputSize(image.size)
        rows = network.detect(np.ascontiguousarray(np.asarray(image)[..., ::-1]))[1]
        rows = np.empty((0, 14)) if rows is None else rows[:, :14].astype(float)
        return rows[np.isfinite(rows).all(axis=1) & (rows[:, 2:4] >= 1).all(axis=1)]

    def _create(self) -> Any:
        import cv2

        # OpenCV 5 warns of a setting that its own constructor makes.
        logging = cv2.utils.logging
        level = logging.setLogLevel(logging.LOG_LEVEL_ERROR)
        try:
            size, no_config = (SEARCH_SIDE, SEARCH_SIDE), np.empty(0, np.uint8)
            return cv2.FaceDetectorYN.create("onnx", self._weights, no_config, size, MIN_SCORE)
        finally:
            logging.setLogLevel(level)


def installed() -> bool:
    """Return whether OpenCV, which runs the detector, is installed."""
    return importlib.util.find_spec("cv2") is not None


def load_detector(source: Path | None, progress: Progress) -> Detector:
    """Return the detector, from the user's copy of its file or else from Hugging Face."""
    if not installed():
        raise InputError(
            f"Finding faces needs OpenCV. Install it with {HOW_TO_INSTALL}, or name a column of "
            "boxes around the faces with box under [data]."
        )
    path = source or download(
        "the face detector",
        {"repo_id": REPO, "filename": FILE, "revision": REVISION},
        f"{SIZE / 1e6:.1f} MB, licence MIT",
        f'{URL}\nand give its path as face_detector = "FILE" under [data].',
        progress,
    )
    try:
        with path.open("rb") as file:
            weights = file.read(SIZE + 1)
    except OSError as error:
        raise InputError(f"The face detector {path} cannot be read: {error.strerror}.") from None
    if hashlib.sha256(weights).hexdigest() != SHA256:
        raise InputError(
            f"{path} does not have the pinned SHA-256 of the face detector, so it was not used. "
            f"Replace it with\n  {URL}"
        )
    return Detector(weights)
