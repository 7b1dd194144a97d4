"""Label tables and configs as people really save them."""

import re
import tomllib
from importlib.resources import files

import openpyxl
import pandas as pd
import pytest

from auditor.config import AuditConfig
from auditor.data.tables import read_table
from auditor.errors import InputError

ROWS = [
    ["file", "group", "id"],
    ["a/1.jpg", "Métis", "001"],
    ["a/2.jpg", "NA", "002"],
    ["a/é.jpg", "", "003"],
]
CLEAN = "".join(",".join(row) + "\n" for row in ROWS)


def content(path):
    table = read_table(path)
    return [
        list(row)
        for row in zip(table.files, table.labels("group"), table.labels("id"), strict=True)
    ]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\n\n,,\n").encode(),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace(",", " , ").encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        CLEAN.replace("file,group", "File,GROUP ").encode(),
        CLEAN.replace("Métis", '"Me\u0301tis\u00a0"').encode(),
        ("Labels, spring\nFile:,export.csv\n\n" + CLEAN).encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        (CLEAN + "file,group,id\n").encode(),
        pd.DataFrame(ROWS[1:], columns=ROWS[0]).to_csv().encode(),
    ],
)
def test_a_saved_table_reads_as_the_clean_one(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data)
    assert content(tmp_path / "t.csv") == ROWS[1:]


@pytest.mark.parametrize("name", ["寂抗毫慈寂", "한국", "Ñ", "№ 96 ㎡", "عربي"])
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, name):
    (tmp_path / "t.csv").write_text("file,group\n" + f"x.png,{name}\n" * 6, "utf-8")
    assert set(read_table(tmp_path / "t.csv").labels("group")) == {name}


def test_spreadsheets_and_parquet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Labels")
    for row in [["A title"], [], *ROWS, ["a/4.jpg", 3, 4.0], ["a/5.jpg", None, 5]]:
        sheet.append(row)
    sheet.merge_cells("B7:B8")
    book.save(tmp_path / "t.xlsx")
    assert content(tmp_path / "t.xlsx") == [*ROWS[1:], ["a/4.jpg", "3", "4"], ["a/5.jpg", "3", "5"]]
    pd.DataFrame(ROWS[1:], columns=ROWS[0]).replace("", None).to_parquet(tmp_path / "t.parquet")
    assert content(tmp_path / "t.parquet") == ROWS[1:]


def test_spellings_of_a_value_are_one_group(tmp_path):
    values = [
        "female",
        "Female",
        "Female ",
        "FEMALE",
        "Female",
        "2.0",
        "2",
        "Unknown",
        "N/A",
        "None",
    ]
    (tmp_path / "t.csv").write_text("file,g\n" + "".join(f"x,{v}\n" for v in values))
    assert read_table(tmp_path / "t.csv").labels("g").tolist() == ["Female"] * 5 + [
        "2",
        "2",
        "",
        "",
        "None",
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "", "no column of file names"),
        ("t.csv", "name,group\na,b\n", 'no column of file names.*"name", "group"'),
        ("t.csv", "file,group\n", "lists no photos"),
        ("t.csv", "file,group\na,White\nb,Black, other\n", "row 3, has more cells"),
        ("t.csv", 'file,group\na,"White\nb,Black\n', "unclosed quote"),
        ("t.csv", "file,group,Group\na,b,c\n", '2 columns named "group"'),
        ("t.csv", "file,gruop\na,b\n", 'no column "group".*"gruop"'),
        ("t.xlsx", "not a workbook", "not a spreadsheet"),
        ("t.parquet", "not parquet", "not a parquet file"),
    ],
)
def test_an_ambiguous_table_says_why(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name).labels("group")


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
