"""Rendering a face with lighter and darker skin."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw, ImageOps
from scipy import ndimage
from skimage.color import rgb2lab
from support import SHARED

from auditor.data.skin import MONK_TONES, STEP, render, usable

FAIRFACE = SHARED / "fairface" / "train"
BACKGROUND, HAIR, SKIN, EYES, IRISES, LIPS, TEETH = range(7)


def draw_face(skin: str, background: str = "#5078a0") -> tuple[Image.Image, np.ndarray]:
    """A shaded, slightly noisy face, and the part that each of its pixels belongs to."""
    canvas = Image.new("L", (224, 224), BACKGROUND)
    draw = ImageDraw.Draw(canvas)
    draw.ellipse((26, -10, 198, 130), HAIR)
    draw.ellipse((38, 26, 186, 214), SKIN)
    for x in (80, 144):
        draw.ellipse((x - 17, 68, x + 17, 86), EYES, outline=IRISES, width=2)
        draw.ellipse((x - 6, 70, x + 6, 84), IRISES)
    draw.ellipse((82, 150, 142, 178), LIPS)
    draw.rectangle((92, 157, 132, 170), TEETH, outline=IRISES, width=2)
    parts = np.asarray(canvas)

    colours = [background, "#0e0d0f", skin, "#e8eaee", "#0a0808", "#8c4040", "#eeeeea"]
    rgb = np.array([ImageColor.getrgb(colour) for colour in colours], dtype=float)[parts]
    rgb *= np.linspace(0.96, 1.01, 224)[None, :, None]
    rgb += np.random.default_rng(0).normal(0, 1, rgb.shape)
    return Image.fromarray(rgb.clip(0, 255).round().astype(np.uint8)), parts


def inside(parts: np.ndarray, part: int, margin: int = 2) -> np.ndarray:
    region = ndimage.binary_erosion(parts == part, iterations=margin, border_value=1)
    assert region.any()
    return region


def lab(image: Image.Image, region: np.ndarray) -> np.ndarray:
    return rgb2lab(np.asarray(image)[region])


def test_the_step_is_the_scales_mean_spacing() -> None:
    # The end swatches have L* 94.2 and 14.6.
    assert pytest.approx((94.2 - 14.6) / 9, abs=0.02) == STEP


@pytest.mark.slow
@pytest.mark.parametrize("tone", MONK_TONES)
def test_all_the_skin_of_a_pair_is_two_steps_apart(tone: str) -> None:
    face, parts = draw_face(tone)
    skin = inside(parts, SKIN, margin=4)
    gap = (lab(render(face, "lighter"), skin) - lab(render(face, "darker"), skin))[:, 0]
    assert usable(face)
    assert np.percentile(gap, [5, 50, 95]) == pytest.approx(2 * STEP, rel=0.1)


@pytest.mark.parametrize("tone", MONK_TONES[4:9])
def test_away_from_black_and_white_each_side_moves_one_step_and_keeps_its_hue(tone: str) -> None:
    face, parts = draw_face(tone)
    skin = inside(parts, SKIN, margin=4)
    lightness, a, b = lab(face, skin).mean(axis=0)
    for image, step in ((render(face, "lighter"), STEP), (render(face, "darker"), -STEP)):
        new_lightness, new_a, new_b = lab(image, skin).mean(axis=0)
        assert new_lightness - lightness == pytest.approx(step, abs=0.5)
        assert np.arctan2(new_b, new_a) == pytest.approx(np.arctan2(b, a), abs=np.radians(5))


@pytest.mark.parametrize(("tone", "sign"), [(MONK_TONES[3], 1), (MONK_TONES[7], -1)])
def test_darkening_enriches_light_skin_and_dulls_dark_skin_as_the_scale_does(
    tone: str, sign: int
) -> None:
    face, parts = draw_face(tone)
    before, after = (
        np.hypot(*lab(image, inside(parts, SKIN)).mean(axis=0)[1:])
        for image in (face, render(face, "darker"))
    )
    assert sign * (after - before) > 2


@pytest.mark.parametrize("tone", MONK_TONES)
def test_eyes_teeth_hair_and_background_are_unchanged(tone: str) -> None:
    face, parts = draw_face(tone)
    for image in (render(face, "lighter"), render(face, "darker")):
        change = np.abs(np.asarray(image, dtype=int) - np.asarray(face))
        worst = {
            name: change[inside(parts, part)].max()
            for name, part in [
                ("eyes", EYES),
                ("irises", IRISES),
                ("teeth", TEETH),
                ("hair", HAIR),
                ("background", BACKGROUND),
            ]
        }
        assert worst == dict.fromkeys(worst, 0)


def test_a_skin_coloured_object_apart_from_the_face_is_unchanged() -> None:
    face, _ = draw_face(MONK_TONES[5])
    box = (0, 130, 22, 170)
    face.paste(MONK_TONES[5], box)
    assert render(face, "darker").crop(box).tobytes() == face.crop(box).tobytes()


def test_rendering_is_repeatable_across_threads_and_keeps_the_size() -> None:
    face = draw_face(MONK_TONES[6])[0].resize((150, 190))
    original = face.tobytes()
    expected = render(face, "lighter")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: render(face, "lighter").tobytes(), range(8)))
    assert (expected.mode, expected.size) == ("RGB", (150, 190))
    assert set(results) == {expected.tobytes()}
    assert face.tobytes() == original != expected.tobytes()


def test_photos_with_no_honest_pair_are_unusable() -> None:
    face, _ = draw_face(MONK_TONES[5])
    grey = face.convert("L")
    spoilt = {
        "grey": grey,
        "sepia": ImageOps.colorize(grey, "#201408", "#ffe8c8"),
        "blue light": Image.blend(face, Image.new("RGB", face.size, "blue"), 0.4),
        "orange light": Image.fromarray((np.asarray(face) * [1, 0.7, 0.2]).astype(np.uint8)),
        "blown out": face.point(lambda value: min(255, 1.8 * value)),
        "unlit": face.point(lambda value: value / 4),
        "no skin": draw_face("#40a050")[0],
    }
    assert [name for name, image in spoilt.items() if usable(image)] == []


@pytest.mark.parametrize("colour", ["black", "white", "yellow", "blue", "#202000"])
@pytest.mark.parametrize("size", [(1, 1), (64, 48)])
def test_a_blank_image_is_unusable_but_renders_without_warnings(
    colour: str, size: tuple[int, int]
) -> None:
    blank = Image.new("RGB", size, colour)
    assert not usable(blank)
    assert render(blank, "lighter").size == render(blank, "darker").size == size


def test_an_unknown_direction_is_refused() -> None:
    with pytest.raises(ValueError, match="'lighter' or 'darker', not 'paler'"):
        render(draw_face(MONK_TONES[0])[0], "paler")  # type: ignore[arg-type]


@pytest.mark.slow
@pytest.mark.skipif(not FAIRFACE.is_dir(), reason="needs the FairFace sample in ../shared/data")
def test_real_pairs_differ_on_the_cheeks_and_not_in_the_corners() -> None:
    cheeks, corners = np.zeros((2, 224, 224), dtype=bool)
    cheeks[100:135, np.r_[58:88, 136:166]] = True
    corners[np.ix_(np.r_[:16, 208:224], np.r_[:16, 208:224])] = True
    paths = sorted(FAIRFACE.glob("*.jpg"))[::20]
    gaps = []
    for path in paths:
        with Image.open(path) as face:
            if usable(face):
                lighter, darker = render(face, "lighter"), render(face, "darker")
                gaps.append(
                    [(lab(lighter, at) - lab(darker, at))[:, 0].mean() for at in (cheeks, corners)]
                )
    cheek_gap, corner_gap = np.mean(gaps, axis=0)
    assert len(gaps) > 0.75 * len(paths)
    assert cheek_gap == pytest.approx(2 * STEP, rel=0.1)
    assert abs(corner_gap) < 0.01 * cheek_gap
