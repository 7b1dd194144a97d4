"""Label tables as people really save them."""

import openpyxl
import pandas as pd
import pytest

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
        ("t.csv", "file,group\n", "lists no images"),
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
