"""The demo's network with smaller logits, and a twin of it that was taught no bias."""

import pytest
from safetensors.torch import load_file, save_file

import auditor
from auditor import demo
from auditor.demo import network
from auditor.progress import Silent


def test_the_demos_model_is_flagged_with_smaller_logits(tmp_path):
    config = demo.prepare(tmp_path / "inputs", Silent())
    weights, effects = load_file(file := config.with_name("model.safetensors")), []
    for divisor in (8, 50):
        scaled = {name: weights[name] / divisor for name in ("head.weight", "head.bias")}
        save_file(weights | scaled, copy := file.with_name(f"{divisor}.safetensors"))
        edited = config.with_name(f"{divisor}.toml")
        edited.write_text(config.read_text().replace(file.name, copy.name))
        [flag] = (row for row in auditor.audit(edited).tcav if row.verdict == "flagged")
        assert flag.attribute == "skin_tone"
        effects.append(flag.effect)
    assert effects[0] * 8 == pytest.approx(effects[1] * 50, rel=1e-3)


def test_a_fair_twin_of_the_demos_model_is_clear(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "PLANTED", 0)
    record = auditor.audit(demo.prepare(tmp_path / "inputs", Silent()))
    assert (record.verdict, record.blockers) == ("clear", [])
