"""Runs the recipes for an ONNX file and for a vendor's service, as their pages give them."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import Reader, read_rows, write_table
from support.graphs import export
from support.vendor import red_level, serving

from auditor.report.audit_record import AuditRecord

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_pdf")]

DOCS = Path(__file__).parents[2] / "docs"
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def true_effect(two_groups):
    """The gap in the logit, which is ten times the red level."""
    levels = {"dim": [], "bright": []}
    for row in read_rows(two_groups):
        with Image.open(two_groups.parent / row["file"]) as image:
            levels[row["tone"]].append(red_level(image))
    return pytest.approx(10 * (np.mean(levels["dim"]) - np.mean(levels["bright"])), rel=1e-5)


@pytest.fixture
def follow(cli, tmp_path, two_groups):
    """Write a page's files and run its command. Return the record and what was printed."""
    rows = read_rows(two_groups)
    table = [{"file": two_groups.parent / row["file"], "gender": row["tone"]} for row in rows]
    write_table(tmp_path / "eval.csv", table)

    def follow(page):
        *files, (_, command) = FENCED_BLOCK.findall((DOCS / page).read_text("utf-8"))
        for _, block in files:
            (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block, "utf-8")
        status, printed = cli(*shlex.split(command)[1:])
        assert status == 3, printed  # flagged
        assert (tmp_path / "audit" / "report.html").exists()
        return AuditRecord.load(tmp_path / "audit"), " ".join(printed.split())

    return follow


def test_the_onnx_recipe(follow, tmp_path, true_effect):
    export(Reader(10), tmp_path / "model.onnx")
    record, _ = follow("onnx.md")
    assert record.tcav[-1].effect == true_effect
    assert len(record.method.layers) > 1


def test_the_vendor_recipe_against_a_flaky_service(follow, monkeypatch, true_effect):
    def refuses(image, tries):
        return tries == 1 and red_level(image) > 0.64

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(refuses) as service:
        monkeypatch.setenv("VENDOR_URL", service.url)
        record, printed = follow("functions.md")
    calls = record.model.calls
    assert "will make 160 calls for 160 images, and up to 200 more for maps" in printed
    assert record.tcav[-1].effect == true_effect
    assert (calls.lost, calls.altered) == (0, 184)
    assert calls.made == service.requests.total() > 160 + 184
