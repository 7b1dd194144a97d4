"""Tables whose rows are themselves the inputs."""

import json

import pandas as pd
import pytest

from auditor.config import DataConfig, PackConfig
from auditor.data.examples import examples_of
from auditor.data.loading import load_data
from auditor.data.packs import load_pack
from auditor.data.row_inputs import InputForm
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.nouns import ROW, TEXT
from auditor.progress import Silent


def screened(form, **keys):
    data = load_data(DataConfig(**keys), form)
    screen([], data, Silent())
    return data


def test_equal_texts_are_one_example_of_several_people(tmp_path):
    path = tmp_path / "reviews.csv"
    path.write_text(
        "Reviews of May\n,review,sex\n" + '0,"Good, café",f\n1,"Good, café",m\n' * 6 + "2,,m\n"
    )
    data = screened(InputForm(TEXT), path=path, text="review", groups=["sex"])
    assert {example.read().decode() for example in examples_of(data.used)} == {"Good, café"}
    assert data.used.subject.nunique() == 12
    assert data.lost.file.tolist() == ["row 13"]


@pytest.mark.parametrize("saved", ["frame", "csv", "parquet"])
def test_a_model_gets_typed_features_before_bands_and_without_labels(tmp_path, saved):
    frame = pd.DataFrame(
        {
            "person": ["a", "b"],
            "age": [25, 61],
            "debt": [0.1, None],
            "job": ["x", "y"],
            "label": [0, 1],
        }
    )
    path = frame if saved == "frame" else tmp_path / f"t.{saved}"
    if saved != "frame":
        getattr(frame, f"to_{saved}")(path, index=False)
    bands = {"age": {"young": "0-39", "old": "40+"}}
    data = screened(InputForm(ROW), path=path, groups=["age"], bands=bands)
    assert [json.loads(example.read()) for example in examples_of(data.used)] == [
        {"age": 25, "debt": 0.1, "job": "x"},
        {"age": 61, "debt": None, "job": "y"},
    ]
    assert data.used.group.tolist() == ["young", "old"]
    assert data.used.subject.tolist() == ["a", "b"]


def test_a_pack_of_rows_gives_the_columns_that_the_model_names():
    frame = pd.DataFrame({"Sex": ["f", "m"], "zip": ["01234", "01234"]})
    pack = load_pack(PackConfig(name="sex", path=frame), 0, Silent(), InputForm(ROW, ["zip"]))
    screen([pack], None, Silent())
    assert [example.read() for example in examples_of(pack.used)] == [b'{"zip": "01234"}'] * 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"text": "reviw"}, r'no column "reviw".*review'), ({"file": "review"}, "is for image files")],
)
def test_a_wrong_key_is_named(tmp_path, keys, message):
    (tmp_path / "t.csv").write_text("review,sex\nGood,f\n")
    with pytest.raises(InputError, match=message):
        screened(InputForm(TEXT), path=tmp_path / "t.csv", **keys)
