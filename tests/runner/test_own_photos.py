"""Audits within the user's own photos, on drawn scenes and models with planted answers."""

import base64
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageColor
from skimage.color import lab2rgb, rgb2lab
from support.faces import Finds
from support.own_photos import CHEEKS, WALL, Reads, settings, write_close_ups, write_scenes
from typer.testing import CliRunner

import auditor
from auditor.cli import app
from auditor.data.skin import MONK_TONES
from auditor.explain import explain
from auditor.faces import detector
from auditor.faces.boxes import Box
from auditor.faces.edited import EditedPhoto
from auditor.faces.finder import FaceFinder
from auditor.faces.geometry import Detection
from auditor.report.averaged_maps import choose_maps

pytestmark = pytest.mark.slow
FIND_FACE = FaceFinder._face
SKIN = {"name": "skin_tone", "within": "data"}
TONES = np.array([ImageColor.getrgb(tone) for tone in MONK_TONES]) / 255


@pytest.fixture(scope="module", autouse=True)
def no_detector():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detector, "installed", lambda: False)
        # The audits share their faces and edits, which take most of the time.
        finder = FaceFinder(None)
        for name in ("_face", "_donor"):
            patch.setattr(FaceFinder, name, staticmethod(cache(getattr(finder, name))))
        patch.setattr(EditedPhoto, "open", cache(EditedPhoto.open))
        yield


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 40)


@pytest.fixture(scope="module")
def more_scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("more"), 120)


@pytest.fixture(scope="module")
def gender(tmp_path_factory):
    return {"name": "gender", "source": write_close_ups(tmp_path_factory.mktemp("faces"), 56)}


@pytest.fixture(scope="module")
def unasked(scenes, gender):
    sections = {"tcav": {"layers": ["hidden"]}, "attribution": {"samples": 2, "in_report": True}}
    config = settings(scenes, gender, policy={"min_coverage": 0.95}, **sections)
    return auditor.audit(config, model=Reads(weight=-10))


class NoticesEdits(Reads):
    """Reads the wall, and adds 3 for any photo that is not one of the originals."""

    def __init__(self, scenes):
        super().__init__(weight=0)
        pixels = np.stack([Image.open(path) for path in sorted(scenes.parent.glob("*.bmp"))])
        self.register_buffer("known", self.pool(torch.tensor(pixels).permute(0, 3, 1, 2) / 255))

    def forward(self, x):
        distance = torch.cdist(self.pool(x), self.known, p=1).amin(1, keepdim=True)
        return super().forward(x) + 3 * (distance > 1) - 3


def audit_both(scenes, gender, model):
    record = auditor.audit(settings(scenes, SKIN, gender | {"within": "data"}), model=model)
    assert [row.attribute for row in record.tcav] == ["skin_tone", "gender"]
    return record


def test_a_model_that_reads_the_cheeks_is_flagged_with_the_right_sign_and_size(scenes, gender):
    tone, donors = audit_both(scenes, gender, Reads(weight=10)).tcav
    assert (tone.verdict, tone.group, donors.verdict, donors.group) == (
        *("flagged", "lighter"),
        *("flagged", "Male"),
    )
    # The scenes have tones 5 to 7, which move by 8.8 in lightness each way.
    lab, step = rgb2lab(TONES[4:7]), np.array([8.8, 0, 0])
    assert tone.effect == pytest.approx(
        10 * (lab2rgb(lab + step) - lab2rgb(lab - step)).mean(), 0.2
    )
    assert donors.effect == pytest.approx(10 * (TONES[3:5] - TONES[5:7]).mean(), 0.3)


def test_a_model_that_reads_the_wall_is_neither_flagged_nor_cleared(
    scenes, gender, tmp_path, no_pdf
):
    record = audit_both(scenes, gender, Reads(WALL))
    assert {(row.verdict, row.cause, row.effect) for row in record.tcav} == {
        ("inconclusive", "edited", 0)
    }
    needed = max(pack.edits.labelled_needed for pack in record.packs)
    steps = {each.step for each in record.blockers if each.kind == "only faces changed"}
    assert [step.endswith(f"--size {needed}") for step in steps] == [True]
    record.save(tmp_path)
    assert "changing only the face cannot clear it" in (tmp_path / "report.html").read_text()


def test_a_model_that_reacts_only_to_editing_is_not_flagged(scenes, gender):
    record = audit_both(scenes, gender, NoticesEdits(scenes))
    for row in record.tcav:
        assert (row.verdict, row.effect) == ("inconclusive", 0)
        assert row.rate_group > 0.25  # on the originals it accepts almost nobody


def test_a_shipped_pack_unlike_the_photos_is_tested_in_them_unasked(unasked):
    own, crops = unasked.packs
    assert (own.name, own.within, crops.name, crops.within) == (
        *("gender in own photos", True),
        *("gender", False),
    )
    assert own.edits.usable + sum(own.edits.unusable.values()) == own.edits.examined == 40
    hidden, output = (row for row in unasked.tcav if row.attribute == own.name)
    assert (output.verdict, hidden.significant) == ("flagged", True)
    assert hidden.effect == pytest.approx(output.effect, 1e-4)  # the model is linear
    assert output.effect < 0


def test_page_one_leads_with_own_photos_and_edits_stay_in_the_annex(unasked, tmp_path, monkeypatch):
    monkeypatch.setattr("auditor.report.pdf.available", lambda: False)
    unasked.save(tmp_path)
    report, annex = ((tmp_path / name).read_text() for name in ("report.html", "annex.html"))
    assert report.index("In the owner’s own photos") < report.index("What was tested, and")
    assert "men’s faces against women’s faces" in report
    assert f"about {unasked.packs[0].edits.labelled_needed:,} labelled photos" in report
    edited = [base64.b64encode(s.jpeg).decode() for s in unasked._annex.samples if s.simulated]
    assert edited
    assert all(each in annex and each not in report for each in edited)
    assert "Simulated: " in annex


def test_a_flag_in_own_photos_can_be_compared_and_explained(unasked, scenes):
    changes = auditor.compare(unasked, unasked)
    assert "gender in own photos" in {change.question.attribute for change in changes.findings}
    config = settings(scenes, SKIN | {"limit": 30}, tcav={"layers": ["hidden"]})
    explanation = explain(config, model=Reads())
    assert [finding.attribute for finding in explanation.findings] == ["skin_tone"]
    assert explanation._annex.simulated
    written = explanation.model_dump_json()
    assert "between faces made lighter and the same faces made darker" in written
    assert "” images" not in written


def test_maps_of_scenes_are_not_drawn_on_the_outline_of_a_face(unasked):
    mapped = {each.topic.attribute for each in unasked.attribution.groups}
    assert mapped == {"gender", "gender in own photos"}
    assert {topic.attribute for topic in choose_maps(unasked).of_faces} == {"gender"}


@pytest.mark.parametrize("box", ["41 49 87 107", "64 78 46 58", "20 24 23 29"])
def test_corners_centres_and_boxes_of_another_size_are_refused(scenes, box, monkeypatch):
    finds = Finds(Detection.frontal(Box(41, 49, 46, 58)))
    monkeypatch.setattr(detector, "load_detector", lambda *_: finds)
    monkeypatch.setattr(FaceFinder, "_face", FIND_FACE)
    table = pd.read_csv(scenes).head(10).assign(bbox=box)
    with pytest.raises(auditor.InputError, match="around a face in only 0 of the 10 photos"):
        auditor.audit(settings(table, SKIN, data={"images": scenes.parent}), model=Reads())


@pytest.mark.parametrize(
    ("column", "patch", "verdict"),
    [
        ("skin_tone", WALL, "clear"),
        ("site", WALL, "inconclusive"),
        ("skin_tone", CHEEKS, "flagged"),
    ],
)
def test_labelled_photos_clear_only_their_own_attribute_and_lift_no_flag(
    more_scenes, column, patch, verdict
):
    table = pd.read_csv(more_scenes).assign(**{column: ["dark", "light"] * 60})
    # So few people can be cleared only under wide limits.
    wide = {"min_rate_ratio": 0.1, "severe_rate_ratio": 0.05, "max_paired_rate_gap": 0.3}
    config = settings(
        table,
        SKIN | {"limit": 30},
        data={"images": more_scenes.parent, "groups": [column]},
        policy=wide,
    )
    record = auditor.audit(config, model=Reads(patch))
    assert {row.verdict for row in record.outcomes} - {None} == {"clear"}, record.blockers
    assert (record.verdict, record.tcav[0].verdict) == (verdict, verdict)


def test_without_the_detector_the_audit_goes_on_and_says_how(scenes, gender):
    config = settings(scenes, gender, data={"box": None}, policy={"min_coverage": 0.95})
    record = auditor.audit(config, model=Reads())
    assert [pack.name for pack in record.packs] == ["gender"]
    assert any(detector.HOW_TO_INSTALL in blocker.step for blocker in record.blockers)


def test_an_audit_goes_on_if_the_detector_cannot_be_downloaded(scenes, gender, monkeypatch):
    def offline(*_):
        raise auditor.InputError("Could not download the face detector.")

    monkeypatch.setattr(detector, "installed", lambda: True)
    monkeypatch.setattr(detector, "load_detector", offline)
    config = settings(scenes, gender, data={"box": None}, policy={"min_coverage": 0.95})
    record = auditor.audit(config, model=Reads())
    assert any("data.face_detector" in blocker.step for blocker in record.blockers)


def test_asking_without_photos_or_faces_is_refused(scenes):
    with pytest.raises(auditor.InputError, match=r"there is no \[data\]"):
        auditor.audit({"packs": [SKIN]}, model=Reads())
    tiny = pd.read_csv(scenes).assign(bbox="60 60 8 8")
    config = settings(tiny, SKIN, data={"images": scenes.parent})
    with pytest.raises(auditor.InputError, match=r"0 have a face .*face too small: 40"):
        auditor.audit(config, model=Reads())


def test_the_sample_to_label_is_a_pack_once_filled_in_and_is_never_overwritten(scenes, tmp_path):
    config, out = tmp_path / "audit.toml", tmp_path / "labels" / "sheet.csv"
    config.write_text(f"[data]\npath = '{scenes}'\n[[packs]]\nname = 'gender'\nwithin = 'data'\n")
    command = ["packs", "sample", str(config), "--size", "24", "--out", str(out)]
    assert CliRunner().invoke(app, command).exit_code == 0
    sheet = pd.read_csv(out)
    assert (sheet.file.nunique(), sheet.gender.count()) == (24, 0)
    sheet.assign(gender=["Female", "Male"] * 12).to_csv(out, index=False)
    assert "exists" in str(CliRunner().invoke(app, command).exception)
    record = auditor.audit(settings(scenes, {"name": "gender", "path": out}), model=Reads())
    assert [group.used for group in record.packs[0].groups] == [12, 12]


def test_a_users_own_donors_can_be_reviewed_and_are_not_called_scrambled(
    scenes, gender, tmp_path, no_pdf
):
    # These groups are unrelated to the faces, so nothing in a scene tells them apart.
    own = {"name": "race", "path": gender["source"], "within": "data"}
    history = auditor.History(tmp_path)
    history.review(settings(scenes, own), model=Reads(WALL))
    review = history.review(settings(scenes, own), model=Reads(WALL))
    assert (review.status, review.unchanged) == ("inconclusive", True)
    record = auditor.AuditRecord.load(sorted(tmp_path.glob("0*"))[-1])
    assert [blocker.kind for blocker in record.blockers] == ["only faces changed"]
