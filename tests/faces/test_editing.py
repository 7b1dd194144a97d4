from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation
from skimage.color import rgb2lab
from support.faces import (
    BOX,
    CHEEK,
    DARK,
    HAND,
    LIGHT,
    MEDIUM,
    NECK,
    Finds,
    close_up,
    example,
    person,
)

from auditor.data.skin import STEP
from auditor.faces.boxes import Box
from auditor.faces.editing import edit, pose_gaps
from auditor.faces.finder import FaceFinder
from auditor.faces.geometry import Detection


def edited(image, change, box=BOX):
    return edit(image, FaceFinder(None).faces([example(image)], [box])[0], change)


def donor(**looks):
    return FaceFinder(None).donors([example(close_up(**looks))])[0]


def lightness(image):
    return rgb2lab(np.asarray(image))[..., 0]


@pytest.mark.parametrize("skin", [LIGHT, MEDIUM, DARK])
def test_the_face_neck_and_hand_end_two_tones_apart(skin):
    gap = lightness(edited(person(skin), "lighter")) - lightness(edited(person(skin), "darker"))
    assert [gap[CHEEK], gap[NECK], gap[HAND]] == pytest.approx([2 * STEP] * 3, abs=1)


@pytest.mark.parametrize("change", ["lighter", "darker", LIGHT, DARK])
def test_the_wall_and_the_clothes_are_untouched(change):
    image = person()
    changed = np.any(
        np.asarray(edited(image, change if isinstance(change, str) else donor(skin=change)))
        != np.asarray(image),
        axis=2,
    )
    skin = np.any(np.asarray(image) != np.asarray(person(DARK)), axis=2)
    near_skin = binary_dilation(skin, iterations=3)
    assert changed[CHEEK]
    assert not changed[~near_skin].any()
    assert image == person()


def test_a_table_of_the_skins_colour_is_untouched():
    image = person(table=MEDIUM)
    assert np.array_equal(np.asarray(edited(image, "darker"))[180:], np.asarray(image)[180:])


@pytest.mark.parametrize("own", [LIGHT, MEDIUM, DARK])
def test_donors_stay_as_far_apart_in_tone_as_they_were(own):
    tones = [(178, 132, 104), (112, 78, 60)]
    light, dark = (lightness(edited(person(own), donor(skin=tone))) for tone in tones)
    expected = -np.diff(rgb2lab(np.array(tones) / 255)[:, 0])[0]
    gap = light - dark
    assert [gap[CHEEK], gap[NECK], gap[HAND]] == pytest.approx([expected] * 3, abs=2)


@pytest.mark.parametrize("tilt", [0, 20])
def test_a_donors_eyes_land_on_the_eyes(tilt):
    image = person().rotate(tilt, Image.Resampling.BICUBIC, center=BOX.centre)
    cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    points = np.subtract(Detection.frontal(BOX).landmarks, BOX.centre) @ [[cos, -sin], [sin, cos]]
    points += BOX.centre
    found = Detection.from_row(np.array([*BOX, *points.ravel()]))
    [face] = FaceFinder(Finds(found)).faces([example(image)])
    red, black = (
        np.asarray(edit(image, face, donor(eyes=eyes)), float)[..., 0]
        for eyes in ((125, 20, 20), (25, 20, 20))
    )
    rows, columns = np.nonzero(red - black > 30)
    for side, eye in zip((columns < 95, columns >= 95), points, strict=False):
        assert [columns[side].mean() + 0.5, rows[side].mean() + 0.5] == pytest.approx(eye, abs=1.5)


def test_a_large_photo_gets_the_same_edit():
    large = person().resize((1000, 1000), Image.Resampling.BICUBIC)
    result = edited(large, donor(skin=DARK), Box(*(5 * value for value in BOX))).reduce(5)
    gap = lightness(result) - lightness(edited(person(), donor(skin=DARK)))
    assert np.abs([gap[CHEEK], gap[NECK], gap[HAND]]).max() < 2


def test_a_pose_gap_ignores_the_side_that_is_faced():
    left, right, down = (replace(donor(), pose=pose) for pose in ((-0.1, 0), (0.1, 0), (0.1, 0.05)))
    assert pose_gaps([left], [right, down])[0] == pytest.approx([0, 0.05])
