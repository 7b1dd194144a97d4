"""Photos as people really save them."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageFile
from support import Merit, Reader, read_rows, run, write_pack, write_table

from auditor.data.images import Photo, scan
from auditor.errors import InputError

y, x = np.mgrid[:24, :32]
CLEAN = Image.fromarray(np.dstack([x * 7, y * 9, 255 - x * 5]).astype(np.uint8))
GREY = CLEAN.convert("L")
ROTATED = Image.Exif()
ROTATED[0x0112] = 6


@pytest.mark.parametrize(
    ("name", "image", "options", "expected", "error"),
    [
        ("rotated.png", CLEAN.rotate(90, expand=True), {"exif": ROTATED}, CLEAN, 0),
        ("rotated.JPG", CLEAN.rotate(90, expand=True), {"exif": ROTATED, "quality": 98}, CLEAN, 3),
        ("rotated.tif", CLEAN.rotate(90, expand=True), {"exif": ROTATED}, CLEAN, 0),
        ("cmyk.jpg", CLEAN.convert("CMYK"), {"quality": 98}, CLEAN, 3),
        ("palette.png", CLEAN.quantize(), {}, CLEAN, 4),
        ("alpha.png", CLEAN.convert("RGBA"), {}, CLEAN, 0),
        ("grey.png", GREY, {}, GREY, 0),
        ("grey-alpha.png", GREY.convert("LA"), {}, GREY, 0),
        ("photo.webp", CLEAN, {"lossless": True}, CLEAN, 0),
        ("photo.tiff", CLEAN, {}, CLEAN, 0),
        ("deep.png", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), {}, GREY, 0),
        ("deep.tif", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), {}, GREY, 0),
        ("float.tif", Image.fromarray(np.asarray(GREY).astype(np.float32) / 255), {}, GREY, 0),
        ("misnamed.jpg", CLEAN, {"format": "PNG"}, CLEAN, 0),
        ("clear.png", Image.new("RGBA", (4, 4), (9, 9, 9, 0)), {}, Image.new("L", (4, 4), 255), 0),
    ],
)
def test_any_format_reads_as_the_clean_file(tmp_path, name, image, options, expected, error):
    image.save(tmp_path / name, **options)
    read = Photo(str(tmp_path / name)).open()
    assert (read.mode, read.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(read, float) - np.asarray(expected.convert("RGB"))).mean() <= error


def test_an_oversized_image_is_refused_from_its_header(tmp_path):
    Image.new("1", (10_000, 9_000)).save(tmp_path / "huge.png")
    (tmp_path / "huge.png").write_bytes((tmp_path / "huge.png").read_bytes()[:200])
    Image.new("L", (1, 5_000)).save(tmp_path / "sliver.png")
    assert {scan(Photo(str(path))).problem for path in tmp_path.iterdir()} == {"oversized"}


@pytest.mark.parametrize("lenient", [False, True])
def test_a_large_truncated_jpeg_is_caught_however_pillow_is_set(tmp_path, monkeypatch, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    table = write_pack(tmp_path, {"a": (12, 0.4), "b": (12, 0.6)})
    CLEAN.resize((2400, 1800)).save(whole := tmp_path / "photo0.png", "JPEG")
    (tmp_path / "photo1.png").write_bytes(whole.read_bytes()[:-500])
    record = run(Reader(1), table, tcav={"layers": []})
    assert record.packs[0].groups[0].excluded == {"unreadable": 1}
    assert ImageFile.LOAD_TRUNCATED_IMAGES is lenient


def test_faults_are_counted_by_group_and_totals_add_up(tmp_path):
    table = write_pack(tmp_path, {"a": (40, 0.4), "b": (40, 0.6)})
    (tmp_path / "photo0.png").write_bytes((tmp_path / "photo0.png").read_bytes()[:300])
    (tmp_path / "photo1.png").write_text("<html>404</html>")
    (tmp_path / "photo40.png").unlink()
    shutil.copy(tmp_path / "photo2.png", tmp_path / "conflict.png")
    Image.open(tmp_path / "photo41.png").save(tmp_path / "resaved.tiff")
    rows = read_rows(table)
    rows[3]["tone"] = " "
    rows += [
        {"file": name, "tone": "b"} for name in ("conflict.png", "resaved.tiff", "photo42.png", "")
    ]
    record = run(Reader(5), write_table(table, rows), tcav={"layers": []})
    assert [(g.group, g.listed, g.used, g.excluded) for g in record.packs[0].groups] == [
        ("a", 39, 36, {"same photo with different labels": 1, "unreadable": 2}),
        ("b", 44, 39, {"duplicate": 2, "file missing": 2, "same photo with different labels": 1}),
        (None, 1, 0, {"group unknown": 1}),
    ]
    assert (record.tcav[0].n_versus, record.tcav[0].n_group) == (36, 39)
    assert len(record._annex.exclusions) == 9
    assert ".png" not in record.model_dump_json()


def test_too_many_faults_stop_the_audit(tmp_path):
    table = write_pack(tmp_path, {"a": (20, 0.4), "b": (20, 0.6)})
    for i in range(5):
        (tmp_path / f"photo{i}.png").unlink()
    with pytest.raises(InputError, match=r"5 of the 40 .* 10%.*photo0\.png \(file missing\)"):
        run(Reader(5), table)


@pytest.mark.slow
def test_a_group_whose_files_are_all_lost_still_stands_in_the_way_of_clear(many_people):
    assert run(Merit(0), many_people).verdict == "clear"
    rows = [*read_rows(many_people), {"file": "gone.png", "tone": "c"}]
    assert (
        run(Merit(0), write_table(many_people.with_name("gone.csv"), rows)).verdict
        == "inconclusive"
    )
