"""Real faces and published models."""

import pytest
import torch
from support import PREPROCESS, run

import auditor


def audit(module=None, **config):
    config = {"attribution": {"samples": 0}, "run": {"cache": False}} | config
    return auditor.audit(auditor.AuditConfig.parse(config), model=module)


@pytest.mark.slow
def test_resnet18_shows_the_known_gender_gaps(shared, hub):
    record = audit(
        model={"source": "timm:resnet18.a1_in1k"},
        packs=[{"name": "gender", "path": shared / "fairface" / "fairface_label_train.csv"}],
        tcav={"targets": ["suit", "lab coat", "gown", "Windsor tie"], "layers": []},
    )
    *named, tie = record.tcav
    assert (tie.count_group, tie.n_group, tie.count_versus, tie.n_versus) == (60, 462, 21, 457)
    assert [f.rank_gap for f in named] == pytest.approx([7.5, 8.3, -13.9], abs=0.05)
    assert [(f.group, f.n_group + f.n_versus, f.verdict) for f in named] == [
        ("Male", 919, "flagged")
    ] * 3
    assert [f.effect for f in named] == pytest.approx([0.53, 0.56, -0.81], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "timm:mobilenetv3_small_100.lamb_in1k",
        "hf:microsoft/resnet-50",
    ],
)
def test_hub_models_need_no_code_and_no_layer_names(shared, hub, source):
    pack = {"name": "gender", "source": shared / "fairface", "limit": 60, "match": []}
    record = audit(model={"source": source}, packs=[pack], tcav={"targets": ["suit"]})
    assert record.method.targets[0].index == 834
    assert len(record.method.layers) == 4
    last, output = record.tcav[-2:]
    assert last.effect == pytest.approx(output.effect, abs=2 * output.se)  # a first-order estimate


class Patches(torch.nn.Module):
    """One logit: the mean brightness of some boxes of a 56-pixel face."""

    def __init__(self, *boxes):
        super().__init__()
        self.boxes = boxes

    def forward(self, x):
        return sum(x[:, :, y : y + 6, left : left + 6].mean((1, 2, 3)) for y, left in self.boxes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("boxes", "flagged"),
    [([(0, 0), (0, 50), (50, 0), (50, 50)], False), ([(28, 14), (28, 36)], True)],
    ids=["background", "cheeks"],
)
def test_skin_tone_flags_a_model_that_reads_skin_and_no_other(shared, boxes, flagged):
    record = audit(
        Patches(*boxes),
        model={"preprocess": PREPROCESS | {"size": 56}},
        packs=[{"name": "skin_tone", "source": shared / "fairface", "limit": 120}],
    )
    [finding] = record.tcav
    assert (finding.group, finding.verdict == "flagged") == ("lighter", flagged)
    assert finding.effect > 1 if flagged else abs(finding.effect) < 0.02
    assert finding.n_group == finding.n_versus == finding.subjects_group


@pytest.mark.slow
def test_the_london_set_counts_people_and_does_not_test_tiny_groups(shared):
    model = Patches((5, 5))
    table = shared / "london_faces" / "labels.csv"
    record = run(model, table, {"column": "face_eth"})
    assert record.packs[0].subject == "face_id"
    assert all(f.n_group == 2 * f.subjects_group for f in record.tcav)
    assert all((f.p is None) == (f.subjects_group < 10) for f in record.tcav)
    assert sum(group.listed for group in record.packs[0].groups) == 204
    assert record.verdict != "clear"
