"""The cache may cost time, and must never change a number."""

import shutil
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import (
    PREPROCESS,
    Merit,
    Reader,
    convnet,
    effects,
    picture,
    read_rows,
    run,
    settings,
    write_pack,
    write_table,
)

from auditor import AuditConfig, InputError, audit_each
from auditor.data import images
from auditor.inference.caching import SPOT_CHECK
from auditor.modalities.image import Images
from auditor.store.cache import Cache

CHECKED = 2 * SPOT_CHECK  # of the evaluation images, and of the pack


@pytest.fixture
def seen(monkeypatch):
    """The photos that reach the model. A hook that looked at them would make it uncacheable."""
    photos, batch = [], Images.batch
    monkeypatch.setattr(Images, "batch", lambda own, run: photos.extend(run) or batch(own, run))
    return photos


@pytest.fixture
def audit(two_groups, tmp_path, seen):
    """Returns the record, and how many of the photos reached the model."""
    shutil.copytree(two_groups.parent, tmp_path / "pack")
    data = {"path": str(write_pack(tmp_path / "data", {"any": (20, 0.5)}, seed=1))}

    def audit(module, cache=True, stop_after=None, **sections):
        seen.clear()
        sizes = []

        def count(_, args):
            sizes.append(len(args[0]) * (len(args[0]) > 3))  # not the probes
            if stop_after and sum(sizes) > stop_after:
                raise KeyboardInterrupt

        with module.register_forward_pre_hook(count):
            settings = {"cache": cache and str(tmp_path / "cache")}
            table = tmp_path / "pack" / "labels.csv"
            record = run(module, table, data=data, run=settings, **sections)
        return record, len(seen)

    return audit


@pytest.mark.slow
def test_the_same_audit_or_another_policy_runs_only_the_spot_check(audit):
    cold, ran = audit(convnet(2))
    assert ran == 180
    warm, ran = audit(convnet(2))
    assert (warm.tcav, ran) == (cold.tcav, CHECKED)
    assert audit(convnet(2), policy={"correction": "holm", "tolerance": 1})[1] == CHECKED


@pytest.mark.slow
def test_only_new_and_changed_photos_run(audit, tmp_path):
    audit(convnet(2))
    table, rng = tmp_path / "pack" / "labels.csv", np.random.default_rng(9)
    for name in ("photo0.png", "new.png"):
        picture(rng, 0.8).save(table.with_name(name))
    write_table(table, [*read_rows(table)[:-3], {"file": "new.png", "tone": "dim"}])
    warm, ran = audit(convnet(2))
    assert ran == 2 + CHECKED
    assert effects(warm) == pytest.approx(effects(audit(convnet(2), cache=False)[0]), abs=1e-5)


class Threshold(Reader):
    """`cut` matters only on dim photos, so the probes cannot reveal it."""

    def __init__(self, cut):
        super().__init__(5)
        self.cut = cut

    def forward(self, x):
        return super().forward(x) + (x[:, 0].std((1, 2)) < 0.25) * (x[:, 0].mean((1, 2)) < self.cut)


@pytest.mark.slow
def test_a_change_of_weight_code_or_preprocessing_misses(audit):
    nudged = convnet(2)
    nudged.conv1.weight.data[0, 0, 0, 0] += 1e-6
    audit(convnet(2))
    assert audit(nudged)[1] == 180
    assert audit(convnet(2), model={"preprocess": PREPROCESS | {"mean": [0.4] * 3}})[1] == 180
    assert audit(convnet(2), tcav={"targets": [0]})[1] == 180
    audit(Threshold(-0.2))
    assert audit(Threshold(-0.3))[1] == 180


def outside(hidden):
    class Outside(Merit):
        def forward(self, x):
            photo = (x[:, 0].std((1, 2)) - 0.2).abs() < 0.05
            return super().forward(x) + hidden["gain"] * x[:, 0].mean((1, 2)) * photo

    return Outside(0)


@pytest.mark.slow
def test_a_constant_from_outside_the_model_is_part_of_the_key(audit):
    model = outside(hidden := {"gain": 0})
    assert audit(model)[0].verdict != "flagged"
    assert audit(model)[1] == CHECKED
    hidden["gain"] = 8
    record, ran = audit(model)
    assert (record.verdict, ran) == ("flagged", 180)


@torch.library.custom_op("tests::shifted", mutates_args=())
def shifted(x: torch.Tensor) -> torch.Tensor:
    return x + 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "leave",
    [
        lambda z: z + (1 if z.max() > 99 else 0),
        lambda z: z + 0 * z.sum().item(),
        lambda z: z + torch.from_numpy(0 * z.detach().numpy()),
        lambda z: z + torch.tensor([0 * each for each in z.tolist()]),
        lambda z: z + len(z[z > 99]),
        lambda z: z + len((z > 99).nonzero()),
        lambda z: z + [0, 0][(z.max() > 99).long()],
        lambda z: z + 0 * shifted(z.detach()),
    ],
)
def test_a_pass_whose_steps_can_depend_on_the_image_is_never_cached(audit, leave):
    model = Merit(0)
    model.register_forward_hook(lambda module, args, output: leave(output))
    assert audit(model)[0].model.computation_sha256 is None
    assert audit(model)[1] == 180


def test_state_that_changes_between_calls_is_caught_on_real_photos(audit):
    class Moody(Merit):
        def forward(self, x):
            return super().forward(x) + (shift if len(x) > 3 else 0)

    shift = 0
    before = audit(Moody(0))[0].tcav[-1].rate_group
    shift = 2
    assert audit(Moody(0))[0].tcav[-1].rate_group > before + 0.2


def test_an_edit_to_a_module_that_the_model_imports_misses(audit, tmp_path, monkeypatch):
    helper = types.ModuleType("helper")
    helper.__file__ = str(tmp_path / "helper.py")
    monkeypatch.setitem(sys.modules, "helper", helper)
    for text in ("a = 1", "a = 2"):
        (tmp_path / "helper.py").write_text(text)
        assert audit(convnet(2))[1] == 180


def test_an_interrupted_run_resumes(audit):
    with pytest.raises(KeyboardInterrupt):
        audit(convnet(2), stop_after=120)
    resumed, ran = audit(convnet(2))
    assert ran <= 180 - 100 + CHECKED
    assert effects(resumed) == pytest.approx(effects(audit(convnet(2), cache=False)[0]), abs=1e-5)


def test_damaged_entries_are_computed_again(audit, tmp_path):
    cold, _ = audit(convnet(2))
    for path in (tmp_path / "cache").rglob("*.safetensors"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 64
        path.write_bytes(data)
    again, ran = audit(convnet(2))
    assert (again.tcav, ran) == (cold.tcav, 180)


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_done_without(audit, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in its place")
    assert audit(convnet(2))[0].tcav == audit(convnet(2), cache=False)[0].tcav
    assert caplog.text.count("cannot be written") == 1


@pytest.mark.slow
def test_concept_maps_get_the_same_cavs_from_a_warm_cache(audit):
    maps = {"attribution": {"samples": 2, "methods": ["concept"]}}
    cold = audit(Reader(5), cache=False, **maps)[0]
    audit(Reader(5))
    for _ in range(2):  # rebuilt from the photos, then read back
        assert audit(Reader(5), **maps)[0].attribution == cold.attribution


def test_it_is_private_bounded_and_purged_without_touching_other_files(tmp_path):
    for i in range(6):
        Cache(tmp_path, limit_gb=3500e-9).write(f"{i:032}", bytes(1000))
    cache = Cache(tmp_path)
    assert sum(len(data) for i in range(6) for data in cache.read(f"{i:032}")) == 3000
    assert all(
        path.stat().st_mode & 0o077 == 0
        for path in [cache.folder, *cache.folder.glob("*.safetensors")]
    )
    (cache.folder / "mine.safetensors").touch()
    assert cache.purge() == 3000
    assert [path.name for path in cache.folder.glob("*.safetensors")] == ["mine.safetensors"]


def test_runs_at_once_read_only_whole_entries(tmp_path):
    def work(i):
        cache = Cache(tmp_path, limit_gb=1e-3)
        cache.write("0" * 32, bytes([i]) * 200_000)
        return [data == data[:1] * 200_000 for data in cache.read("0" * 32)]

    with ThreadPoolExecutor(4) as pool:
        checks = [ok for found in pool.map(work, range(60)) for ok in found]
    assert checks
    assert all(checks)


@pytest.mark.slow
def test_a_series_gives_what_single_audits_do_and_runs_each_photo_once(two_groups, tmp_path, seen):
    rows, model = read_rows(two_groups), convnet(2)
    data = {"path": str(write_pack(tmp_path / "data", {"any": (20, 0.5)}, seed=1))}
    parts = (rows[40:120], rows[20:140], rows[30:130], rows)
    tables = [write_table(two_groups.with_name(f"part{i}.csv"), p) for i, p in enumerate(parts)]
    configs = [AuditConfig.parse(settings(t, data=data, run={"cache": True})) for t in tables]
    series = audit_each(configs, model=model)
    assert len(seen) == 180
    for table, record in zip(tables, series, strict=True):
        alone = run(model, table, data=data)
        assert effects(record) == pytest.approx(effects(alone), abs=1e-5)
        assert record.packs == alone.packs


def test_a_series_refuses_another_model(two_groups):
    configs = [settings(two_groups, model={"classes": names}) for names in ([*"ab"], [*"ba"])]
    with pytest.raises(InputError, match=r"must share \[model\]"):
        audit_each(map(AuditConfig.parse, configs), model=convnet(2))


@pytest.mark.slow
def test_a_photo_that_was_checked_before_is_not_decoded_to_check_it(audit, tmp_path, monkeypatch):
    cold, _ = audit(convnet(2))
    decoded, pixels = [], images._pixels
    monkeypatch.setattr(images, "_pixels", lambda *args: decoded.append(1) or pixels(*args))
    assert (audit(convnet(2))[0].packs, len(decoded)) == (cold.packs, CHECKED)
    (tmp_path / "pack" / "photo0.png").write_bytes(b"damaged since")
    assert audit(convnet(2))[0].packs[0].groups[1].excluded == {"unreadable": 1}
