"""Attribution within an audit: who is shown, what is kept, and what is disclosed."""

import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import Reader, convnet, read_rows, run, write_pack, write_table

from auditor.attribution.job import AttributionMap
from auditor.attribution.methods import METHODS
from auditor.attribution.sampling import match_pairs
from auditor.errors import InputError
from auditor.models.errors import external_call
from auditor.report.audit_record import AuditRecord
from auditor.report.pages import AuditPages

LAYER = {"layers": ["features"]}


def audit(table, model=None, tcav=LAYER, run_settings=None, **attribution):
    attribution = {"samples": 8} | attribution
    return run(
        model or Reader(5), table, tcav=tcav, attribution=attribution, run=run_settings or {}
    )


def page(record, name="report.html"):
    return AuditPages(record).render(name, annex=record._annex, record_sha256="0" * 64)


def scores(record):
    return {score.method: score for score in record.attribution.methods}


def faces(record):
    return [sample.jpeg for sample in record._annex.samples]


@pytest.fixture(scope="module")
def record(two_groups):
    return audit(two_groups, baseline="black")


def test_defaults_are_scored_and_change_no_result(record, two_groups):
    assert list(scores(record)) == ["grad_cam", "integrated_gradients", "concept"]
    assert scores(record)["integrated_gradients"].completeness_error < 1e-4
    assert scores(record)["integrated_gradients"].beats_random
    assert scores(record)["concept"].beats_random
    assert record.attribution.notes == []
    without = audit(two_groups, samples=0)
    assert without.attribution is None
    assert (without.tcav, without.verdict) == (record.tcav, record.verdict)


def test_averages_add_up_to_the_finding(record):
    [groups], [concept] = record.attribution.groups, record.attribution.concepts
    finding = record.tcav[0]
    assert groups.topic.finding == concept.topic.finding == finding.id
    assert min(groups.people, concept.people) >= 20
    assert np.shape(groups.difference) == np.shape(concept.cells) == (7, 7)
    assert np.sum(concept.cells) == pytest.approx(finding.effect, rel=0.02)
    assert np.sum(groups.difference) == pytest.approx(finding.effect, rel=0.15)
    assert (np.abs(groups.difference) > groups.noise).all()


def test_maps_are_drawn_on_an_average_of_fifty_people_and_never_of_fewer(record, tmp_path):
    [backdrop] = record.attribution.backdrops
    pixels = np.frombuffer(bytes.fromhex("".join(backdrop.rows)), np.uint8)
    # One image is 0.4 or 0.6 bright, and a mix of the two groups lies between.
    assert backdrop.people == 50
    assert 0.45 < pixels.mean() / 255 < 0.55
    assert page(record).count("<image ") == page(record).count('class="cells"') == 2
    few = audit(write_pack(tmp_path, {"a": (24, 0.4), "b": (24, 0.6)}))
    assert (len(few.attribution.groups), few.attribution.backdrops) == (1, [])


def test_frames_of_one_video_are_not_averaged_into_a_picture(tmp_path):
    rng, rows = np.random.default_rng(0), []
    subject = rng.uniform(-0.15, 0.15, (16, 16, 1))
    for i in range(120):
        frame = subject + np.array([(0.4, 0.6)[i % 2], *rng.uniform(0.3, 0.7, 2)])
        frame = frame + rng.normal(0, 0.03, frame.shape)
        rows.append({"file": f"photo{i}.png", "tone": "ab"[i % 2]})
        Image.fromarray((frame.clip(0, 1) * 255).astype(np.uint8)).save(tmp_path / rows[-1]["file"])
    record = audit(write_table(tmp_path / "labels.csv", rows))
    assert sum(group.subjects for group in record.packs[0].groups) == 120
    assert (len(record.attribution.groups), record.attribution.backdrops) == (1, [])


def test_like_groups_get_no_concept_map_and_no_marked_difference(tmp_path):
    record = audit(write_pack(tmp_path, {"a": (50, 0.5), "b": (50, 0.5)}))
    [groups] = record.attribution.groups
    assert (np.abs(groups.difference) <= groups.noise).all()
    assert "concept" not in scores(record)
    assert record.attribution.concepts == []


@pytest.mark.slow
def test_a_small_group_is_never_averaged_nor_a_few_people_scored(tmp_path):
    record = audit(write_pack(tmp_path, {"a": (60, 0.4), "b": (19, 0.6)}), samples=2)
    assert record.attribution.groups == []
    assert "no comparison has 20 matched people" in page(record)
    assert all(score.deletion is score.p is None for score in record.attribution.methods)
    assert "Too few people to score" in page(record, "annex.html")


@pytest.mark.slow
def test_only_the_annex_shows_faces_unless_asked(record, two_groups):
    again = AuditRecord.model_validate_json(record.model_dump_json())
    assert page(again) == page(record)
    assert "image/jpeg" not in page(record)
    assert page(record, "annex.html").count("image/jpeg") == 8 * 4
    opted = audit(two_groups, in_report=True)
    assert page(opted).count("image/jpeg") == 8 * 4
    assert ("nobody’s face" in page(record), "nobody’s face" in page(opted)) == (True, False)
    assert "image/jpeg" not in page(AuditRecord.model_validate_json(opted.model_dump_json()))


@pytest.mark.slow
def test_the_draw_follows_the_seed_and_not_the_model_or_the_rows(record, two_groups, tmp_path):
    rows = [row | {"file": two_groups.parent / row["file"]} for row in read_rows(two_groups)]
    assert faces(audit(write_table(tmp_path / "t.csv", rows[::-1]), Reader(-3))) == faces(record)
    assert faces(audit(two_groups, run_settings={"seed": 1})) != faces(record)
    assert len(set(faces(record))) == 8


def test_groups_are_shown_evenly_with_the_flagged_one_first(tmp_path):
    table = write_pack(tmp_path, {"a": (40, 0.5), "b": (40, 0.5), "c": (40, 0.7), "d": (40, 0.5)})
    samples = audit(table, Reader(2), samples=16)._annex.samples
    assert (samples[0].group, samples[0].topic.flagged) == ("c", True)
    assert set(Counter(sample.group for sample in samples).values()) == {4}
    assert all(a.group != b.group for a, b in zip(samples[::2], samples[1::2], strict=True))


def test_pairs_share_a_person_or_a_stratum():
    first = pd.DataFrame({"subject": list("aabcd"), "stratum": list("xxxyz")})
    second = pd.DataFrame({"subject": list("efbg"), "stratum": list("yxxx")})
    assert ["".join(side.subject) for side in match_pairs(first, second)] == ["abc", "fbe"]


def test_asking_for_more_samples_than_people_shows_each_once(tmp_path):
    table = write_pack(tmp_path, {"a": (5, 0.4), "b": (2, 0.6)})
    shown = faces(audit(table, tcav={"layers": []}, samples=50, methods=["gradient"]))
    assert len(shown) == len(set(shown)) == 7


def test_errors_are_shown_where_there_are_labels(two_groups, tmp_path):
    # The model accepts the bright images. Three labels in each group disagree.
    rows = [
        {
            "file": two_groups.parent / row["file"],
            "tone": row["tone"],
            "label": int((row["tone"] == "bright") != (i % 80 < 3)),
        }
        for i, row in enumerate(read_rows(two_groups))
    ]
    data = {"path": str(write_table(tmp_path / "eval.csv", rows)), "groups": ["tone"]}
    record = run(Reader(5), None, data=data, attribution={"samples": 4}, policy={"favourable": 1})
    samples = record._annex.samples
    assert [sample.wrong for sample in samples] == [True, True, False, False]
    assert all(s.wrong == ((s.prediction > 0.5) != int(s.label)) for s in samples)
    assert samples[0].topic.finding in {o.id for o in record.outcomes if o.verdict == "flagged"}
    assert record.attribution.groups[0].topic.attribute == "tone"


def test_one_methods_maps_share_a_colour_scale(two_groups, monkeypatch):
    levels = iter([1.0, 0.25])
    fake = replace(
        METHODS["lime"], compute=lambda job: [AttributionMap(torch.full((4, 4), next(levels)))]
    )
    monkeypatch.setitem(METHODS, "lime", fake)
    maps = [s.maps["lime"] for s in audit(two_groups, samples=2, methods=["lime"])._annex.samples]
    colours = [np.asarray(Image.open(io.BytesIO(each.jpeg))).mean((0, 1)) for each in maps]
    strong, weak = (red - blue for red, _, blue in colours)
    assert weak / strong == pytest.approx(0.25, abs=0.02)


def library_fails(job):
    with external_call():
        raise KeyError("odd")


def fails(error):
    def method(job):
        raise error

    return method


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "words"),
    [
        (library_fails, "An error stopped the drawing (KeyError)"),
        (fails(torch.OutOfMemoryError()), "The computer ran out of memory."),
        (lambda job: [AttributionMap(torch.zeros(4, 4))], "The map is empty."),
        (lambda job: [AttributionMap(torch.full((4, 4), torch.nan))], "infinite or not numbers"),
    ],
)
def test_a_failing_method_is_disclosed_and_the_rest_go_on(two_groups, monkeypatch, method, words):
    monkeypatch.setitem(METHODS, "lime", replace(METHODS["lime"], compute=method))
    record = audit(two_groups, samples=2, methods=["lime", "grad_cam"])
    assert words in page(record)
    assert page(record, "annex.html").count(words) == 3  # in the table, and for each sample
    assert all(sample.maps["grad_cam"].jpeg for sample in record._annex.samples)


@pytest.mark.slow
def test_a_map_no_better_than_random_is_marked_beside_its_pictures(two_groups, monkeypatch):
    def backwards(job):
        return [AttributionMap(-job.x[0, 0])]

    monkeypatch.setitem(METHODS, "lime", replace(METHODS["lime"], compute=backwards))
    annex = page(audit(two_groups, methods=["lime"]), "annex.html")
    assert annex.count("No better than random on 8 people") == 1 + 4


@pytest.mark.slow
def test_instead_of_is_checked_and_changes_the_maps(two_groups):
    settings = {"tcav": {"targets": [0]}, "samples": 2, "methods": ["grad_cam"]}
    for bad, words in (("nope", "instead_of: The model has no class"), (0, "the only target")):
        with pytest.raises(InputError, match=words):
            audit(two_groups, convnet(), instead_of=bad, **settings)
    plain, contrast = (audit(two_groups, convnet(), instead_of=k, **settings) for k in (None, 2))
    assert contrast.attribution.instead_of == "2"
    assert contrast.attribution.groups[0].group != plain.attribution.groups[0].group
    assert contrast.tcav == plain.tcav


def test_with_no_hidden_layer_audited_the_other_maps_remain(two_groups):
    record = audit(two_groups, tcav={"layers": []}, samples=2)
    assert scores(record)["grad_cam"].people == 2
    assert "no audited layer both keeps positions in the image" in page(record)
