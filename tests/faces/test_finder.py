import numpy as np
import pytest
from PIL import Image
from support.faces import BOX, DARK, LIGHT, MEDIUM, Finds, close_up, example, person

from auditor.data.images import Decoding
from auditor.faces.boxes import Box
from auditor.faces.editing import edit
from auditor.faces.face import Donor, Face, Unusable
from auditor.faces.finder import FaceFinder
from auditor.faces.geometry import Detection
from auditor.store.cache import Cache

FRONTAL = Detection.frontal(BOX)


def find(image, box=None, detector=None):
    return FaceFinder(detector).faces([example(image)], [box])[0]


def with_nose_moved(pixels):
    points = np.array(FRONTAL.landmarks)
    points[2, 0] += pixels
    return Detection.from_row(np.array([*BOX, *points.ravel()]))


@pytest.mark.parametrize("skin", [LIGHT, MEDIUM, DARK])
def test_a_box_is_enough_at_any_tone(skin):
    assert 255 * np.array(find(person(skin), BOX).colour) == pytest.approx(skin)
    [donor] = FaceFinder(None).donors([example(close_up(skin=skin))])
    assert 255 * np.array(donor.colour) == pytest.approx(skin)


@pytest.mark.parametrize(
    ("image", "box", "reason"),
    [
        (person(), None, Unusable.NO_FACE),
        (person(), Box(90, 50, 15, 20), Unusable.TINY),
        (person().crop((0, 0, 1500, 1500)), BOX, Unusable.TINY),
        (person().crop((0, 0, 100, 200)), BOX, Unusable.CUT_OFF),
        (person(), Box(900, 900, 50, 66), Unusable.CUT_OFF),
        (person().convert("L"), BOX, Unusable.COLOUR),
        (person(wall=MEDIUM), BOX, Unusable.OUTLINE),
    ],
)
def test_a_photo_that_cannot_be_edited_says_why(image, box, reason):
    assert find(image, box) is reason


def test_of_several_faces_only_a_dominant_or_a_boxed_one_is_edited():
    small, alike = (Detection.frontal(Box(140, 30, w, 1.3 * w)) for w in (25, 45))
    face = find(person(), None, Finds(FRONTAL, small))
    assert (face.box, face.others) == (BOX, 1)
    assert find(person(), None, Finds(FRONTAL, alike)) is Unusable.SEVERAL
    assert find(person(), BOX, Finds(alike, FRONTAL)).box == BOX


def test_a_box_stands_where_the_detector_finds_nothing():
    assert find(person(), None, Finds()) is Unusable.NO_FACE
    assert find(person(), BOX, Finds()).box == BOX


def test_profiles_and_doubtful_landmarks_are_left_out():
    assert isinstance(find(person(), None, Finds(with_nose_moved(4))), Face)
    assert find(person(), None, Finds(with_nose_moved(12))) is Unusable.PROFILE
    assert find(person(), None, Finds(FRONTAL, mirrored=with_nose_moved(25))) is Unusable.UNCLEAR


def test_a_donor_who_is_half_hidden_is_left_out():
    clear, hidden = close_up(), close_up()
    hidden.paste((10, 10, 10), (0, 25, 26, 59))
    kept, left_out = FaceFinder(None).donors([example(clear), example(hidden)])
    assert isinstance(kept, Donor)
    assert left_out is Unusable.UNCLEAR


@pytest.mark.parametrize("follows_exif", [True, False])
def test_a_box_is_in_the_upright_photo_and_the_edit_is_as_the_model_sees_it(follows_exif):
    exif, decoding = Image.Exif(), Decoding(exif_rotation=follows_exif)
    exif[0x0112] = 6
    photo = example(person().transpose(Image.Transpose.ROTATE_90), exif=exif)
    [face] = FaceFinder(None, decoding=decoding).faces([photo], [BOX])
    expected = edit(person(), find(person(), BOX), "darker")
    if not follows_exif:
        expected = expected.transpose(Image.Transpose.ROTATE_90)
    assert np.array_equal(edit(photo.source.open(None, decoding), face, "darker"), expected)


def test_detections_are_cached_by_content(tmp_path):
    def run(detector, image):
        return FaceFinder(detector, Cache(tmp_path, 1)).faces([example(image)])[0]

    first, later = run(Finds(FRONTAL), person()), Finds(FRONTAL)
    assert (run(later, person()).key, later.calls) == (first.key, 0)
    assert run(later, person(DARK)).key != first.key
    assert later.calls == 2
