"""The Python API: dicts, DataFrames and Datasets in; a frame, a plot and HTML out."""

import io
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import Merit, Reader, convnet, settings
from support.advice import refusal
from support.reviews import STORED, concept, fake_record, waiver
from torch.utils.data import Subset
from torchvision import datasets, transforms

import auditor


def audit_pack(source, **keys):
    config = settings("", tcav={"layers": []}) | {
        "packs": [{"name": "tone", "path": source} | keys]
    }
    return auditor.audit(config, model=Reader(5))


@pytest.fixture(scope="module")
def frame(two_groups):
    rows = pd.read_csv(two_groups)
    return rows.assign(file=[two_groups.parent / name for name in rows.file])


class Listed(torch.utils.data.Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def pictures(frame):
    return [Image.open(io.BytesIO(file.read_bytes())) for file in frame.file]


def tensors(frame):
    return map(transforms.PILToTensor(), pictures(frame))


FORMS = {
    "paths": lambda f: f,
    "paths as the index": lambda f: f.set_index("file").rename_axis(None).astype("category"),
    "shuffled rows": lambda f: f.sample(frac=1, random_state=0),
    "pictures in a column": lambda f: f.assign(file=pd.Series(pictures(f), dtype=object)),
    "bytes in a column": lambda f: f.assign(file=f.file.map(Path.read_bytes)),
    "cells of a Hugging Face file": lambda f: f.assign(
        file=[{"bytes": p.read_bytes()} for p in f.file], tone=f.tone.str.encode("utf-8")
    ),
    "pairs": lambda f: Listed(zip(pictures(f), f.tone, strict=True)),
    "tensors": lambda f: Listed(zip(tensors(f), f.tone, strict=True)),
    "dicts": lambda f: Listed(
        {"photo": np.asarray(p), "tone": t} for p, t in zip(pictures(f), f.tone, strict=True)
    ),
}


@pytest.fixture(scope="module")
def from_file(two_groups):
    return audit_pack(two_groups).tcav[-1]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_data_in_memory_gives_what_the_file_gives(frame, from_file, form):
    record = audit_pack(FORMS[form](frame))
    row = record.tcav[-1]
    assert (row.id, row.verdict, row.rank_gap) == (
        from_file.id,
        "flagged",
        pytest.approx(from_file.rank_gap),
    )
    assert row.effect == pytest.approx(from_file.effect)
    assert record.config["packs"][0]["path"] in ("the DataFrame", "the Listed")


@pytest.mark.slow
def test_an_image_folder_is_read_from_its_files_and_a_subset_keeps_to_its_rows(
    frame, from_file, tmp_path
):
    for file, tone in frame.itertuples(index=False):
        (tmp_path / tone).mkdir(exist_ok=True)
        (tmp_path / tone / file.name).write_bytes(file.read_bytes())
    folder = datasets.ImageFolder(tmp_path, transforms.ToTensor())
    assert audit_pack(folder).tcav[-1].effect == pytest.approx(from_file.effect)
    part = audit_pack(Subset(Subset(folder, range(0, 160, 2)), range(10, 80)))
    assert {g.group: g.used for g in part.packs[0].groups} == {"bright": 30, "dim": 40}


def test_an_image_folder_that_changes_its_labels_is_read_item_by_item(frame, tmp_path):
    for file, tone in frame[:130].itertuples(index=False):
        (tmp_path / tone).mkdir(exist_ok=True)
        (tmp_path / tone / file.name).write_bytes(file.read_bytes())

    class Swapped(datasets.ImageFolder):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, 1 - label

    sizes = frame[:130].tone.value_counts()
    assert sizes.dim != sizes.bright
    transformed = datasets.ImageFolder(tmp_path, target_transform=lambda label: 1 - label)
    for folder in (Swapped(tmp_path), transformed):
        groups = audit_pack(folder).packs[0].groups
        assert {g.group: g.used for g in groups} == {"0": sizes.dim, "1": sizes.bright}


def test_jpegs_saved_twice_are_one_person_though_they_come_decoded():
    rng, items = np.random.default_rng(0), []
    for person in range(40):
        image = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype="u1")).resize((64, 64))
        for quality in (85, 95):
            image.save(file := io.BytesIO(), "JPEG", quality=quality)
            items.append((np.asarray(Image.open(file)), "ab"[person % 2]))
    groups = audit_pack(Listed(items)).packs[0].groups
    assert [(group.used, group.subjects) for group in groups] == [(40, 20)] * 2


def test_what_cannot_be_read_is_named(frame):
    assert "preprocessed already" in refusal(
        lambda: audit_pack(Listed((x / 255, 0) for x in tensors(frame)))
    )
    assert "not generator" in refusal(lambda: audit_pack(row for row in ()))
    assert 'the DataFrame has no column "tone"' in refusal(lambda: audit_pack(frame[["file"]]))
    assert "must return a dict" in refusal(
        lambda: audit_pack(Listed((x, 0, 1) for x in tensors(frame)))
    )


def test_missing_values_in_a_frame_are_unknown(frame):
    labels = pd.array([None] * 10 + [0, 1] * 75, "Int64")
    data = {
        "path": frame.assign(label=labels, tone=frame.tone.mask(frame.index < 5)),
        "groups": "tone",
    }
    [summary] = auditor.audit(settings("", data=data), model=Merit(0)).outcome_overview.summaries
    assert (summary.unknown, summary.unlabelled) == (5, 10)


def test_drift_takes_frames(frame, two_groups):
    config = settings(two_groups, tcav={"targets": [1]})
    assert not any(s.shifted for s in auditor.drift(config, frame, frame, model=convnet(2)).shifts)


@pytest.fixture(scope="module")
def record():
    groups = {"<b>$x^$": (100, 400), "b": (240, 400), "c": (1, 2)}
    return fake_record([concept(0.6)], groups, waivers=[waiver(concept(0).id, {"rank_gap": 30})])


def test_the_frame_has_one_row_a_finding(record):
    frame = record.to_frame()
    assert {*frame.index} == {row.id for row in record.deciding}
    assert frame.verdict.tolist() == ["flagged"] * 2 + ["inconclusive"] * 2
    assert frame.waived.tolist() == [True, False, False, False]
    row = frame.iloc[1]
    assert (row.versus, row.value, row.value_versus, row.gap) == (
        "b",
        0.25,
        0.6,
        pytest.approx(0.35),
    )
    assert row.gap_low < row.gap < row.gap_high
    assert frame[frame.group == "c"].value.isna().all()


def test_the_plot_draws_each_gap_and_keeps_names_as_text(record):
    figure = record.plot()
    figure.savefig(io.BytesIO(), format="png")  # a name read as mathematics would fail here
    [ax] = figure.axes
    assert ax.get_yticklabels()[0].get_text().startswith("<b>$x^$ vs b")
    assert ax.lines[0].get_xdata() == pytest.approx([35])
    assert len(record.plot(1).axes[0].get_yticks()) == 1


def test_a_record_has_a_short_repr_and_escaped_html(record):
    assert re.fullmatch(
        r"<AuditRecord of '.*': flagged \(2 flagged, 2 inconclusive, 0 clear\)>", str(record)
    )
    page = record._repr_html_()
    assert ("&lt;b&gt;$x^$" in page, "<b>$x" in page, "flagged, waived" in page) == (
        True,
        False,
        True,
    )


def test_a_record_of_format_1_has_a_frame_a_plot_and_html():
    old = auditor.AuditRecord.load(STORED)
    frame = old.to_frame()
    assert frame.index.is_unique
    assert f"{(frame.verdict == 'flagged').sum()} flagged" in repr(old)
    assert len(old.plot().axes) == 2
    assert "Verdict: flagged" in old._repr_html_()


def test_integer_classes_take_the_names_in_a_datasets_features(frame, from_file):
    dataset = Listed(
        {"image": p, "tone": int(t == "bright")}
        for p, t in zip(pictures(frame), frame.tone, strict=True)
    )
    dataset.features = {"image": object(), "tone": SimpleNamespace(names=["dim", "bright"])}
    row = audit_pack(dataset).tcav[-1]
    assert (row.id, row.effect) == (from_file.id, pytest.approx(from_file.effect))


def test_of_two_columns_of_photos_the_one_to_audit_must_be_named(frame, from_file):
    both = frame.assign(overlay=pd.Series(pictures(frame)[::-1], dtype=object))
    assert "Set `file`" in refusal(lambda: audit_pack(both))
    assert audit_pack(both, file="file").tcav[-1].effect == pytest.approx(from_file.effect)
    assert audit_pack(both, file="overlay").tcav[-1].effect == pytest.approx(-from_file.effect)


def test_people_in_the_index_are_kept(frame):
    record = audit_pack(frame.assign(person_id=frame.index // 4).set_index("person_id"))
    assert record.tcav[-1].subjects_group == 20
