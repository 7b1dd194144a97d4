"""Page one, its picture, the sentence for each finding, and the summaries that must agree."""

import io
import re

import pytest
from support import RECORDS
from support.pages import HOSTILE, text_of
from support.reviews import concept, fake_record

from auditor import AuditRecord
from auditor.cli.findings import print_findings
from auditor.record import Blocker, PackSummary
from auditor.record.policy import Presentation
from auditor.report import phrases
from auditor.report.formats import label
from auditor.report.overview import MOST_COLUMNS, overview
from auditor.report.pages import AuditPages
from auditor.report.summary import summarise
from auditor.text import CROSS

ALONE = """{% extends "base.html" %}
{% block body %}{% include "sections/page-one.html" %}{% endblock %}"""
GUESS = Blocker(kind="guess", scope="audit", reason="A guess for skin_tone.", step="Set a.b_c.")


def tagger(*findings, blockers=(), selected=None):
    """Return the record of a 1,000-class model with these findings, and their packs."""
    rows = [row.model_copy(update={"id": f"T-{number:08x}"}) for number, row in enumerate(findings)]
    record = fake_record(rows, selected, model={"task": "multiclass", "classes": 1000})
    [target, *_], [pack] = record.method.targets, record.packs
    targets = [target.model_copy(update={"name": name}) for name in {r.target: 0 for r in rows}]
    packs = [
        pack.model_copy(update={"name": name, "columns": [name], "version": "1"})
        for name in dict.fromkeys(row.attribute for row in rows)
    ]
    method = record.method.model_copy(update={"targets": targets, "layers": ["output"]})
    return record.model_copy(update={"method": method, "packs": packs, "blockers": list(blockers)})


def gap(effect=0.5, attribute="gender", group="Male", versus="Female", target="doctor", **fields):
    return concept(effect, attribute=attribute, group=group, versus=versus, target=target, **fields)


def page_one(record, pdf=False):
    return AuditPages(record)._env.from_string(ALONE).render(pdf=pdf, record_sha256="")


def words(record):
    return text_of(re.sub(r"(?s)<(style|script)>.*?</\1>", "", page_one(record)))


@pytest.mark.parametrize(
    ("attribute", "group", "named"),
    [
        ("gender", "Female", "women"),
        ("race", "Latino_Hispanic", "Latino or Hispanic people"),
        ("skin_tone", "dark skin", "people with dark skin"),
        (f"sex{CROSS}race", f"Female{CROSS}Black", "Black women"),
        (f"sex{CROSS}hair", f"Female{CROSS}Black", f"“Female{CROSS}Black” images"),
        ("hair", "Black", "“Black” images"),
        ("lighting", "dark", "“dark” images"),
    ],
)
def test_a_group_is_named_as_people_only_where_its_attribute_says_so(attribute, group, named):
    assert phrases.people(tagger(gap()), attribute, group) == named


def test_a_key_has_a_readable_label():
    assert label("skin_tone") == "Skin tone"


def test_a_flag_on_scores_alone_does_not_claim_that_the_answer_is_given_more_often():
    text = words(tagger(gap(-0.5, rank_gap=-12.0, flagged_by=["rank_gap"])))
    assert "gives a higher score to “doctor” for women" in text
    assert "inclined" not in text


def test_the_four_questions_come_in_order_under_a_banner_that_says_who_and_what():
    rates = {"rate_group": 0.06, "rate_versus": 0.12, "flagged_by": ["rate_gap"]}
    text = words(tagger(gap(-0.5, **rates)))
    parts = [
        "more inclined to answer “doctor” for women",
        "What was tested",
        "close-ups of strangers’ faces",
        "What was found",
        "tags 6.0% of men and 12.0% of women as “doctor”",
        "What is ruled out",
        "What happens next",
        "The model does not pass",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("rates", "account"),
    [
        ((0.053, 0.058), "Its decisions do not follow these scores"),
        ((0.058, 0.053), "would not be flagged by themselves"),
        ((0.2, 0.1), "could be chance if taken by themselves"),
    ],
)
def test_a_flag_by_rank_alone_accounts_for_its_rates(rates, account):
    [finding] = summarise(tagger(gap(rate_group=rates[0], rate_versus=rates[1]))).flagged
    assert "higher “doctor” scores to men than to women" in finding.sentence
    assert account in finding.sentence
    assert "worst =" not in finding.advice


def test_page_one_has_no_layer_odds_ratio_p_value_or_raw_key():
    rows = [gap(effect, "skin_tone", "very_dark", "Latino_Hispanic") for effect in (0.5, 0.2, 0)]
    for row in rows:
        record = tagger(row, gap(0, "skin_tone", layer="layer4.1"), blockers=[GUESS])
        record = record.model_copy(update={"tcav": [record.tcav[0]], "verdict": row.verdict})
        text = words(record)
        assert "skin tone" in text
        assert not re.findall(r"(?i)\w_\w|odds|\bp[ -](value|<|=)|layer|percentile|interval", text)


def test_the_banner_names_a_class_once_for_the_groups_that_share_it():
    rows = [gap(0.5, "race", group, "rest") for group in ("Black", "Indian")]
    assert "“doctor” for Black people and Indian people." in words(tagger(*rows))


def test_a_shipped_pack_of_names_is_not_said_to_hold_faces():
    record = tagger(gap())
    terms = {"slot": "name", "own_texts": True, "texts": 42, "terms": {"Male": 9}, "unmatched": 0}
    pack = PackSummary.model_validate(dict(record.packs[0]) | {"terms": terms})
    model = record.model.model_copy(update={"input": "text"})
    text = words(record.model_copy(update={"packs": [pack], "model": model}))
    assert "first names into 42 of the owner’s own texts" in text
    assert not re.findall("face|image|pictured", text)
    [row], named = record.tcav, record.model_copy(update={"packs": [pack]})
    assert phrases.within(record, row, "race", "Asian") == "among Asian people"
    assert phrases.within(named, row, "race", "Asian") == "among Asian names"


def test_in_print_too_a_finding_links_to_its_own_description():
    assert '<li><a href="#T-00000000">' in page_one(tagger(gap()), pdf=True)


def test_an_old_record_flagged_inside_the_model_names_no_layer():
    record = AuditRecord.load(RECORDS / "format-1.json")
    text = words(record)
    assert [layer for layer in record.method.layers[:-1] if layer in text] == []


def test_every_summary_gives_the_same_count_when_flags_sit_under_a_driver(capsys):
    sides = {"attribute": "race", "versus": "rest"}
    record = tagger(
        gap(group="Black", **sides),
        *(gap(-0.3, group=name, driven_by="Black", **sides) for name in ("White", "Indian")),
    )
    pages = AuditPages(record)
    print_findings(record)
    assert len(pages.summary.flagged) == 1
    for text in (words(record), pages.render("summary.md"), capsys.readouterr().out):
        assert re.findall(r"(\d+) flagged ?,", text) == ["3"]
    assert overview(record, pages.summary).rows[0][1][0].flagged == 3


@pytest.mark.parametrize(
    ("blockers", "reason", "step"),
    [((), "Too few people", "about 900 more images"), ([GUESS], "A guess", "Set a.b")],
)
def test_an_inconclusive_audit_gives_its_main_reason_and_step(capsys, blockers, reason, step):
    record = tagger(gap(0.2, cause="wide interval", more_images=900), blockers=blockers)
    print_findings(record)
    for text in (capsys.readouterr().out, AuditPages(record).render("summary.md")):
        assert re.search(rf"(?s)Main reason:\W+{reason}.*Next step:.*{step}", text)


def test_the_picture_of_a_thousand_classes_loses_no_flag():
    kinds = [gap(0)] * 49 + [gap(0.5)]
    rows = [kinds[n % 50].model_copy(update={"target": f"c{n}"}) for n in range(1000)]
    record = tagger(*rows)
    picture = overview(record, summarise(record))
    [(_, cells)] = picture.rows
    assert (len(cells), picture.columns[-1]) == (MOST_COLUMNS, "990 others")
    assert [cell.flagged for cell in cells] == [1] * 10 + [10]
    assert "990 others flagged" in picture.description


def test_users_text_stays_text_in_the_banner_and_the_picture():
    page = page_one(tagger(*(gap(0.5, name, name, "b", name) for name in HOSTILE)))
    assert not re.search(r"<b>x|<img src=file", page)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["A rather long name " * 12, "W" * 90], ids=["long", "wide"])
def test_page_one_takes_one_sheet(pdf, name):
    import pypdf

    from auditor.report.pdf import Printer

    kinds = [gap(effect, versus=name, cause="wide interval") for effect in (0.5, -0.5, 0.6, 0.2, 0)]
    rows = [
        row.model_copy(
            update={"attribute": f"{name}{a}", "group": f"{name}{c}", "target": f"{name}{c}"}
        )
        for a in range(8)
        for c, row in enumerate(kinds)
    ]
    blockers = [GUESS.model_copy(update={"reason": name, "step": str(n)}) for n in range(6)]
    record = tagger(*rows, blockers=blockers)
    record = record.model_copy(update={"presentation": Presentation(paper="Letter", logo=None)})
    page = re.sub(r'href="#[^"]*"', 'href="#page-one"', page_one(record, pdf=True))
    [sheet] = pypdf.PdfReader(io.BytesIO(Printer().print(page))).pages
    assert "What happens next?" in sheet.extract_text()
    assert float(re.search(r"front { font-size: ([\d.]+)pt", page)[1]) >= 8
