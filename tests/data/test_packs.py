"""Users' own packs, in each layout."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support import picture, read_rows, write_pack, write_table

from auditor.config import PackConfig
from auditor.data.packs import load_pack
from auditor.data.screening import screen
from auditor.data.summaries import summarise_pack
from auditor.errors import InputError
from auditor.progress import Silent


def write_photos(folder, *names):
    rng = np.random.default_rng(list(folder.name.encode()))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(rng).save(folder / name, "PNG")
    return folder


def load(path, name="tone", seed=0, **config):
    pack = load_pack(PackConfig(name=name, path=path, **config), seed, Silent())
    screen([pack], None, Silent())
    return pack


def group_by_file(pack):
    return dict(zip(pack.used.file, pack.used.group, strict=True))


def test_a_folder_for_each_group_without_the_systems_litter(tmp_path):
    write_photos(
        tmp_path, "a/1.JPG", "b/1.png", "loose.png", "a/._1.JPG", "__MACOSX/a/1.JPG", ".git/x.png"
    )
    for name in ("a/.DS_Store", "b/Thumbs.db", "b/README.txt"):
        (tmp_path / name).write_text("litter")
    pack = load(tmp_path)
    assert group_by_file(pack) == {"a/1.JPG": "a", "b/1.png": "b"}
    assert pack.rows.excluded.tolist() == ["", "", "group unknown"]
    (tmp_path / "c").mkdir()
    with pytest.raises(InputError, match="c holds no photos"):
        load(tmp_path)


def test_folders_inside_a_group_are_people(tmp_path):
    write_photos(tmp_path, "a/ann/1.png", "a/ann/2.png", "b/bo/1.png")
    assert load(tmp_path).used.subject.nunique() == 2
    assert load(tmp_path, subject=False).used.subject.nunique() == 3


def test_one_concept_against_a_pool(tmp_path):
    stripes, pool = (
        write_photos(tmp_path / "s", "1.png", "2.png"),
        write_photos(tmp_path / "p", "1.png", "x/2.png"),
    )
    pack = load(stripes, "stripes", against=pool)
    assert pack.used.group.tolist() == ["stripes"] * 2 + ["other images"] * 2
    assert pack.reference == "other images"
    with pytest.raises(InputError, match="against"):
        load(stripes)


def test_utkface(tmp_path):
    names = [
        "25_1_2_20170116174525125.jpg.chip.jpg",
        "61_0_20170109142408075.jpg",
        "44_1_4_20170116235150272.pg",
    ]
    write_photos(tmp_path, *names)
    assert group_by_file(load(tmp_path, "gender")) == dict(
        zip(names, ["Female", "Male", "Female"], strict=True)
    )
    assert group_by_file(load(tmp_path, "race")) == {names[0]: "Asian", names[2]: "Others"}
    ages = load(tmp_path, "age", groups={"young": "18-39", "older": "40-120"})
    assert group_by_file(ages) == dict(zip(names, ["young", "older", "older"], strict=True))


def test_celeba(tmp_path):
    write_photos(tmp_path / "Img" / "img_align_celeba", "01.jpg", "02.jpg", "03.jpg")
    (tmp_path / "Anno").mkdir()
    table = tmp_path / "Anno" / "list_attr_celeba.txt"
    table.write_bytes(b"3\r\nEyeglasses Male \r\n01.jpg -1  1\r\n02.jpg  1 -1\r\n03.jpg\t1\t1\r\n")
    table.with_name("identity_CelebA.txt").write_text("01.jpg 7\n02.jpg 8\n03.jpg 8\n")
    pack = load(table, "eyeglasses")
    assert group_by_file(pack) == {"01.jpg": "no", "02.jpg": "yes", "03.jpg": "yes"}
    assert pack.used.subject.tolist() == ["7", "8", "8"]


def test_fitzpatrick17k_with_merged_values(tmp_path):
    scale = {"aa": 1, "bb": 2, "cc": 4, "dd": 6, "ee": -1}
    write_photos(tmp_path / "images", *(f"{stem}.jpg" for stem in scale))
    table = write_table(
        tmp_path / "f.csv", [{"md5hash": k, "fitzpatrick_scale": v} for k, v in scale.items()]
    )
    pack = load(table, column="fitzpatrick_scale", groups={"light": [1, 2], "dark": ["5-6"]})
    assert group_by_file(pack) == {"aa": "light", "bb": "light", "dd": "dark"}
    assert pack.rows.excluded.tolist() == ["", "", "in no chosen group", "", "group unknown"]
    with pytest.raises(InputError, match='"2" in two groups'):
        load(table, column="fitzpatrick_scale", groups={"light": "1-2", "dark": "2-6"})


def test_two_columns_are_crossed(tmp_path):
    write_photos(tmp_path, "1.png", "2.png", "3.png")
    (tmp_path / "t.csv").write_text("file,sex,age\n1.png,f,old\n2.png,m,old\n3.png,m,\n")
    assert list(group_by_file(load(tmp_path / "t.csv", column=["sex", "age"])).values()) == [
        "f × old",
        "m × old",
    ]


def test_photos_are_never_taken_from_a_folder_that_might_be_the_wrong_one(tmp_path):
    write_photos(tmp_path, "train/1.png", "train/2.png", "val/1.png", "val/2.png")
    (table := tmp_path / "t.csv").write_text("file,tone\n1.PNG,a\n2.png,b\n")
    with pytest.raises(InputError, match=r"several folders.*Set `images`"):
        load(table)
    assert all(
        "/val/" in photo.location for photo in load(table, images=tmp_path / "val").used.photo
    )


def test_a_column_of_names_is_not_taken_for_groups(tmp_path):
    table = write_pack(tmp_path, {f"person {i}": (1, 0.5) for i in range(30)})
    with pytest.raises(InputError, match="30 groups among 30 photos"):
        load(table)


def test_a_limit_keeps_whole_people_whatever_the_row_order(two_groups):
    rows = [row | {"person": i // 4} for i, row in enumerate(read_rows(two_groups))]
    first, second = (
        load(write_table(two_groups.with_name("limit.csv"), order), limit=50)
        for order in (rows, rows[::-1])
    )
    assert group_by_file(first) == group_by_file(second)
    assert set(first.used.subject.value_counts()) == {4}
    assert len(first.used) == 52


def test_a_person_in_two_strata_counts_once(tmp_path):
    write_photos(tmp_path, "1.png", "2.png", "3.png", "4.png")
    (table := tmp_path / "t.csv").write_text(
        "file,tone,person,age\n1.png,a,x,20\n2.png,a,x,20\n3.png,a,x,30\n4.png,b,y,20\n"
    )
    assert load(table, match="age").rows.excluded.tolist() == [
        "",
        "",
        "person is in another stratum",
        "",
    ]


def test_images_with_no_match_are_counted_as_left_out(tmp_path):
    write_photos(tmp_path, "1.png", "2.png", "3.png")
    (table := tmp_path / "t.csv").write_text(
        "file,identity,site,id\n1.png,a,x,1\n2.png,b,x,2\n3.png,b,y,3\n"
    )
    pack = load(table, "identity", match="site")
    assert (pack.subject, len(pack.used)) == (None, 2)
    with pytest.raises(InputError, match="nothing to compare"):
        load(table, "identity", match="id")


def test_the_check_notes_confounds_and_only_those(two_groups, tmp_path):
    notes = " ".join(summarise_pack(load(two_groups), None).notes)
    assert "differ" not in notes.replace("different person", "")
    assert "about 0.44 standard deviations" in notes  # 2.8 * sqrt(2 / 80)

    shutil.copytree(two_groups.parent, tmp_path, dirs_exist_ok=True)
    rng, rows = np.random.default_rng(0), read_rows(two_groups)
    for row in rows:
        dim = row["tone"] == "dim"
        row |= {"age": rng.integers(20, 60) + 25 * dim, "coin": rng.integers(2)}
        image = Image.open(tmp_path / row["file"]).resize((32, 32) if dim else (16, 16))
        image.save(tmp_path / row["file"], "JPEG", quality=60 if dim else 95)
    pack = load(write_table(tmp_path / "labels.csv", rows))
    notes = " ".join(summarise_pack(pack, pack).notes)
    for expected in ('"age"', "resolution", "compression", "160 of its images are also evaluation"):
        assert expected in notes
    assert "coin" not in notes
