"""Follows docs/tutorial.md as a reader would, and checks the output that the page shows.

A `python` or `toml` block is a file, named by the comment on its first line. An `sh` block is run,
and the `text` block after it lists lines that it must print. The page prints exit statuses with
`echo`, so they are checked like any other output.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECIMAL = r"([-+]?\d+\.\d+)"


def normalised(line: str) -> str:
    return " ".join(line.replace("\N{MINUS SIGN}", "-").split())


def matches(shown: str, printed: str) -> bool:
    """Whether a printed line is the one shown, where `...` stands for any text.

    Training differs a little between machines, so a percentage may be off by 3 points, and any
    other decimal by a fifth of its value or by 0.5.
    """
    parts = re.split(DECIMAL, normalised(shown))
    texts, numbers = parts[::2], parts[1::2]
    pattern = DECIMAL.join(re.escape(text).replace(re.escape("..."), ".*") for text in texts)
    found = re.fullmatch(pattern, normalised(printed))
    if found is None:
        return False
    for expected, actual, after in zip(numbers, found.groups(), texts[1:], strict=True):
        tolerance = 3 if after.startswith("%") else max(0.5, abs(float(expected)) / 5)
        if abs(float(actual) - float(expected)) > tolerance:
            return False
    return True


def environment_without_pango(folder: Path) -> dict[str, str]:
    """Makes WeasyPrint fail to import, as it does without Pango. PDFs would double the time."""
    folder.mkdir()
    (folder / "weasyprint.py").write_text('raise OSError("cannot load library libpango")\n')

    def prepended(name: str, path: Path) -> str:
        return os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))

    return os.environ | {
        "PATH": prepended("PATH", Path(sys.executable).parent),
        "PYTHONPATH": prepended("PYTHONPATH", folder),
        "PYTHONUTF8": "1",
        "AUDITOR_CACHE": str(folder / "cache"),
        "HF_HUB_OFFLINE": "1",
    }


@pytest.mark.slow
def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    environment = environment_without_pango(tmp_path / "environment")
    folder = tmp_path / "reader"
    folder.mkdir()
    printed, statuses = "", []
    for language, block in FENCED_BLOCK.findall(PAGE.read_text("utf-8")):
        if language in ("python", "toml"):
            (folder / block.splitlines()[0].removeprefix("# ")).write_text(block, "utf-8")
        elif language == "sh":
            done = subprocess.run(
                ["bash", "-c", block],
                cwd=folder,
                env=environment,
                capture_output=True,
                encoding="utf-8",
                check=False,
            )
            printed, log = done.stdout, f"{block}\n{done.stdout}\n{done.stderr}"
            assert done.returncode == 0, log
            assert "Traceback" not in done.stderr, log
            statuses += re.findall(r"^exit status (\d+)$", printed, re.MULTILINE)
        else:
            assert language == "text", f"The test cannot follow a block of {language!r}."
            for shown in block.splitlines():
                assert any(matches(shown, line) for line in printed.splitlines()), (shown, log)

    # Flagged, inconclusive, clear, the comparison, and an intact and an edited folder.
    assert statuses == ["3", "4", "0", "0", "0", "5"]
    assert "DRAFT until signed" in (folder / "audit-v1" / "report.html").read_text("utf-8")
    assert ">SIGNED<" in (folder / "audit-v2" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("flagged   52.0% of 150; gap +19.4 (wide)", True),
        ("flagged 53.3% of 150; gap +18.1", True),
        ("clear 52.0% of 150; gap +19.4", False),
        ("flagged 60.0% of 150; gap +19.4", False),
        ("flagged 52.0% of 151; gap +19.4", False),
        ("flagged 52.0% of 150; gap \N{MINUS SIGN}19.4", False),
    ],
)
def test_only_small_differences_in_decimals_are_tolerated(printed, expected):
    assert matches("flagged 52.0% of 150; gap +19.4...", printed) is expected
