"""Shifts in group mix, unknown share, scores and concept sensitivities."""

import json
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import torch
from PIL import Image, ImageFilter
from support import (
    Reader,
    convnet,
    picture,
    read_rows,
    run,
    settings,
    tensor_of,
    write_pack,
    write_table,
)
from support.reviews import fake_record

import auditor
from auditor import AuditConfig, History, InputError, compare
from auditor.monitoring.shifts import drift_between

EVEN = {"a": (100, 200), "b": (100, 200), "": (5, 10)}


@pytest.mark.parametrize(
    ("later", "kinds"),
    [
        (EVEN | {"a": (105, 210)}, []),
        (EVEN | {"a": (200, 400)}, ["group mix"]),
        (EVEN | {"": (40, 80)}, ["unknown share"]),
    ],
)
def test_group_mix_and_unknown_share(later, kinds):
    assert compare(fake_record(selected=EVEN), fake_record(selected=later)).drift.kinds == kinds


@pytest.mark.parametrize("weights", ["same", "other"])
@pytest.mark.parametrize("kind", ["image", "text", "table"])
def test_the_drift_command_is_named_only_for_models_that_it_takes(kind, weights):
    record = fake_record(selected=EVEN, model={"input": kind})
    drift = drift_between(record, record, ["model"] if weights == "other" else [])
    notes = " ".join(drift.not_assessed)
    assert ("auditor drift" in notes) == (kind == "image")
    assert ("sensitivity" in notes) == (kind != "table")


def test_scores_shift_with_the_images_and_people_count_once(tmp_path):
    def record(name, red, seed, people=None):
        table = write_pack(tmp_path / name, {"a": (60, red), "b": (60, red)}, seed)
        rows = [row | {"person": i % (people or 120)} for i, row in enumerate(read_rows(table))]
        data = {"path": str(write_table(table, rows)), "groups": ["tone"]}
        return run(Reader(20), None, data=data)

    first, repeated = record("first", 0.5, 0), record("repeated", 0.5, 1, people=30)
    logits = [20 * (tensor_of(path)[0].mean() / 4) for path in (tmp_path / "first").glob("*.png")]
    moments = first.scores.moments
    assert (moments.mean, moments.sd) == pytest.approx(
        (np.mean(logits), np.std(logits, ddof=1)), abs=1e-5
    )
    assert (sum(repeated.scores.bands), repeated.scores.effective_images) == (30, 30)
    assert compare(first, repeated).drift.kinds == []
    assert compare(first, record("redder", 0.53, 2)).drift.kinds == ["scores"]


def fgsm(model, path, step=8):
    x = tensor_of(path).float()[None].requires_grad_()
    logits = model(x)
    [gradient] = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, logits.argmax(1)), x)
    pixels = np.asarray(Image.open(path)) + step * gradient[0].sign().permute(1, 2, 0).numpy()
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """Two halves of one set, and the second half blurred and attacked."""
    root, rng, model = tmp_path_factory.mktemp("batches"), np.random.default_rng(0), convnet()
    for name in ("first", "second", "blurred", "attacked"):
        (root / name).mkdir()
    for name in (f"{i}.png" for i in range(300)):
        picture(rng).save(root / "first" / name)
        (image := picture(rng)).save(root / "second" / name)
        image.filter(ImageFilter.GaussianBlur(1)).save(root / "blurred" / name)
        fgsm(model, root / "second" / name).save(root / "attacked" / name)
    return root


@pytest.mark.parametrize(
    ("later", "fires"), [("second", False), ("blurred", True), ("attacked", True)]
)
@pytest.mark.slow
def test_sensitivities_shift_under_blur_and_fgsm_and_not_between_halves(
    batches, two_groups, later, fires
):
    config = AuditConfig.parse(settings(two_groups))
    found = auditor.drift(config, batches / "first", batches / later, model=convnet())
    assert len(found.shifts) >= 12
    assert bool(found.shifted) == fires


@pytest.mark.slow
def test_a_sensitivity_is_the_gradient_along_the_difference_of_the_groups_means(
    batches, two_groups
):
    model, rows = convnet().double(), read_rows(two_groups)

    def hidden(paths):
        return model[:2](torch.stack([tensor_of(path) for path in paths])).detach()

    dim, bright = (
        hidden(two_groups.with_name(row["file"]) for row in rows if row["tone"] == tone).mean(0)
        for tone in ("dim", "bright")
    )
    activations = hidden((batches / "first").iterdir()).requires_grad_()
    logits = model[2:](activations)
    (logits[:, 0] - logits[:, 1:].logsumexp(1)).sum().backward()
    expected = (activations.grad * (dim - bright)).flatten(1).sum(1)
    config = AuditConfig.parse(settings(two_groups, tcav={"layers": ["relu1"], "targets": [0]}))
    mean, size = auditor.drift(
        config, batches / "first", batches / "second", model=convnet()
    ).shifts
    assert (mean.before, size.before) == pytest.approx(
        (expected.mean().item(), expected.abs().mean().item()), rel=1e-4
    )


@pytest.mark.slow
def test_a_review_tests_this_batch_against_the_last_from_summaries_alone(
    batches, two_groups, tmp_path, no_pdf
):
    def review(batch, seed=0):
        data, tcav = {"path": str(batches / batch)}, {"targets": [0, 1, 2]}
        config = AuditConfig.parse(settings(two_groups, data=data, tcav=tcav))
        return History(tmp_path).review(config, model=convnet(seed=seed))

    review("first")
    assert review("second").last.drift.kinds == []
    assert "concept sensitivity" in review("blurred").last.drift.kinds
    stored = json.loads((History(tmp_path).runs[-1] / "audit.json").read_bytes())["sensitivities"]
    assert all(set(row["signed"]) == {"people", "mean", "sd"} for row in stored)
    retrained = review("first", seed=1).last.drift
    assert "concept sensitivity" not in {shift.kind for shift in retrained.shifts}
    assert "the model or the packs changed" in " ".join(retrained.not_assessed)


@pytest.mark.slow
def test_the_command_exits_3_on_drift(batches, two_groups, cli):
    config = settings(two_groups, model={"source": "python:support:convnet"})
    Path("audit.toml").write_text(tomli_w.dumps(config))
    assert cli("drift", "audit.toml", batches / "first", batches / "second")[0] == 0
    status, printed = cli(
        "drift", "audit.toml", batches / "first", batches / "blurred", "--out", "."
    )
    shifted = sum(s["shifted"] for s in json.loads(Path("drift.json").read_bytes())["shifts"])
    assert (status, f"Drift: {shifted} of" in printed) == (3, True)


@pytest.mark.slow
def test_a_batch_that_is_too_small_is_refused(batches, two_groups, tmp_path):
    few = write_pack(tmp_path, {"a": (19, 0.5)})
    with pytest.raises(InputError, match="19 people"):
        auditor.drift(
            AuditConfig.parse(settings(two_groups)), batches / "first", few, model=convnet()
        )
