"""`auditor explain` as users run it: every kind of model, missing inputs, its files and its CLI."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import tomli_w
import torch
from PIL import Image
from pypdf import PdfReader
from support import Merit, Reader, convnet, read_rows, settings, write_pack, write_table
from support.commands import contents
from support.scenes import cue_of, draw_scenes, scene, tiny_vit, write_scenes
from torch import nn

import auditor
from auditor import InputError, demo
from auditor.explain import Explanation, answers, explain
from auditor.explain.summary import summarise_explanation
from auditor.progress import Silent
from auditor.store.names import EXPLANATION_FILES


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return write_pack(tmp_path_factory.mktemp("pack"), {"dim": (50, 0.4), "bright": (50, 0.6)}, 1)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    images, columns = draw_scenes(np.random.default_rng(0), 120, green=(0.1, 0.9), blue=(0.5, 0.5))
    return write_scenes(tmp_path_factory.mktemp("scenes") / "pack", images, columns)


def run_explain(module, table, pack=None, progress=None, **sections):
    return explain(settings(table, pack, **sections), model=module, progress=progress)


def labelled(table, label, name="labelled.csv"):
    rows = [row | {"label": label(i, row)} for i, row in enumerate(read_rows(table))]
    return str(write_table(table.with_name(name), rows))


class Stages(Silent):
    """Records the size of each stage that reports its progress."""

    def __init__(self):
        self.totals = {}

    def stage(self, name, total):
        self.totals[name] = total
        return super().stage(name, total)


@pytest.mark.slow
def test_a_model_that_reads_the_concept_alone_has_exact_answers(two_groups):
    """The score is 5 times red less a half, and the groups are 0.2 apart in red."""
    data = {"path": labelled(two_groups, lambda _, row: int(row["tone"] == "bright"))}
    explanation = run_explain(Reader(5), two_groups, data=data)
    [finding], [moved], [fix] = (
        explanation.findings,
        explanation.counterfactuals.results,
        explanation.interventions.results,
    )
    assert (explanation.audit_verdict, finding.verdict, finding.group) == (
        "flagged",
        "flagged",
        "dim",
    )
    assert moved.beats_random
    assert moved.cav.share.value > 0.95 > 0.3 > moved.random.share.value
    assert moved.cav.distance == pytest.approx(0.5, abs=0.1)
    expected = 1 / (1 + np.exp(np.array(explanation.counterfactuals.positions) - 0.5))
    assert [each.value for each in moved.dependence] == pytest.approx(expected, abs=0.03)
    assert fix.gap.before.ci[0] < -1 < fix.gap.before.ci[1]
    assert abs(fix.gap.after.value) < 0.2  # the CAV also picks up chance in green and blue
    assert fix.outcome == "narrows"
    assert fix.quality.before.value > 0.95 > 0.7 > fix.quality.after.value
    assert fix.quality.change.ci[1] < 0


@pytest.mark.parametrize(
    ("task", "outputs", "label", "kind"),
    [
        ("binary", 1, lambda i, _: i % 2, "threshold"),
        # These two give the class to under ten images, which is too few to study.
        ("multiclass", 4, lambda i, _: i % 4, "stand-in"),
        ("multilabel", 3, lambda i, _: ["1", "0;1", "2"][i % 3], "stand-in"),
        ("regression", 2, lambda i, _: i / 100, "stand-in"),
    ],
)
@pytest.mark.slow
def test_every_kind_of_head_is_explained(scenes, tmp_path, no_pdf, task, outputs, label, kind):
    table = labelled(scenes, label)
    explanation = run_explain(
        convnet(outputs),
        scenes,
        model={"task": task},
        data={"path": table},
        policy={"favourable": 1, "tolerance": 0.05},
        explain={"training": {"path": table}},
    )
    assert [name for name, section in explanation.sections.items() if section.skipped] == []
    assert explanation.decisions[0].kind == kind
    assert explanation.interventions.results[0].metric == (
        "mae" if task == "regression" else "accuracy"
    )
    assert explanation.interventions.results[0].quality
    for section in explanation.sections.values():
        assert re.fullmatch(r"[A-Z].*\.", section.answer)
        assert max(len(sentence.split()) for sentence in section.answer.split(". ")) <= 50
    explanation.save(tmp_path)
    loaded = Explanation.load(tmp_path)
    assert loaded == explanation
    loaded.save(tmp_path / "copy")
    assert contents(tmp_path / "copy")["explain.html"] == contents(tmp_path)["explain.html"]


@pytest.mark.slow
def test_a_transformer_is_explained_on_a_paired_pack(tmp_path):
    rows = []
    for person in range(150):
        for tone in ("plain", "marked"):
            rows.append({"file": f"{person}{tone}.png", "tone": tone, "person": person})
            pixels = scene(np.random.default_rng(person), green=tone == "marked")
            Image.fromarray(pixels).save(tmp_path / rows[-1]["file"])
    model = tiny_vit().train()
    explanation = run_explain(model, write_table(tmp_path / "pairs.csv", rows))
    assert explanation.people == (75, 75)  # both photos of a person are on one side of the split
    assert explanation.counterfactuals.results[0].people == 75
    assert explanation.layers.layers[-1] == "blocks.2"
    assert "green" in map(cue_of, explanation.concepts.discovered)
    assert model.training
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.slow
def test_a_class_that_never_wins_gets_a_stand_in_and_a_threshold_is_used(pack):
    model = convnet(4)
    model.head.bias.data[2] -= 30
    explanation = run_explain(model, pack, tcav={"targets": [2]})
    assert (explanation.decisions[0].kind, explanation.decisions[0].own_share) == ("stand-in", 0)
    assert explanation.counterfactuals.results[0].own_decisions.value == 0
    assert "changes the decision on “2” for none of" in explanation.counterfactuals.answer

    data, policy = {"path": str(pack), "groups": ["tone"]}, {"threshold": 0.63}
    [rule] = run_explain(Reader(5), pack, data=data, policy=policy, tcav={"layers": []}).decisions
    assert (rule.kind, "0.63" in rule.sentence) == ("threshold", True)
    assert 0.1 < rule.own_share < 0.35  # at a half it would be all the bright ones


@pytest.mark.slow
def test_with_nothing_flagged_the_strongest_finding_is_explained_as_it_stands(many_people):
    explanation = run_explain(Merit(0), many_people, explain={"people": 40})
    assert (
        [finding.verdict for finding in explanation.findings]
        == [explanation.audit_verdict]
        == ["clear"]
    )
    [account] = summarise_explanation(explanation).accounts
    assert "within the policy’s limits" in account.size[0]


@pytest.mark.slow
def test_a_method_without_its_input_says_what_it_needs(pack, tmp_path, no_pdf):
    def reasons(explanation):
        explanation.save(tmp_path / "out")
        assert "This needs" in (tmp_path / "out" / "explain.html").read_text()
        return [section.answer for section in explanation.sections.values() if section.skipped]

    data = {"path": str(pack), "groups": ["tone"]}
    assert reasons(run_explain(Reader(5), None, data=data)) == [answers.NO_PACK] * 6
    few = write_pack(tmp_path / "few", {"dim": (15, 0.4), "bright": (60, 0.6)})
    assert reasons(run_explain(Reader(5), few, tcav={"layers": []})) == [answers.FEW_PEOPLE] * 6
    training = {"training": {"path": labelled(pack, lambda i, _: i % 2)}}
    flat = nn.Sequential(nn.Flatten(), nn.Linear(768, 1), nn.Tanh())
    assert reasons(run_explain(flat, pack, explain=training)) == [
        answers.NO_LAYOUT,
        answers.NO_LAST_LAYER,
    ]


@pytest.mark.slow
def test_a_large_pack_is_sampled_before_any_photo_is_read(tmp_path):
    groups = {"common": (300, 0.4), "other": (300, 0.4), "rare": (45, 0.6)}
    stages = Stages()
    table = write_pack(tmp_path, groups)
    explanation = run_explain(
        Reader(5), table, progress=stages, tcav={"layers": []}, explain={"people": 40}
    )
    assert [finding.group for finding in explanation.findings] == ["rare"]
    assert stages.totals["Checking images"] == stages.totals["Reading concepts"] == 120
    assert explanation.interventions.results[0].people == pytest.approx(40, abs=1)


@pytest.mark.slow
def test_a_second_run_comes_from_the_cache_whatever_the_order_of_rows(pack, tmp_path):
    cached, stages = {"cache": str(tmp_path)}, Stages()
    first = run_explain(convnet(1), pack, run=cached)
    reversed_rows = write_table(pack.with_name("reversed.csv"), read_rows(pack)[::-1])
    second = run_explain(convnet(1), reversed_rows, run=cached, progress=stages)
    assert second.sections == first.sections
    assert set(stages.totals) == {"Checking images", "Permuting labels", "Fitting surrogates"}
    changed = convnet(1)
    with torch.no_grad():
        changed.head.weight *= -1
    assert run_explain(changed, pack, run=cached).interventions != first.interventions


def test_the_explain_section_leaves_an_audits_settings_alone(pack):
    section = {"training": {"path": str(pack.parent)}, "layer": "features", "people": 50}
    plain, extended = (
        auditor.AuditConfig.parse(settings(pack, **extra)) for extra in ({}, {"explain": section})
    )
    assert extended.recorded() == plain.recorded()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"layer": "featurs"}, 'no layer "featurs".*"features"'),
        ({"layer": "output"}, "takes a hidden layer"),
        ({"target": "cat"}, 'no class "cat"'),
        ({"unprotected": "tones"}, 'no pack.*"tone"'),
        ({"concepts": [{"name": "race"}]}, "always protected"),
        ({"concepts": [{"name": "Tone", "path": "labels.csv"}]}, "explain.unprotected"),
        ({"concepts": [{"name": "hat", "path": "labels.csv"}]}, '"hat"'),
        ({"training": {"path": "labels.csv"}}, "0 labelled images"),
        (
            {"training": {"path": "labels.csv", "label": "tone"}},
            "training images' labels cannot be read",
        ),
        ({"image": "labels.csv"}, "cannot be used: unreadable"),
        ({"layers": "features"}, 'unknown key "layers"'),
    ],
)
def test_bad_settings_are_refused_before_any_pass(pack, monkeypatch, section, message):
    monkeypatch.chdir(pack.parent)
    stages = Stages()
    with pytest.raises(InputError, match=message):
        run_explain(Reader(5), pack, progress=stages, explain=section)
    assert not stages.totals


def test_a_finding_or_class_that_the_audit_lacks_is_refused(pack):
    with pytest.raises(InputError, match=r"not a concept finding.*T-"):
        run_explain(Reader(5), pack, explain={"findings": "O-12345678"})
    with pytest.raises(InputError, match=r"Add it to tcav\.targets"):
        run_explain(Reader(5), pack, explain={"target": "negative"})


@pytest.mark.slow
def test_the_command_adds_to_an_audits_folder_and_shows_no_individual(cli, tmp_path, pdf):
    odd = "<b>$x$ & {{1}}"
    images, columns = draw_scenes(np.random.default_rng(0), 140, green=(0, 1), blue=(0.5, 0.5))
    table = write_scenes(tmp_path / "faces", images, columns | {"tone": [odd, "b"] * 70})
    (tmp_path / "model.py").write_text(
        "from support import convnet\nmodel = convnet(1)\nmodel.head.weight.data *= 20"
    )
    config = settings(table, model={"source": "python:model.py:model"})
    (tmp_path / "audit.toml").write_text(tomli_w.dumps(config))
    with pytest.MonkeyPatch.context() as patch:  # only the explanation's PDFs are read
        patch.setattr("auditor.report.pdf.available", lambda: False)
        assert cli("run", "audit.toml", "--out", "out")[0] == 3
    audit_files = contents(tmp_path / "out")

    training = labelled(table, lambda i, _: i % 2)
    arguments = ("--training", training, "--image", "faces/scene7.png", "--layer", "relu1")
    status, printed = cli("explain", "audit.toml", "--out", "out", *arguments)
    assert status == 0
    assert "verdict is still: flagged" in printed
    assert "How much does it matter?" in printed
    assert "auditor fix" in printed
    assert "relu1" not in printed
    written = contents(tmp_path / "out")
    assert written.pop("manifest.json") != audit_files.pop("manifest.json")
    assert {name: written.pop(name) for name in audit_files} == audit_files
    assert cli("verify", "out")[1].startswith("Intact: 1 audit, 0 signatures, 1 explanation.")
    assert set(written) | {"explain-annex.csv"} == set(EXPLANATION_FILES)
    assert not (tmp_path / "out" / "earlier").exists()

    record = json.loads(written["explain.json"])
    assert record["config_sha256"] == json.loads(audit_files["audit.json"])["config_sha256"]
    assert record["layers"]["chosen"] == "relu1"
    reader = PdfReader(tmp_path / "out" / "explain.pdf")
    assert reader.attachments["explain.json"] == [written["explain.json"]]
    assert not any(page.images for page in reader.pages)
    text = "".join(page.extract_text() for page in reader.pages)
    assert "changes no verdict" in " ".join(text.split())
    for public in (text, written["explain.json"].decode(), written["explain.html"].decode()):
        assert not re.search(r"scene\d|\.png|image/jpeg", public)
    annex = written["explain-annex.html"].decode()
    assert "scene7.png" in annex
    assert "image/jpeg" in annex
    assert odd not in annex + written["explain.html"].decode()
    assert odd in text
    for name in written:
        private = (tmp_path / "out" / name).stat().st_mode & 0o077 == 0
        assert private == name.startswith("explain-annex")


@pytest.mark.slow
def test_the_audit_does_not_import_the_explanation():
    code = "import sys, auditor.cli, auditor.runner; sys.exit('auditor.explain' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
def test_every_section_runs_on_the_demo(tmp_path):
    config = auditor.AuditConfig.load(demo.prepare(tmp_path / "inputs", Silent()))
    config.explain.people = 600  # enough to show a gain in accuracy of 5 points
    explanation = explain(config)
    assert not any(section.skipped for section in explanation.sections.values())
    assert [finding.attribute for finding in explanation.findings] == ["skin_tone"]
    assert explanation.rules.results[0].shares[0].concept == "smile"
    [fix], [source] = explanation.interventions.results, explanation.influence.results
    assert fix.outcome == "narrows"
    assert fix.quality.change.ci[0] > 0  # the bias costs accuracy
    assert source.confirmed
