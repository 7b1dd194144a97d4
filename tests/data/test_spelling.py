"""The shortcuts for large tables give what the plain readings do."""

import numpy as np
import pandas as pd
import pytest

from auditor.data import spelling
from auditor.data.tables import read_rows
from auditor.nouns import ROW, TEXT


def test_many_values_are_unified_as_few_are(monkeypatch):
    rng = np.random.default_rng(0)
    parts = ["a", "A", "b", "1", "0", "-", "_", " ", ".", ".0", "é", "n/a", "NaN", "@"]
    cells = pd.Series(["".join(rng.choice(parts, rng.integers(1, 6))) for _ in range(4000)])
    assert cells.nunique() > spelling.MANY_VALUES
    quick = spelling.unify(cells).tolist()
    monkeypatch.setattr(spelling, "MANY_VALUES", len(cells))
    assert quick == spelling.unify(cells).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1, x\n,\n\n2,y",
        'Title\r\n\r\na,b\r\n1,"x, ""y"""\r\na,b\r\n2,\r\n',
        'a,b\n1, "x"\n2,"y\nz"\n3\n',
        '"A title\nof two lines",\na,b\n1,x\n',
        "a;b;\r1;x;\r",
    ],
)
def test_a_regular_file_is_read_as_any_other(tmp_path, text):
    (path := tmp_path / "t.csv").write_bytes(text.encode())
    quick, plain = (read_rows(path, ["a"], noun).cells.to_dict("list") for noun in (ROW, TEXT))
    assert quick == plain
