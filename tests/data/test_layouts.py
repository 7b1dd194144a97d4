"""Photos and labels as data sets and labelling tools lay them out, and who is in them."""

import json
import ntpath

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import RECORDS, Reader, picture, run
from support.advice import advised, refusal

from auditor.config import AuditConfig
from auditor.data import locate
from auditor.data.images import Photo
from auditor.data.loading import load_data
from auditor.data.screening import screen
from auditor.progress import Silent

NAMES = [f"p{i}.png" for i in range(12)]
SEXES = ["f", "m"] * 6


def write_photos(folder, names=NAMES):
    for i, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(np.random.default_rng([i, *str(folder).encode()])).save(folder / name)


def load(path, screened=True, **keys):
    config = AuditConfig.parse({"data": {"path": path, "groups": ["sex"]} | keys})
    data = load_data(config.data)
    if screened:
        screen([], data, Silent())
    return data


def assert_all_found(data):
    assert data.used.group.tolist() == SEXES
    assert [p.location.rpartition("/")[2] for p in data.used.photo] == NAMES


def test_a_hugging_face_image_folder_with_splits(tmp_path):
    for split, part in (("test", slice(6)), ("train", slice(6, None))):
        write_photos(tmp_path / split, NAMES[part])
        rows = (
            {"file_name": n, "sex": s, "label": ["a", "b"]}
            for n, s in zip(NAMES[part], SEXES, strict=False)
        )
        (tmp_path / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)) + "\n")
    assert_all_found(data := load(tmp_path))
    assert set(data.used.label) == {"a;b"}
    assert (
        len(load(tmp_path / "test").used)
        == len(load(tmp_path / "test" / "metadata.jsonl").used)
        == 6
    )


def label_studio_task(name, *choices):
    results = (
        [{"from_name": "sex", "type": "choices", "value": {"choices": [c]}}] for c in choices
    )
    return {"id": 1, "data": {"image": name}, "annotations": [{"result": r} for r in results]}


@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/3/0a1b2c3d-{}",
        "/data/local-files/?d=my%20set/{}",
        "s3://bucket/a/{}",
        "C:\\old\\{}",
    ],
)
def test_label_studios_exports(tmp_path, url):
    write_photos(tmp_path / "photos")
    rows = [{"image": url.format(name), "sex": sex} for name, sex in zip(NAMES, SEXES, strict=True)]
    (tmp_path / "min.json").write_text(json.dumps(rows))
    (tmp_path / "full.json").write_text(
        json.dumps([label_studio_task(r["image"], r["sex"], r["sex"]) for r in rows])
    )
    pd.DataFrame(rows).to_csv(tmp_path / "export.csv", index=False)
    for name in ("min.json", "full.json", "export.csv"):
        assert "Set `images`" in refusal(lambda name=name: load(tmp_path / name))
        assert_all_found(load(tmp_path / name, images=tmp_path / "photos"))


def test_labels_on_which_people_disagree_are_unknown(tmp_path):
    write_photos(tmp_path)
    (tmp_path / "full.json").write_text(
        json.dumps(
            [label_studio_task(name, "f", sex) for name, sex in zip(NAMES, SEXES, strict=True)]
        )
    )
    assert load(tmp_path / "full.json").used.group.tolist() == ["f", "unknown"] * 6


def test_cvat_and_fiftyone(tmp_path):
    write_photos(tmp_path / "data")
    tag = '<image name="{}"><tag label="ok"><attribute name="sex">{}</attribute></tag></image>'
    (tmp_path / "annotations.xml").write_text(
        f"<annotations>{''.join(map(tag.format, NAMES, SEXES))}</annotations>"
    )
    assert_all_found(load(tmp_path / "annotations.xml"))
    labels = {name.removesuffix(".png"): i % 2 for i, name in enumerate(NAMES)}
    (tmp_path / "labels.json").write_text(json.dumps({"classes": ["f", "m"], "labels": labels}))
    assert_all_found(load(tmp_path / "labels.json", groups=["label"]))
    (tmp_path / "coco.json").write_text('{"images": [], "annotations": [], "categories": []}')
    assert "COCO" in refusal(lambda: load(tmp_path / "coco.json"))


@pytest.mark.parametrize(
    ("header", "row", "groups"),
    [
        (",sex\n", "{},{}", "sex"),
        ("Image Index;sex\n", "{};{}", "sex"),
        ("", "{} {}", "label"),
        ("", "{},{}", "label"),
    ],
)
def test_file_names_under_any_header_or_none(tmp_path, header, row, groups):
    write_photos(tmp_path)
    (tmp_path / "list.txt").write_text(header + "\n".join(map(row.format, NAMES, SEXES)))
    assert_all_found(load(tmp_path / "list.txt", groups=[groups]))


def write_labels(folder, files=NAMES, name="labels.csv", **columns):
    pd.DataFrame({"file": files} | (columns or {"sex": SEXES})).to_csv(folder / name, index=False)
    return folder / name


def test_photos_in_two_folders_and_labels_in_two_tables(tmp_path):
    write_photos(tmp_path / "part_1", NAMES[:5])
    write_photos(tmp_path / "part_2", NAMES[5:])
    stems = [name.removesuffix(".png") for name in NAMES]
    other = write_labels(tmp_path, NAMES[::-1], "meta.csv", sex=SEXES[::-1])
    assert_all_found(load(write_labels(tmp_path, stems, label=[0] * 12), join=other))
    write_photos(tmp_path / "masks")
    assert "several folders" in refusal(lambda: load(write_labels(tmp_path)))


def test_a_missing_photo_is_never_taken_from_another_split(tmp_path):
    write_photos(tmp_path / "val")
    assert "are not in" in refusal(
        lambda: load(write_labels(tmp_path, [f"train/{name}" for name in NAMES]))
    )


def test_a_set_that_was_only_partly_downloaded(tmp_path):
    write_photos(tmp_path, NAMES[:4])
    table = write_labels(tmp_path)
    data = load(table, allow_missing=advised(refusal(lambda: load(table)), "allow_missing"))
    assert (len(data.used), len(data.lost)) == (4, 8)


def test_bare_names_are_found_with_windows_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(locate.os, "path", ntpath)
    folders = locate._by_folder(["a.png", "sub/b.png", "C:/photos/c.png"])
    monkeypatch.undo()
    assert {folder: [*names] for folder, names in folders.items()} == {
        "": ["a.png"],
        "sub": ["b.png"],
        "C:/photos": ["c.png"],
    }


def test_heic():
    """The file is one plain colour. The library that reads it cannot write it."""
    image = Photo(str(RECORDS / "red.heic")).open()
    assert image.getpixel((8, 8)) == pytest.approx((200, 30, 30), abs=4)


# People

PEOPLE = np.repeat(np.arange(40), 3)


def count_people(tmp_path, files, keys=None, **columns):
    (tmp_path / files[0]).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / files[0]).touch()
    table = write_labels(tmp_path, files, **{"sex": np.array(["f", "m"])[PEOPLE % 2]} | columns)
    subjects = load(table, screened=False, **keys or {}).rows.subject
    return subjects.nunique() if subjects.any() else None


@pytest.mark.parametrize(
    "path",
    [
        "train/patient{p:05}/study{i}/view1.jpg",
        "files/p1{q}/p1000{p:02}/s{i}/a.jpg",
        "n{p:06}/{i}_01.jpg",
        "lfw/{name}/{name}_{i:04}.jpg",
        "{name}_{i:04}.jpg",
        "{p:08}_{i:03}.png",
        "person{p}_virus_{i}.jpeg",
        "sub-{p:02}_ses-{i}.png",
        "s{i}/u{p:03}.png",
        "{name}_jpg.rf.{i:032x}.jpg",
        "{sex}/person{half}/{i}.jpg",
    ],
)
def test_people_who_are_named_only_in_paths(tmp_path, path):
    parts = (
        {
            "p": p,
            "i": i,
            "q": p // 9,
            "sex": p % 2,
            "half": p // 2,
            "name": "Ann_" + chr(97 + p % 20) + chr(97 + p // 20),
        }
        for i, p in enumerate(PEOPLE)
    )
    assert count_people(tmp_path, [path.format(**fields) for fields in parts]) == 40


@pytest.mark.parametrize(
    "path", ["user1/{i}.jpg", "{sex}/img_{i}.jpg", "job{job}/{i}.jpg", "person_{i}.jpg"]
)
def test_other_folders_and_numbers_are_not_people(tmp_path, path):
    files = [path.format(i=i, sex=p % 2, job=i % 23) for i, p in enumerate(PEOPLE)]
    assert count_people(tmp_path, files) is None


@pytest.mark.parametrize(
    "column", ["PatientID", "Patient No.", "MRN", "lesion_id", "candidate-id", "subj", "Name"]
)
def test_people_under_other_column_names(tmp_path, column):
    files = [f"{i}.jpg" for i in range(120)]
    assert count_people(tmp_path, files, **{column: PEOPLE}) == 40
    assert count_people(tmp_path, files, {"subject": False}, **{column: PEOPLE}) is None


def test_folders_that_each_number_their_photos_from_zero_share_no_people(tmp_path):
    files = [f"{p % 2}/{np.sum(PEOPLE[:i] % 2 == p % 2)}.jpg" for i, p in enumerate(PEOPLE)]
    assert count_people(tmp_path, files) is None


def test_of_several_columns_the_person_is_chosen(tmp_path):
    files = [f"{i}.jpg" for i in range(120)]
    assert count_people(tmp_path, files, user_id=PEOPLE // 4, face_id=PEOPLE) == 40  # albums
    assert count_people(tmp_path, files, lesion_id=np.arange(120) // 2, patient_id=PEOPLE) == 40
    assert (
        count_people(
            tmp_path,
            [f"x{i}y{p}.jpg" for i, p in enumerate(PEOPLE)],
            {"subject_pattern": r"y(\d+)"},
        )
        == 40
    )


@pytest.mark.slow
def test_a_patient_who_is_only_in_the_path_raises_no_false_alarm(tmp_path):
    rng, files = np.random.default_rng(0), []
    for patient, red in enumerate(np.r_[np.linspace(0.3, 0.64, 12), np.linspace(0.38, 0.72, 12)]):
        for study in range(25):
            files.append(f"patient{patient:05}/study{study}/view1.png")
            (tmp_path / files[-1]).parent.mkdir(parents=True)
            picture(rng, red, 0.005).save(tmp_path / files[-1])
    table = write_labels(tmp_path, files, tone=np.repeat(["a", "b"], 300))
    assert run(Reader(9), table, {"subject": False}).verdict == "flagged"
    record = run(Reader(9), table)
    assert (record.verdict, record.tcav[-1].subjects_group) == ("inconclusive", 12)
    assert "patient0" not in record.dump().decode()


def test_copies_are_one_person_though_each_row_has_its_own_id(tmp_path):
    files = []
    for i in range(12):
        image = Image.fromarray(np.random.default_rng(i).integers(256, size=(4, 4, 3), dtype="u1"))
        for side in (64, 96):
            image.resize((128, 128)).resize((side, side)).save(tmp_path / f"{side}x{i}.jpg")
            files.append(f"{side}x{i}.jpg")
    table = write_labels(tmp_path, files, sex=np.repeat(SEXES, 2), face_id=range(24))
    assert load(table).used.subject.nunique() == 12


@pytest.mark.parametrize("placeholder", ["0", "-1", "ANONYMOUS", "none"])
def test_many_people_under_a_placeholder_id_are_not_one_person(tmp_path, placeholder):
    files, ids = [f"{i}.jpg" for i in range(120)], [*map(str, PEOPLE[:60] + 1)]
    assert (
        count_people(tmp_path, files, patient_id=ids + [placeholder] * 60) == 21
    )  # with the blank
    data = load(tmp_path / "labels.csv", screened=False)
    assert ((data.rows.subject == "").sum(), data.notes[0][:3]) == (60, "50%")
    message = refusal(lambda: count_people(tmp_path, files, patient_id=ids + ["walk-in"] * 60))
    assert (
        count_people(
            tmp_path,
            files,
            {"subject": advised(message, "subject")},
            patient_id=ids + ["walk-in"] * 60,
        )
        == 21
    )


def test_a_column_that_only_sounds_like_people_is_doubted(tmp_path):
    files, kinds = [f"{i}.jpg" for i in range(120)], ["portrait", "selfie"] * 60
    assert count_people(tmp_path, files, subject=kinds, person_id=range(120)) == 120
    assert "very few values" in refusal(lambda: count_people(tmp_path, files, subject=kinds))
    assert "rounded" in refusal(lambda: count_people(tmp_path, files, MRN=["1.2345E+11"] * 120))
    assert count_people(tmp_path, [f"batch_{p}/{i}.jpg" for i, p in enumerate(PEOPLE)]) is None


def test_people_who_would_be_counted_too_often_are_found_or_named(tmp_path):
    files = [f"{i}.jpg" for i in range(120)]
    assert (
        count_people(
            tmp_path, files, person=[f"{p + 1:0{i % 3 + 1}}" for i, p in enumerate(PEOPLE)]
        )
        == 40
    )
    in_paths = [f"patient{p}/{i}.jpg" for i, p in enumerate(PEOPLE)]
    assert count_people(tmp_path, in_paths, lesion_id=PEOPLE * 2 + (np.arange(120) % 3 == 0)) == 40
    assert (
        count_people(
            tmp_path, [f"{p}_{('left', 'right', 'side')[i % 3]}.jpg" for i, p in enumerate(PEOPLE)]
        )
        == 40
    )
    assert count_people(tmp_path, files, worker=PEOPLE) is None
    assert '"worker" repeats' in load(tmp_path / "labels.csv", screened=False).notes[0]
