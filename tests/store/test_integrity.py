"""What a folder promises: an edited record never passes, and no audit is lost to its report."""

import json
import re
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from support.advice import refusal
from support.planted import Planted, audit, write
from support.reviews import concept, fake_record

import auditor
from auditor.report import folder
from auditor.report.pages import AuditPages
from auditor.stages import provenance
from auditor.store.results import save_explanation

pytestmark = pytest.mark.usefixtures("no_pdf")
SIGNER = {"name": "Ada", "role": "Lead", "decision": "Approved"}


def doctored(path):
    fake_record([concept(0.6)]).save(path)
    auditor.sign(path, **SIGNER)
    record = path / "audit.json"
    record.write_bytes(record.read_bytes().replace(b'"flagged"', b'"clear"'))
    return path


def passes(path):
    signed = False
    try:
        auditor.sign(path, **SIGNER)
        signed = True
    except auditor.InputError:
        pass
    return signed or auditor.verify(path).intact


@pytest.mark.slow
def test_an_edited_record_never_passes_whatever_is_deleted_and_rendered(tmp_path, cli):
    original = doctored(tmp_path / "original")
    parts = ["manifest.json", "signatures", "report.html", "everything else"]
    for i, gone in enumerate(each for n in range(5) for each in combinations(parts, n)):
        copy = shutil.copytree(original, tmp_path / str(i))
        for path in [*copy.iterdir()]:
            other = path.name not in (*parts, "audit.json") and "everything else" in gone
            if path.name in gone or other:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        assert cli("render", copy)[0] == cli("render", copy)[0] == 0
        assert not passes(copy), gone


def test_nor_does_it_pass_once_loaded_and_saved_again(tmp_path):
    record = auditor.AuditRecord.load(doctored(tmp_path / "edited"))
    record.save(tmp_path / "copy")
    assert not passes(tmp_path / "copy")
    assert "cannot join a history" in refusal(
        lambda: auditor.History(tmp_path / "runs").add(record)
    )

    fake_record([concept(0.6)]).save(tmp_path / "true")
    (record := auditor.AuditRecord.load(tmp_path / "true")).save(tmp_path / "moved")
    assert passes(tmp_path / "moved")
    record.model_copy(update={"verdict": "clear"}).save(tmp_path / "altered")
    assert not passes(tmp_path / "altered")


def test_the_record_is_on_disk_before_rendering_and_can_be_finished_from_there(tmp_path, cli):
    def killed(*args):
        assert [*tmp_path.glob("out/unrendered/*/audit.json")]
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder, "_render_reports", killed)
        with pytest.raises(KeyboardInterrupt):
            fake_record([concept(0.6)]).save(tmp_path / "out")
    [kept] = tmp_path.glob("out/unrendered/*")
    assert cli("render", kept)[0] == 0
    assert passes(kept)
    fake_record([concept(0.6)]).save(tmp_path / "other")
    assert not (tmp_path / "other" / "unrendered").exists()


EXPLANATION = {"explain.json": b"{}", "explain.html": b"<p>", "explain-annex.html": b"<img>"}


@pytest.mark.parametrize("beside_an_audit", [True, False])
def test_verify_covers_an_explanation(tmp_path, beside_an_audit):
    if beside_an_audit:
        fake_record([concept(0.6)]).save(tmp_path)
    save_explanation(tmp_path, EXPLANATION)
    (tmp_path / "explain-annex.html").unlink()  # as `purge` does
    found = auditor.verify(tmp_path)
    assert (found.intact, found.audits, found.explanations) == (True, beside_an_audit, 1)
    for name in ("explain.json", "explain.html", "explain.pdf"):
        (tmp_path / name).write_text("edited")
        assert tmp_path / name in {problem.path for problem in auditor.verify(tmp_path).problems}


def test_explaining_makes_no_manifest_for_an_audit_that_lost_its_own(tmp_path):
    (doctored(tmp_path) / "manifest.json").unlink()
    save_explanation(tmp_path, EXPLANATION)
    assert not passes(tmp_path)


def test_an_explanation_that_an_older_manifest_omits_is_named_and_fails_nothing(tmp_path, cli):
    fake_record([concept(0.6)]).save("old")
    manifest = Path("old/manifest.json")
    manifest.write_text(json.dumps({"sha256": json.loads(manifest.read_text())["sha256"]}))
    Path("old/explain.json").write_text("{}")
    status, printed = cli("verify", "old")
    assert (status, "Not checked, since no manifest lists them: explain.json" in printed) == (
        0,
        True,
    )


@pytest.mark.parametrize("with_pdf", [True, False])
def test_the_clause_table_cites_only_what_exists(monkeypatch, with_pdf):
    monkeypatch.setattr("auditor.report.pdf.available", lambda: with_pdf)
    page = AuditPages(fake_record([concept(0.6)])).render(
        "report.html", annex=None, record_sha256="0"
    )
    links = re.findall(r'<a href="#([\w-]+)">([^<]*)', page.partition('<section id="clauses">')[2])
    assert all(f'id="{anchor}"' in page for anchor, _ in links)
    assert any("PDF/A" in words for _, words in links) == with_pdf
    assert not any("annex" in words for _, words in links)


def test_the_versions_cover_every_library_that_computes_a_result():
    assert {"scikit-image", "scikit-learn", "pandas", "torch"} <= provenance.versions().keys()


def test_a_name_too_long_to_print_is_refused_before_any_photo_is_read(tmp_path):
    path = write(tmp_path, np.zeros(40), gender=["a" * 3000, "b"] * 20)
    for photo in tmp_path.glob("*.bmp"):
        photo.write_text("not a picture")
    for action in (
        lambda: audit(Planted(), path),
        lambda: audit(Planted(), data={"path": path, "groups": ["gender"]}),
        lambda: audit(Planted(), path, model={"classes": ["a" * 3000, "b"]}),
        lambda: audit(Planted(), path, model={"name": "a" * 3000}),
    ):
        assert "200" in refusal(action)
