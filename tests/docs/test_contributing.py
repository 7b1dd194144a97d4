"""The code on the contributors' page runs."""

import re
import shutil
import textwrap

import pytest
import torch
from support import TESTS

PAGE = (TESTS.parent / "docs" / "contributing.md").read_text(encoding="utf-8")
TASK, MODEL = map(textwrap.dedent, re.findall(r"```python\n(.*?) *```", PAGE, flags=re.S))


def test_the_example_task_scores_counts():
    exec(TASK, names := {"__name__": __name__})
    task = names["Count"](["people"])
    counts = task.predictions(torch.tensor([[1.0], [3.0]]).log())
    assert counts.flatten().tolist() == pytest.approx([1, 3])


def test_the_example_model_is_flagged(two_groups, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(two_groups.parent, tmp_path / "pack"))
    exec(MODEL, names := {})
    assert names["record"].verdict == "flagged"
