import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage import data

from auditor import InputError
from auditor.faces import detector
from auditor.faces.boxes import Box
from auditor.progress import Silent


def test_without_opencv_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(detector, "installed", lambda: False)
    with pytest.raises(InputError, match=r"concept-auditor\[faces\]"):
        detector.load_detector(None, Silent())


def test_only_the_pinned_file_is_used(monkeypatch, tmp_path):
    monkeypatch.setattr(detector, "installed", lambda: True)
    with pytest.raises(InputError, match="cannot be read"):
        detector.load_detector(tmp_path / "yunet.onnx", Silent())
    (tmp_path / "yunet.onnx").write_bytes(bytes(detector.SIZE))
    with pytest.raises(InputError, match="pinned SHA-256"):
        detector.load_detector(tmp_path / "yunet.onnx", Silent())


def test_offline_the_error_says_what_to_save(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(detector, "installed", lambda: True)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", offline)
    with pytest.raises(InputError, match=f"(?s){detector.FILE}.*face_detector"):
        detector.load_detector(None, Silent())


def test_a_close_up_maps_both_views_back_to_the_photo(monkeypatch):
    def find_red(self, image, close_up):
        """Put the landmarks around the red patch, from left to right as a detector does."""
        rows, columns = np.nonzero(np.asarray(image)[..., 0] > 190)
        left, top, right, bottom = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        points = [left, top, right, top, (left + right) / 2, top, left, bottom, right, bottom]
        return np.array([[left, top, right - left, bottom - top, *points]], float)

    monkeypatch.setattr(detector.Detector, "_run", find_red)
    image = Image.new("RGB", (300, 200))
    image.paste("red", (110, 50, 150, 110))
    views = detector.Detector(b"").close_up(image, Box(100, 45, 45, 70))
    expected = [110, 50, 40, 60, 110, 50, 150, 50, 130, 50, 110, 110, 150, 110]
    assert [view.row for view in views] == [pytest.approx(expected, abs=1)] * 2


@pytest.mark.skipif(
    not (detector.installed() and os.environ.get("YUNET_FILE")),
    reason="needs OpenCV, and the detector's file in YUNET_FILE",
)
def test_yunet_finds_the_eyes_in_a_real_photo():
    yunet = detector.load_detector(Path(os.environ["YUNET_FILE"]), Silent())
    photo = Image.fromarray(data.astronaut())
    [face] = yunet.detect(photo)
    for view in (face, *yunet.close_up(photo, face.box)):
        assert np.ravel(view.landmarks[:2]) == pytest.approx([203, 101, 247, 104], abs=6)
    assert len(yunet.detect(ImageOps.mirror(photo))) == 1
    assert yunet.detect(Image.new("RGB", (5, 400))) == []
