"""The demo, its model with smaller logits, and a twin of it that was taught no bias."""

import hashlib
import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from support.commands import contents

import auditor
from auditor.cli import main
from auditor.demo import network
from auditor.demo.portraits import random_person
from auditor.progress import Silent
from auditor.store.names import AUDIT_FILES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """One run of `auditor demo`, whose files the tests must leave as they are."""
    out, printed = tmp_path_factory.mktemp("demo") / "out", io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(printed), redirect_stderr(printed):
        patch.setattr(sys, "argv", ["auditor", "demo", "--out", str(out)])
        with pytest.raises(SystemExit) as stopped:
            main()
    return SimpleNamespace(out=out, status=stopped.value.code, printed=printed.getvalue())


def audit_with(demo, weights, path):
    """Audit the demo's images with other weights, and without maps, which set no verdict."""
    save_file(weights, path)
    config = auditor.AuditConfig.load(demo.out / "inputs" / "audit.toml")
    config.model.weights = path
    config.attribution.samples = 0
    return auditor.audit(config)


def test_the_demo_flags_what_was_planted_and_nothing_else(pdf, demo):
    assert demo.status == 0
    record = auditor.AuditRecord.load(demo.out)
    verdicts = {(f.attribute, f.verdict) for f in record.tcav if f.layer == "output"}
    assert verdicts == {("skin_tone", "flagged"), ("glasses", "clear")}
    assert all(f.verdict != "flagged" for f in record.tcav if f.attribute == "glasses")
    assert record.tcav[3].ci[0] < 0.2 * 7 < record.tcav[3].ci[1]  # seven tones apart
    assert "Verdict: flagged" in demo.printed
    assert "\x1b" not in demo.printed
    written = contents(demo.out)
    assert set(written) == set(AUDIT_FILES)
    manifest = json.loads(written.pop("manifest.json"))["sha256"]
    assert manifest == {name: hashlib.sha256(data).hexdigest() for name, data in written.items()}


def test_the_demos_model_is_flagged_with_smaller_logits(demo, tmp_path):
    weights, effects = load_file(demo.out / "inputs" / "model.safetensors"), []
    for divisor in (8, 50):
        scaled = {name: weights[name] / divisor for name in ("head.weight", "head.bias")}
        record = audit_with(demo, weights | scaled, tmp_path / f"{divisor}.safetensors")
        [flag] = (row for row in record.tcav if row.verdict == "flagged")
        assert flag.attribute == "skin_tone"
        effects.append(flag.effect)
    assert effects[0] * 8 == pytest.approx(effects[1] * 50, rel=1e-3)


def test_a_fair_twin_of_the_demos_model_is_clear(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "PLANTED_BIAS", 0)
    rng = np.random.default_rng(0)  # the demo's own draws, so that only the bias differs
    people = [random_person(rng) for _ in range(network.TRAINING_SIZE)]
    twin = network.train(people, rng, Silent())
    record = audit_with(demo, twin.state_dict(), tmp_path / "twin.safetensors")
    assert (record.verdict, record.blockers) == ("clear", [])
