"""Whole audits of face verification, with planted answers."""

import datetime

import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch
from support.embeddings import WIDTH, Pixels, face_settings, scored_pairs, write_faces

import auditor
from auditor.report.verification import threshold_sentence

pytestmark = pytest.mark.usefixtures("no_pdf")


def table_settings(table, policy=None, **model):
    return {
        "model": {"source": "predictions", "task": "verification", **model},
        "data": {"path": table, "score": "score", "groups": ["att"]},
        "policy": policy or {"threshold": 0.5},
    }


def pairs(rate_of_b, seed=0):
    return scored_pairs(np.random.default_rng(seed), {"a": 0.1, "b": rate_of_b})


def rows(record, metric="fmr"):
    return {row.group: row for row in record.outcomes if row.metric == metric}


def counts(record):
    return [(row.id, row.count, row.n) for row in record.outcomes]


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    return write_faces(tmp_path_factory.mktemp("faces"), {"alike": 4, "varied": 0})


@pytest.fixture(scope="module")
def audited(faces):
    settings = face_settings(faces, attribution={"samples": 2}, tcav={"layers": ["body"]})
    return auditor.audit(settings, model=Pixels())


@pytest.mark.slow
def test_a_planted_gap_is_flagged_compared_waived_and_signed(tmp_path):
    fair, config = auditor.audit(table_settings(pairs(0.1))), tmp_path / "audit.toml"
    assert fair.verdict == "clear"
    pairs(0.3).to_csv(tmp_path / "pairs.csv", index=False)
    config.write_text(tomli_w.dumps(table_settings("pairs.csv")))
    biased = auditor.audit(config)
    assert [(r.group, r.metric) for r in biased.outcomes if r.verdict == "flagged"] == [
        ("b", "fmr")
    ]

    comparison = auditor.compare(fair, biased)
    assert [c.question.group for c in comparison.findings if c.fails] == ["b"]
    assert [s.subject for s in comparison.accuracy.shifted] == ["the false match rate for everyone"]
    assert auditor.compare(biased, fair).counts["resolved"] == 1
    assert not comparison.counts["better"]
    comparison.save(tmp_path / "changes")

    biased.save(out := tmp_path / "out")
    expires = biased.created.date() + datetime.timedelta(days=9)
    auditor.accept(
        out, all_flagged=True, reason="Due", approver="A", expires=expires, config=config
    )
    assert auditor.audit(config).status == "clear"
    pairs(0.9).to_csv(tmp_path / "pairs.csv", index=False)
    assert auditor.audit(config).waivers[0].state == "exceeded"
    auditor.sign(out, name="Ada", role="Lead", decision="Rejected")
    assert auditor.verify(out).problems == []


def test_distances_give_the_same_counts_and_are_not_taken_for_similarities():
    table = pairs(0.3)
    distances = table.assign(score=2 - table.score)
    record = auditor.audit(table_settings(distances, {"threshold": 1.5}, distance="euclidean"))
    assert rows(record)["b"].count == len(
        table.query("att1 == 'b' and label == 0 and score >= 0.5")
    )
    with pytest.raises(auditor.InputError, match="If the scores are distances"):
        auditor.audit(table_settings(distances, {"threshold": 1.5}))


def test_repeated_pairs_and_photos_paired_with_themselves_do_not_count():
    table = pairs(0.1).assign(p1=lambda t: t.index.astype(str), p2=lambda t: t.p1 + "b")
    plain = counts(auditor.audit(table_settings(table)))
    swapped = table.assign(id1=table.id2, id2=table.id1, p1=table.p2, p2=table.p1)[::2]
    itself = table.query("att1 == 'b' and label == 1").assign(p2=lambda t: t.p1, score=1.0)
    padded = auditor.audit(table_settings(pd.concat([itself, table, swapped])))
    assert counts(padded) == plain
    assert "with itself are not counted. The table has 4,000." in padded.data.notes[1]
    # A selfie and a passport photo with one name are still two photos.
    assert counts(auditor.audit(table_settings(table.assign(p2=table.p1)))) == plain


@pytest.mark.parametrize(
    ("scale", "policy", "model", "words"),
    [
        (1, {"fmr": 0.05}, {}, "score above 0.7. The audit chose that threshold so that at most"),
        (-1, {"fmr": 0.05}, {"distance": "euclidean"}, "distance below -0.7."),
        (200, {"threshold": 99.999}, {}, "score of 99.999 or more"),
    ],
)
def test_the_threshold_is_stated_as_it_was_applied(scale, policy, model, words):
    table = pairs(0.1).assign(score=lambda t: scale * t.score.round(1))
    assert words in threshold_sentence(auditor.audit(table_settings(table, policy, **model)))


def test_lost_scores_and_a_useless_threshold_block_a_clear():
    table = pairs(0.1)
    assert (
        auditor.audit(table_settings(table, {"threshold": 0.01})).blockers[0].kind
        == "model not working"
    )
    table.loc[table.index[:8000:10], "score"] = np.nan
    record = auditor.audit(table_settings(table))
    assert (record.verdict, record.blockers[0].kind) == ("inconclusive", "people lost")
    assert [each.lost for each in record.verification.attributes[0].unread] == [1600, 0]


def test_a_few_peoples_failures_do_not_follow_by_subtraction():
    few = scored_pairs(np.random.default_rng(0), {"c": 0.1}, people=3, pairs=20)
    fnmr = rows(auditor.audit(table_settings(pd.concat([pairs(0.1), few]))), "fnmr")
    assert [group for group, row in fnmr.items() if row.withheld] == ["c", "(everyone)"]


@pytest.mark.parametrize(
    ("change", "policy", "message"),
    [
        (lambda t: t.drop(columns="id2"), None, "must name both people"),
        (lambda t: t.assign(label=1 - t.label), None, "disagree on whether"),
        (lambda t: t, {"fmr": 1e-5}, "That takes about [0-9,]+ people"),
        (lambda t: t, {"fmr": 0.01, "threshold": 0.5}, "exactly one"),
        (lambda t: t, {"fmr": 0.01, "min_accuracy": 0.9}, "Remove policy.min_accuracy"),
    ],
)
def test_bad_input_is_refused(change, policy, message):
    with pytest.raises(auditor.InputError, match=message):
        auditor.audit(table_settings(change(pairs(0.1)), policy))


@pytest.mark.slow
def test_a_models_report_states_the_rates_and_names_nobody(audited, tmp_path):
    alike = rows(audited)["alike"]
    assert alike.n == 80 * 78 // 2
    assert alike.count > 10 * rows(audited)["varied"].count
    assert rows(audited, "fnmr")["alike"].people_needed > 40
    assert [test.layer for test in audited.verification.sensitivities] == ["body"]
    assert (audited.attribution.samples, audited.attribution.notes) == (2, [])
    assert len(audited.to_frame()) == 4
    audited.save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"takes two different people for one in {alike.count:,} of 3,120 pairs" in page
    assert "SP 800-63A" in page
    for text in ("high-risk", "Local Law", "alike_1", "data:image/jpeg"):
        assert text not in page


def test_a_function_gives_what_the_module_gives(faces, audited):
    def embed(image):
        return np.asarray(image).ravel() - 127.5

    settings = face_settings(faces) | {"model": {"task": "verification", "dimensions": WIDTH}}
    assert counts(auditor.audit(settings, model=embed)) == counts(audited)


@pytest.mark.slow
def test_an_onnx_file_gives_what_the_module_gives(faces, audited, tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnx2pytorch")
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[N,3,4,4] x) => (float[N,{WIDTH}] y) '
        "{ y = Flatten(x) }"
    )
    onnx.save(model, tmp_path / "face.onnx")
    settings = face_settings(faces, model={"source": f"onnx:{tmp_path / 'face.onnx'}"})
    assert counts(auditor.audit(settings)) == counts(audited)


def test_lfw_and_bfw_lists_give_the_same_pairs(faces):
    listed = [(g, i, j) for g in ("alike", "varied") for i in range(20) for j in (i, i + 1, i + 2)]
    lines = [f"{g}_{i}\t1\t" + (f"{g}_{j}\t2" if i != j else "2") for g, i, j in listed]
    lines += [lines[0], "alike_1\t2\talike_0\t1"]  # repeated, and the other way round
    (lfw := faces.with_name("pairs.txt")).write_text("\r\n".join(["10\t300", *lines, ""]))
    table = [(f"{g}_{i}/{g}_{i}_0001.png", f"{g}_{j}/{g}_{j}_0002.png", g, g) for g, i, j in listed]
    pd.DataFrame(table, columns=["p1", "p2", "look1", "look2"]).to_csv(
        bfw := faces.with_name("bfw.csv")
    )
    first = auditor.audit(face_settings(faces, data={"pairs": str(lfw)}), model=Pixels())
    second = face_settings(bfw, data={"pairs": str(bfw), "subject": None})
    assert counts(auditor.audit(second, model=Pixels())) == counts(first)
    assert (rows(first)["alike"].n, rows(first, "fnmr")["alike"].n) == (40, 20)


def test_a_pack_with_one_photo_a_person_gives_false_matches_alone(faces):
    table = pd.read_csv(faces)[::2].drop(columns="person")
    settings = face_settings(faces, policy={"threshold": None, "fmr": 0.05})
    settings |= {"data": None, "packs": [{"name": "look", "path": table, "images": faces.parent}]}
    record = auditor.audit(settings, model=Pixels())
    assert {row.metric for row in record.outcomes} == {"fmr"}
    assert rows(record)["(everyone)"].count == 80 * 79 // 2 // 20


def test_the_score_against_a_mate_is_their_cosine():
    from auditor.tasks.verification import FaceVerification

    a, b = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    scores = FaceVerification(["x", "y", "z"], b).scores(a, [0])[:, 0]
    torch.testing.assert_close(scores, torch.cosine_similarity(a, b))


def test_rfws_folders_give_the_groups_and_its_lists_the_people(tmp_path):
    lists = []
    for race in ("African", "Asian"):
        write_faces(tmp_path / "data" / race, {f"m.{race}": len(race)}, people=12).unlink()
        names = [f"m.{race}_{i}" for i in range(12)]
        lines = [f"{a}\t1\t2\n{a}\t1\t{b}\t2" for a, b in zip(names, names[::-1], strict=True)]
        lists.append(tmp_path / f"{race}_pairs.txt")
        lists[-1].write_text("\n".join(lines), encoding="utf-16")
    data = {"pairs": lists, "groups": ["race"], "subject": None}
    record = auditor.audit(face_settings(tmp_path / "data", data=data), model=Pixels())
    assert [(row.n, row.subjects) for row in record.deciding] == [(12, 12)] * 4
