"""Config files as people really save them."""

import re
import tomllib
from importlib.resources import files

import pytest

from auditor.config import AuditConfig
from auditor.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_in_any_encoding_with_paths_from_its_own_folder(tmp_path, encoding):
    (tmp_path / "faces" / "all").mkdir(parents=True)
    text = "[[packs]]\r\nname = 'âge'\r\npath = 'faces\\all'\r\nmatch = 'sex'\r\n"
    (tmp_path / "audit.toml").write_bytes(text.encode(encoding))
    [pack] = AuditConfig.load(tmp_path / "audit.toml").packs
    assert (pack.name, pack.path, pack.match) == ("âge", tmp_path / "faces" / "all", ["sex"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[policy]\ntolerence = 0.1", 'policy: unknown key "tolerence".*Nearest: "tolerance"'),
        ("[polcy]", 'unknown key "polcy".*from: "policy"'),
        ("[policy]\nalpha = 5", r"policy\.alpha: .*less than 0.5, but got 5"),
        ("[policy]\ntolerance = nan", r"policy\.tolerance"),
        ("[policy]\ncorrection = 'hlom'", "holm"),
        ("[model]\nsource = 'resnet18'", "timm:NAME"),
        ("[model]\nsource = 'python:model.py'", "python:model.py:build"),
        ("[model]\nweights = 'audit.tml'", 'does not exist.*"audit.toml"'),
        ("[model.preprocess]\nsize = 8\nmean = 128\nstd = 64", "set range = 255"),
        ("[[packs]]\nname = 'a'\n[[packs]]\nname = 'A'", "two packs"),
        ("[model]\nsource = “timm:x”", "line 2.*straight quotes"),
    ],
)
def test_a_bad_config_names_the_cause(tmp_path, text, message):
    (tmp_path / "audit.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        AuditConfig.load(tmp_path / "audit.toml")


def test_recorded_paths_keep_only_what_tells_them_apart(tmp_path):
    paths = ["a/labels.csv", "b/labels.csv", "b/other.csv"]
    for path in paths:
        (tmp_path / path).mkdir(parents=True)
    config = AuditConfig.parse({"packs": [{"name": p, "path": p} for p in paths]}, tmp_path)
    assert [pack["path"] for pack in config.recorded()["packs"]] == [*paths[:2], "other.csv"]


def test_every_commented_line_of_the_starter_config_is_valid(tmp_path):
    text = (files("auditor.templates") / "audit.toml").read_text()
    data = tomllib.loads(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text))
    for name in (
        "model.safetensors",
        "fairface",
        "faces/labels.csv",
        "eval.csv",
        "train.csv",
        "logo.png",
    ):
        (tmp_path / name).mkdir(parents=True)
    assert len(AuditConfig.parse(data, tmp_path).packs) == 3
