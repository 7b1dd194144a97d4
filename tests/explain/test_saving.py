"""An explanation saves, loads and renders from its own JSON, and an edited one never verifies."""

import json
import tarfile

import pytest
from PIL import Image
from support import RECORDS, Reader, settings
from support.commands import contents, python
from support.pages import text_of

import auditor
from auditor.explain import Explanation, explain, migrations
from auditor.explain.folder import rerender

pytestmark = pytest.mark.usefixtures("no_pdf")

LONG_NAME = "accept, take on"
RENDERING_FIELDS = {"header", "device", "short_names", "flagged_sentences"}


@pytest.fixture(scope="module")
def explanation(two_groups, tmp_path_factory):
    """It has all that the report once took from the audit: a logo, a paper size, a short name."""
    Image.new("RGB", (8, 8)).save(logo := tmp_path_factory.mktemp("logo") / "logo.png")
    config = settings(
        two_groups,
        model={"classes": ["reject", LONG_NAME]},
        report={"logo": str(logo), "paper": "Letter"},
        explain={"people": 40},
    )
    return explain(config, model=Reader(5))


@pytest.fixture
def saved(explanation, tmp_path):
    explanation.save(tmp_path / "saved")
    return tmp_path / "saved"


def edit_verdict(folder):
    path = folder / "explain.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"audit_verdict": "clear"}))


def report_text(folder):
    return text_of((folder / "explain.html").read_text("utf-8"))


@pytest.mark.slow
def test_a_loaded_explanation_gives_the_same_report_without_the_annex(explanation, saved, tmp_path):
    loaded = Explanation.load(saved)
    assert loaded == explanation == Explanation.load(saved / "explain.json")
    assert loaded.annex is None
    loaded.save(tmp_path / "copy")
    original, copy = contents(saved), contents(tmp_path / "copy")
    assert set(original) - set(copy) == {"explain-annex.html"}
    assert copy["explain.json"] == original["explain.json"]
    assert copy["explain.html"] == original["explain.html"]
    assert b'class="logo"' in copy["explain.html"]
    assert "on cpu" in report_text(saved)
    assert LONG_NAME not in report_text(saved)
    assert auditor.verify(tmp_path / "copy").intact


@pytest.mark.slow
def test_saving_a_loaded_explanation_in_its_own_folder_changes_nothing(saved):
    before = contents(saved)
    Explanation.load(saved).save(saved)
    assert contents(saved) == before
    assert not (saved / "earlier").exists()


def test_another_explanations_annex_is_set_aside_and_stays_private(saved):
    annex = (saved / "explain-annex.html").read_bytes()
    Explanation.load(saved).model_copy(update={"seed": 1}).save(saved)
    [kept] = saved.glob("earlier/*/explain-annex.html")
    assert kept.read_bytes() == annex
    assert kept.stat().st_mode & 0o077 == 0
    assert not (saved / "explain-annex.html").exists()


def test_rendering_again_keeps_the_annex_and_an_edited_report(saved, tmp_path):
    before = contents(saved)
    (saved / "explain.html").write_text("edited")
    rerender(saved)
    assert contents(saved) == before
    assert [path.read_text() for path in saved.glob("earlier/*/*")] == ["edited"]

    (tmp_path / "templates").mkdir()
    (tmp_path / "templates" / "custom.css").write_text("h1 { color: teal }")
    rerender(saved, tmp_path / "templates")
    assert "teal" in (saved / "explain.html").read_text("utf-8")
    assert auditor.verify(saved).intact


@pytest.mark.parametrize("beside_an_audit", [False, True])
def test_the_render_command_renders_an_explanation(
    explanation, two_groups, cli, tmp_path, beside_an_audit
):
    folder, pages = tmp_path / "out", ["explain.html"]
    if beside_an_audit:
        auditor.audit(settings(two_groups), model=Reader(5)).save(folder)
        pages.append("report.html")
    explanation.save(folder)
    before = contents(folder)
    for page in pages:
        (folder / page).unlink()
    status, printed = cli("render", folder)
    assert status == 0
    assert all(page in printed for page in pages)
    after = contents(folder)
    for name in (*pages, "explain.json", "explain-annex.html"):
        assert after[name] == before[name]
    assert auditor.verify(folder).intact


def test_an_edited_explanation_never_comes_to_verify(saved, tmp_path, caplog):
    genuine = contents(saved)
    edit_verdict(saved)
    rerender(saved)
    Explanation.load(saved).save(saved)
    assert "will not verify" in caplog.text
    assert (saved / "manifest.json").read_bytes() == genuine["manifest.json"]
    assert not auditor.verify(saved).intact

    Explanation.load(saved).save(tmp_path / "copy")
    assert not auditor.verify(tmp_path / "copy").intact

    # The report of the edited file must not pass once the true file is back.
    (saved / "explain.json").write_bytes(genuine["explain.json"])
    assert not auditor.verify(saved).intact

    edit_verdict(saved)
    (saved / "manifest.json").unlink()
    rerender(saved)
    assert not (saved / "manifest.json").exists()


def test_an_explanation_edited_in_memory_does_not_verify(explanation, tmp_path):
    explanation.model_copy(update={"audit_verdict": "clear"}).save(tmp_path)
    assert not auditor.verify(tmp_path).intact
    assert (tmp_path / "explain-annex.html").stat().st_mode & 0o077 == 0


def test_an_explanation_of_release_0_2_opens_whole_and_renders(tmp_path):
    with tarfile.open(RECORDS / "release-0.2.0.tar.xz") as archive:
        archive.extract("./explain.json", old := tmp_path / "old", filter="data")
    stored = (old / "explain.json").read_bytes()
    loaded = Explanation.load(old)
    fields = loaded.model_dump(mode="json", exclude_unset=True, exclude=RENDERING_FIELDS)
    assert fields == json.loads(stored) | {"format": 2}

    loaded.save(tmp_path / "new")
    rerender(old)
    assert (old / "explain.json").read_bytes() == stored
    for page in map(report_text, (old, tmp_path / "new")):
        assert "4 January 2027" in page
        assert "Seed 0, 3.2 s" in page
        assert all(section.answer in page for section in loaded.sections.values())


def test_the_migration_recovers_short_names_from_the_stored_sentences(explanation):
    old = Explanation.model_validate(explanation.model_dump(exclude=RENDERING_FIELDS))
    migrated = migrations.add_rendering_fields(old)
    assert migrated.short_names == explanation.short_names == {LONG_NAME: "accept"}
    assert (migrated.header.model, migrated.header.created) == (old.model.name, old.created)

    # The audit gives the whole name where two classes share a first synonym.
    in_full = [f.model_copy(update={"sentence": f"“{LONG_NAME}”"}) for f in old.findings]
    ambiguous = old.model_copy(update={"findings": in_full})
    assert migrations.add_rendering_fields(ambiguous).short_names == {}


@pytest.mark.slow
def test_rendering_needs_no_torch(saved):
    code = f"""
import pathlib, sys
from auditor.explain.folder import rerender
from auditor.report import pdf
pdf.available = lambda: False
rerender(pathlib.Path({str(saved)!r}))
sys.exit("torch" in sys.modules)"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr
