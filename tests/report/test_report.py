"""The documents and exports."""

import csv
import html
import io
import json
import re
import subprocess
import tomllib

import pytest
from PIL import Image
from support import RECORDS, Reader, read_rows, run, write_pack, write_table
from support.browser import probe
from support.pages import HOSTILE, program, report, text_of

from auditor import AuditRecord, InputError
from auditor.report import folder
from auditor.report.formats import Scale
from auditor.report.pages import AuditPages
from auditor.report.summary import summarise


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    root = tmp_path_factory.mktemp("hostile")
    table = write_pack(
        root, {name: (45, red) for name, red in zip(HOSTILE, (0.3, 0.55, 0.55, 0.55), strict=True)}
    )
    rows = [
        row | {"label": i % 2, "person": f"secret{i}"} for i, row in enumerate(read_rows(table))
    ]
    write_table(table, [*rows, rows[0] | {"file": "lost-photo.png"}])
    Image.new("RGB", (90, 30), "navy").save(root / "logo.png")
    return run(
        Reader(5),
        table,
        model={"name": "</title><script>x</script>", "classes": ["no", "<i>yes</i>"]},
        data={"path": str(table), "groups": ["tone"]},
        attribution={"samples": 4},
        policy={"owner": "Model Risk", "date": "2020-03-01"},
        report={"logo": str(root / "logo.png"), "paper": "letter"},
    )


@pytest.fixture(scope="module")
def saved(record, tmp_path_factory):
    """The record's folder, without the slow PDFs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("auditor.report.pdf.available", lambda: False)
        record.save(out := tmp_path_factory.mktemp("saved"))
    return out


@pytest.fixture(scope="module")
def printed(record, tmp_path_factory, pdf):
    """The record's folder, with the PDFs."""
    record.save(out := tmp_path_factory.mktemp("printed"))
    return out


@pytest.mark.slow
def test_the_record_is_strict_json_that_reads_back_equal(record, saved):
    json.loads((saved / "audit.json").read_bytes(), parse_constant=pytest.fail)
    assert AuditRecord.load(saved) == record


def test_users_text_stays_text(saved):
    for name in ("report.html", "annex.html"):
        page = (saved / name).read_text("utf-8")
        assert not re.search(r"<b>x|<i>yes|<script>x|<img src=file", page)
        assert set(re.findall(r'(?:src|href)="(\w+:|#)', page)) <= {"data:", "#"}
    assert all(name in text_of((saved / "report.html").read_text("utf-8")) for name in HOSTILE)
    groups = {
        row["group"]
        for row in csv.DictReader(io.StringIO((saved / "tcav.csv").read_text("utf-8-sig")))
    }
    assert groups == {*HOSTILE, "'=1+1"} - {"=1+1"}
    assert not re.search(r"(?<!\\)(<\w|\*a|\$x)", (saved / "model-card.md").read_text("utf-8"))


def test_only_the_annex_has_faces_file_names_or_people(saved):
    for path in saved.iterdir():
        if path.stem != "annex":
            assert not re.search(
                r"photo\d*\.png|secret\d|image/jpeg|pytest-", path.read_text("utf-8")
            )
    annex = (saved / "annex.html").read_text("utf-8")
    assert "lost-photo.png" in annex
    assert "image/jpeg" in annex


def test_page_one_and_the_tables_agree_with_the_record(record):
    text = report(record)
    page_one = text[: text.index("Contents")]
    verdicts = [row.verdict for row in record.deciding]
    for expected in (
        "DRAFT",
        "Flagged",
        *(f" {verdicts.count(v)} {v}" for v in ("flagged", "inconclusive", "clear")),
        record.model.weights_sha256,
        "Not declared",
    ):
        assert expected in page_one
    assert "was not declared, and is taken to be" in page_one
    assert all(row.id in text for row in [*record.tcav, *record.outcomes])
    assert not re.search(r"\b(compliant|certified|unbiased|None%|nan)\b", text)


def test_layers_read_as_one_finding_and_driven_flags_sit_under_their_driver(record):
    [attribute] = summarise(record).attributes  # outcomes and concept tests together
    [finding] = [f for f in attribute.findings if f.id.startswith("T")]
    assert re.search(
        rf"for 0.0% of “{re.escape(HOSTILE[0])}” images and \d+.\d% of the rest",
        finding.sentence,
    )
    assert len(finding.driven) == 3


@pytest.mark.parametrize(
    ("effect", "words"),
    [
        (0.2231, "25% higher"),
        (-0.2231, "20% lower"),
        (1.0986, "3.00 times as high"),
        (900, "over 1,000 times as high"),
        (-900, "over 99% lower"),
        (0.001, "under 1% higher"),
    ],
)
def test_effects_in_words(effect, words):
    assert Scale(0.223, True, {}).change(effect) == words


@pytest.mark.usefixtures("no_pdf")
def test_a_clause_has_only_the_evidence_that_the_audit_has(record, two_groups):
    clause = "by sex and by race or ethnicity "
    assert clause + "Selection rates and impact ratios" in report(record)
    assert clause + "None." in report(run(Reader(5), two_groups))


@pytest.mark.slow
@pytest.mark.usefixtures("no_pdf")
@pytest.mark.parametrize(
    "sections",
    [
        {"tcav": {"layers": []}},
        {"tcav": {"targets": "all"}},
        {"model": {"task": "regression"}, "policy": {"tolerance": 5}},
        {"policy": {"correction": "fdr_by", "tolerance": 1e-4}},
    ],
)
def test_every_kind_of_audit_renders_with_its_verdict(two_groups, sections):
    record = run(Reader(0.5), two_groups, **sections)
    assert f" {record.verdict.capitalize()} " in report(record)[:400]


def test_the_report_calls_inputs_by_the_noun_of_the_record(record):
    # The attribution section is about pictures. Notes and blockers are stored, already worded.
    data, pack = (
        summary.model_copy(update={"notes": []}) for summary in (record.data, *record.packs)
    )
    bare = {"attribution": None, "blockers": [], "data": data, "packs": [pack]}
    model = record.model.model_copy(update={"input": "text"})
    page = report(record.model_copy(update=bare | {"model": model}))
    assert "evaluation texts" in page
    stored = record.dump().decode()
    phrases = re.findall(r"(?i)\w+ images?\b", page)
    assert [phrase for phrase in phrases if phrase not in stored] == []


def test_the_printed_settings_read_back_as_those_recorded(record, saved):
    [settings] = re.findall(r"(?s)<pre>(.*?)</pre>", (saved / "report.html").read_text("utf-8"))
    assert tomllib.loads(html.unescape(settings)) == record.config


def test_cyclonedx_is_valid(saved):
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    text = (saved / "cyclonedx.json").read_text("utf-8")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    assert json.loads(text)["components"][0]["modelCard"]["considerations"]["fairnessAssessments"]


def test_a_folder_overrides_any_template_and_adds_clause_maps(record, tmp_path):
    (tmp_path / "sections").mkdir()
    (tmp_path / "clauses").mkdir()
    (tmp_path / "sections" / "scope.html").write_text(
        'Ours. {% include "default/sections/scope.html" %}'
    )
    rules = 'name="House rules"\nversion="1"\nchecked="today"\n[[clauses]]\nid="1"\nasks="x"\n'
    (tmp_path / "clauses" / "house.toml").write_text(rules + 'evidence = ["policy"]')
    text = text_of(AuditPages(record, tmp_path).render("report.html", annex=None, record_sha256=""))
    assert "Ours. Outcome checks ask" in text
    assert "House rules" in text
    (tmp_path / "clauses" / "house.toml").write_text(rules + 'evidence = ["polcy"]')
    with pytest.raises(InputError, match='Nearest: "policy"'):
        AuditPages(record, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["file://{path}", "data:image/png;base64,AAAA"])
def test_a_picture_that_cannot_be_embedded_fails_the_pdf_and_keeps_the_results(
    record, tmp_path, pdf, source
):
    Image.new("RGB", (5, 5)).save(tmp_path / "private.png")
    (tmp_path / "report.html").write_text(
        f'<html lang=en><img alt=x src="{source.format(path=tmp_path / "private.png")}">'
    )
    with pytest.raises(InputError, match=r"data: URLs|could not be made whole"):
        folder.save(record, tmp_path / "out", None, tmp_path)
    kept, manifest = sorted((tmp_path / "out").rglob("*.*"))
    assert manifest == kept.with_name("manifest.json")
    assert kept.parent.parent.name == "unrendered"
    assert AuditRecord.load(kept) == record


@pytest.mark.usefixtures("no_pdf")
def test_a_record_from_before_the_allowance_for_skew_is_not_said_to_have_it(record):
    stored = AuditRecord.load(RECORDS / "format-1.json")
    for words in ("allowance for skew", "The tests allow for this"):
        assert (words in report(stored), words in report(record)) == (False, True)


@pytest.mark.slow
def test_results_of_ones_own_print_without_the_anchors_that_other_sections_link_to(
    record, tmp_path, pdf
):
    (tmp_path / "sections").mkdir()
    (tmp_path / "sections" / "results.html").write_text("Ours")
    assert tmp_path / "out" / "report.pdf" in folder.save(record, tmp_path / "out", None, tmp_path)


@pytest.mark.slow
def test_the_pdf_has_its_record_bookmarks_and_paper(printed):
    import pypdf

    document = pypdf.PdfReader(printed / "report.pdf")
    assert document.attachments["audit.json"] == [(printed / "audit.json").read_bytes()]
    assert "What was flagged" in str(document.outline)
    assert tuple(document.pages[0].mediabox)[2:] == (612, 792)
    assert "Not assessed" in document.pages[0].extract_text()
    assert f"Page 2 of {len(document.pages)}" in document.pages[1].extract_text()


def test_a_character_that_no_font_has_is_reported_and_spelt_out(pdf, caplog):
    import pypdf

    from auditor.report.pdf import Printer

    data = Printer().print("<html lang=en><p>group \U0010fff0</p>")
    assert "[U+10FFF0]" in pypdf.PdfReader(io.BytesIO(data)).pages[0].extract_text()
    assert "No installed font" in caplog.text


@pytest.mark.program
@pytest.mark.slow
def test_both_pdfs_pass_verapdf(printed):
    command = [
        program("verapdf"),
        "--flavour",
        "3a",
        "--format",
        "text",
        "-v",
        *printed.glob("*.pdf"),
    ]
    output = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=False
    ).stdout
    assert output.count("PASS") == 2, output


SORT_AND_FILTER = """
const table = page.querySelector("table.sortable:not(.findings)");
const column = [...table.tHead.rows[0].cells].findIndex((th) => th.textContent === "Effect");
const shown = () => [...table.tBodies[0].rows].filter((row) => row.offsetHeight);
table.tHead.rows[0].cells[column].querySelector("button").click();
const sorted = shown().map((row) => row.cells[column].textContent);
const filter = page.querySelectorAll("input")[1];
filter.value = "output =1+1";
filter.dispatchEvent(new Event("input"));
const root = page.documentElement;
return { sorted, filtered: shown().length, overflow: root.scrollWidth - root.clientWidth };
"""


@pytest.mark.program
@pytest.mark.slow
def test_in_chromium_the_tables_sort_and_filter_and_a_phone_needs_no_sideways_scroll(
    record, saved, tmp_path
):
    result = probe((saved / "report.html").read_text("utf-8"), SORT_AND_FILTER, 375, tmp_path)
    shown = [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in result["sorted"]]
    assert shown == sorted(round(finding.effect, 2) for finding in record.tcav)
    assert (result["filtered"], result["overflow"]) == (1, 0)
