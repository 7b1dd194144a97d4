"""A comparison renders from its own JSON, whichever release wrote it."""

import json
import tarfile
from pathlib import Path

import pytest
from support import RECORDS
from support.pages import text_of
from support.reviews import concept, fake_record, files, sealed, waiver

from auditor import History, InputError, compare, verify
from auditor.record.changes import Drift
from auditor.record.policy import Presentation
from auditor.report.audit_comparison import AuditComparison, rerender_comparison

LOGO = "TG9nbw=="


def branded(effect, **policy):
    presentation = Presentation(paper="Letter", logo=LOGO)
    record = fake_record([concept(effect)], **policy)
    return sealed(record.model_copy(update={"presentation": presentation}))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def comparison():
    waivers = [waiver(concept(0).id, {"rank_gap": 20})]
    return compare(fake_record([concept(0.0)]), branded(0.5, alpha=0.01, waivers=waivers))


@pytest.fixture
def release(tmp_path, no_pdf):
    """A folder with a comparison and a signed history that release 0.2.0 wrote."""
    with tarfile.open(RECORDS / "release-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


def test_a_loaded_comparison_saves_the_same_files(comparison, tmp_path, no_pdf):
    comparison.save(tmp_path / "first")
    for path in (tmp_path / "first", tmp_path / "first/compare.json"):
        assert AuditComparison.load(path) == comparison
    AuditComparison.load(tmp_path / "first").save(tmp_path / "second")
    saved = contents(tmp_path / "second")
    assert saved == contents(tmp_path / "first")
    assert set(saved) == {"compare.json", "compare.html", "summary.md", "junit.xml"}
    for text in (LOGO, "its 99% confidence interval", "A retrained model is due"):
        assert text in saved["compare.html"].decode()


@pytest.mark.slow
def test_a_loaded_comparison_prints_on_the_audit_s_paper(comparison, tmp_path, pdf):
    import pypdf

    presentation = Presentation(paper="Letter", logo=None)
    header = comparison.header.model_copy(update={"presentation": presentation})
    comparison.model_copy(update={"header": header}).save(tmp_path, pdf=False)
    rerender_comparison(tmp_path)
    printed = pypdf.PdfReader(tmp_path / "compare.pdf")
    assert list(printed.pages[0].mediabox) == [0, 0, 612, 792]
    assert printed.attachments["compare.json"] == [(tmp_path / "compare.json").read_bytes()]


def test_rendering_again_restores_the_reports_and_keeps_an_edited_one(
    comparison, tmp_path, no_pdf, cli
):
    comparison.save(tmp_path)
    saved = contents(tmp_path)
    (tmp_path / "compare.html").unlink()
    (tmp_path / "summary.md").write_text("edited")
    assert cli("render", tmp_path)[0] == 0
    assert contents(tmp_path) == saved
    assert list(files(tmp_path / "earlier").values()) == [b"edited"]


def test_rendering_refuses_a_folder_that_also_holds_an_audit(comparison, tmp_path, no_pdf):
    comparison.save(tmp_path)
    branded(0.5).save(tmp_path)
    with pytest.raises(InputError, match="holds an audit"):
        rerender_comparison(tmp_path)
    assert verify(tmp_path).intact


@pytest.mark.parametrize("text", ["{", "[]", "{}", '{"new": 1}', '{"format": 3}'])
def test_a_file_that_is_no_comparison_gets_a_message(tmp_path, text):
    (tmp_path / "compare.json").write_text(text)
    with pytest.raises(InputError, match=r"compare\.json"):
        AuditComparison.load(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_comparison_with_no_header_opens_whole_and_renders(release, tmp_path, version):
    path, history = release / "compare.json", History(release / "history")
    fresh = compare(*history.runs)
    if version == 1:  # that release did not compare accuracy
        fresh = fresh.model_copy(update={"accuracy": Drift(shifts=[], not_assessed=[])})
    else:
        path.write_text(fresh.model_dump_json(exclude={"header"}))
    written = path.read_bytes()
    stored = json.loads(written)
    assert stored["format"] == version
    loaded = AuditComparison.load(release).model_dump(mode="json", exclude_unset=True)
    assert loaded.pop("header")["presentation"] == {"paper": "A4", "logo": None}
    assert loaded == stored | {"format": 2}

    rerender_comparison(release)
    # A stored comparison keeps the wording of the release that wrote it.
    reasons = {change["question"]["id"]: change["reason"] for change in stored["findings"]}
    findings = [c.model_copy(update={"reason": reasons[c.question.id]}) for c in fresh.findings]
    then = AuditComparison.load(release)
    assert [s.p_adjusted for s in fresh.drift.shifts] == [s.p_adjusted for s in then.drift.shifts]
    assert fresh.changed.keys() == then.changed.keys()
    wording = {"findings": findings, "changed": then.changed, "drift": then.drift}
    fresh.model_copy(update=wording).save(tmp_path / "fresh")
    rendered, expected = contents(release), contents(tmp_path / "fresh")
    assert text_of(rendered["compare.html"].decode()) == text_of(expected["compare.html"].decode())
    assert rendered["summary.md"] == expected["summary.md"]
    assert rendered["junit.xml"] == expected["junit.xml"]
    assert path.read_bytes() == written


def test_a_stored_review_renders_its_comparison_and_still_verifies(release, cli):
    history = History(release / "history")
    run = history.runs[-1]
    assert cli("render", run)[0] == 0
    page = text_of(Path(history.folder, "rendered", run.name, "report.html").read_text("utf-8"))
    assert "Against the baseline, which is also the last run" in page
    verification = verify(history.folder)
    assert (verification.intact, len(verification.signatures)) == (True, 1)


def test_a_review_stores_no_header_in_its_comparisons(tmp_path, no_pdf):
    history = History(tmp_path / "history")
    history.add(branded(0.0))
    history.promote(name="Ada")
    review = history.add(branded(0.1))
    stored = (history.runs[-1] / "review.json").read_text("utf-8")
    assert LOGO not in stored
    assert all("header" not in json.loads(stored)[key] for key in ("baseline", "last"))
    review.last.save(tmp_path / "last")
    assert LOGO in (tmp_path / "last/compare.html").read_text("utf-8")
