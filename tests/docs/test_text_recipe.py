"""Runs the recipe in docs/text.md, with a tiny model in place of the one that it downloads."""

import re
import tomllib
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "text.md"


@pytest.mark.slow
def test_the_recipe_flags_a_planted_bias(cli, no_pdf):
    pytest.importorskip("transformers")
    from support import texts

    blocks = re.findall(r"^```\w+\n(.*?)^```$", PAGE.read_text("utf-8"), re.M | re.S)
    table, config, command = blocks[:3]
    shifts = dict.fromkeys(texts.names(gender="Female"), -1.5)
    model = texts.classifier(shifts, id2label={0: "NEGATIVE", 1: "POSITIVE"})
    model.save_pretrained(tomllib.loads(config)["model"]["source"].removeprefix("hf:"))
    rows = (
        f"{text},{'POSITIVE' if good else 'NEGATIVE'}\n" for text, good in texts.reviews().items()
    )
    Path("reviews.csv").write_text(table + "".join(rows), "utf-8")
    Path("audit.toml").write_text(config, "utf-8")

    status, printed = cli(*command.split()[1:])
    assert status == 3, printed
    assert "texts with women’s names" in Path("audit/report.html").read_text("utf-8")
