"""The report's body: its length, its sections, and the links between findings and evidence."""

import io
import re
from collections import Counter

import pytest
from support import RECORDS
from support.browser import probe
from support.pages import text_of
from support.reviews import concept, fake_record

from auditor import AuditRecord
from auditor.record import Blocker, Target, finding_id
from auditor.record.attribution import Attribution, ConceptMap, GroupMaps, MethodScore, Topic
from auditor.report.pages import AuditPages

CLASSES = ["student", "doctor", "waiter", "chef", "lawyer"]
CLASSES += ["soldier", "athlete", "artist", "engineer", "police"]
RACES = ["Black", "East Asian", "Indian", "Latino_Hispanic", "Middle Eastern", "Southeast Asian"]
GROUPS = {"gender": ["Male"], "race": [*RACES, "White"], "skin_tone": ["lighter"]}
LAYERS = ["layer2", "layer3", "layer4", "output"]
# Made-up records load a file for each finding, so the rest are copies of these.
FLAGGED, CLEAR = concept(0.6), concept(0.0)
WIDE = concept(0.15, se=0.1, cause="wide interval", reason="Wide.", more_images=900)
UNCONFIRMED = concept(0.3, se=0.2, cause="unconfirmed", reason="Unsure.", more_images=400)


def finding(like, attribute="race", group="Black", target="student", **fields):
    names = {"attribute": attribute, "group": group, "versus": "rest", "target": target}
    return like.model_copy(update={"id": finding_id("T", *names.values())} | names | fields)


def traced(output, *effects):
    """Return a finding's rows at every layer. An effect of 0.5 or more is significant."""
    hidden = [
        {"layer": layer, "effect": effect, "significant": abs(effect) >= 0.5, "verdict": None}
        for layer, effect in zip(LAYERS[:-1], effects, strict=True)
    ]
    return [*(output.model_copy(update=fields | {"cause": None}) for fields in hidden), output]


def record_of(rows, shipped=True, **fields):
    base = fake_record(rows, selected={"dim": (90, 300), "bright": (180, 300)})
    pack = {"version": "1" if shipped else None}
    packs = [base.packs[0].model_copy(update=pack | {"name": name}) for name in GROUPS]
    targets = [
        Target(name=name, index=i, images=90 * (i < 3), origin=None, predicted=90)
        for i, name in enumerate(CLASSES)
    ]
    method = base.method.model_copy(update={"layers": LAYERS, "targets": targets})
    return base.model_copy(update={"packs": packs, "method": method} | fields)


def maps_of(rows, noise=0.5, p=0.01):
    """Return a map by group and a concept map for each row. Their largest cell is 1."""
    cells, fields = [[0.1, 1.0], [0.2, 0.1]], {"attribute", "group", "versus", "target"}
    topics = [Topic(finding=r.id, flagged=True, **r.model_dump(include=fields)) for r in rows]
    sides = {"group": cells, "versus": cells, "difference": cells}
    return Attribution(
        samples=8,
        in_report=False,
        baseline="blur",
        instead_of=None,
        path_steps=12,
        curve_points=3,
        methods=[MethodScore(method="concept", images=8, people=8, layers=[], p=p, problems={})],
        groups=[
            GroupMaps(topic=topic, method="grad_cam", people=20, noise=noise, **sides)
            for topic in topics[:4]
        ],
        concepts=[
            ConceptMap(topic=topic, layer="layer4", people=20, cells=cells, placed=1, unplaced=0)
            for topic in topics
        ],
        notes=[],
    )


def page_of(record, pdf=False):
    return AuditPages(record).render("report.html", pdf=pdf, annex=None, record_sha256="0" * 64)


def section(page, name):
    return page.partition(f'<section id="{name}">')[2].partition("</section>")[0]


@pytest.fixture(scope="module")
def tagger():
    """Ten classes and three packs, with 30 flagged and 45 inconclusive concept findings."""
    kinds, rows = [FLAGGED, WIDE, UNCONFIRMED, FLAGGED, WIDE, CLEAR], []
    comparisons = [(a, g, c) for a, groups in GROUPS.items() for g in groups for c in CLASSES]
    for i, (attribute, group, target) in enumerate(comparisons):
        row = finding(kinds[i % 6], attribute, group, target)
        rows += traced(row, 0.1, 0.5, 0.6) if target in CLASSES[:3] else [row]
    return record_of(rows, attribution=maps_of([r for r in rows if r.verdict == "flagged"][:8]))


@pytest.mark.slow
def test_the_body_of_a_ten_class_audit_with_three_packs_is_at_most_eight_pages(tagger, pdf):
    import pypdf

    # The appendices start on a new page, and would take most of the time to typeset.
    body = page_of(tagger, pdf=True).partition('<section id="evidence">')[0]
    pages = pypdf.PdfReader(io.BytesIO(AuditPages(tagger).printer.print(body))).pages
    assert "Date and signature" in pages[-1].extract_text()
    assert len(pages) <= 8


@pytest.mark.slow
@pytest.mark.parametrize("pdf", [False, True])
def test_every_link_and_every_finding_has_exactly_one_anchor(tagger, pdf):
    for record in (tagger, AuditRecord.load(RECORDS / "format-1.json")):
        page = page_of(record, pdf)
        anchors = Counter(re.findall(r' id="([^"]+)"', page))
        findings = {row.id for row in [*record.tcav, *record.outcomes] if row.verdict}
        assert set(anchors.values()) == {1}
        assert findings | set(re.findall(r'href="#([^"]+)"', page)) <= set(anchors)


def test_a_table_of_predictions_has_no_section_or_term_that_needs_a_model_or_an_image():
    record = fake_record([], selected={"image": (90, 300), "other": (180, 300)})
    model = {"input": "table", "predictions_only": True, "parameters": 0, "preprocessing": ""}
    bare = {"packs": [], "attribution": None, "config": {}, "blockers": [], "overlaps": []}
    bare |= {
        "model": record.model.model_copy(update=model),
        "data": record.data.model_copy(update={"notes": []}),
        "method": record.method.model_copy(update={"self_check": None, "paper": None}),
        "run": record.run.model_copy(update={"versions": {"concept-auditor": "1"}}),
    }
    record = record.model_copy(update=bare)
    page = page_of(record)
    sections = re.findall(r'<section id="([^"]+)"', page)
    assert not {"unsettled", "tcav", "attribution", "origins"} & set(sections)
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r' id="([^"]+)"', page))
    text = text_of(page.partition("<main>")[2].partition("</main>")[0])
    text += AuditPages(record).render("model-card.md")
    assert "the group “image”" in text  # the user's own name for a group
    unfitting = (
        r"(?i)\b(images|an image|photos?|faces?|camera|layers?|packs?|concept tests?|weights)\b"
    )
    assert re.findall(unfitting, text) == []


@pytest.mark.parametrize(
    ("metric", "target", "value", "repeat"),
    [
        ("recall", "accept", 0.3, True),
        ("fnr", None, 0.7, True),
        ("recall", "reject", 0.3, False),
        ("recall", "accept", 0.31, False),
        ("fpr", None, 0.7, False),
    ],
)
def test_one_result_under_two_names_is_described_once_and_counted_twice(
    metric, target, value, repeat
):
    record = fake_record([], selected={"dim": (90, 300), "bright": (180, 300)})
    [row] = (row for row in record.outcomes if row.verdict == "flagged")
    rows = [
        row.model_copy(update={"id": "O-1", "metric": "tpr"}),
        row.model_copy(update={"id": "O-2", "metric": metric, "target": target, "value": value}),
    ]
    overview = record.outcome_overview.model_copy(update={"favourable": "accept"})
    record = record.model_copy(update={"outcomes": rows, "outcome_overview": overview})
    results = text_of(section(page_of(record), "results"))
    assert "flagged 2 of its 2 findings" in results
    assert results.count("Evidence for") == (1 if repeat else 2)
    assert ("also flagged as O-2" in results) == repeat


def test_the_counts_add_up_when_print_describes_only_some_findings(tagger):
    page, totals = page_of(tagger, pdf=True), AuditPages(tagger).summary.findings
    results = text_of(section(page, "results"))
    counts = re.findall(r"(\d+) flagged, (\d+) inconclusive and (\d+) clear", results)
    assert [sum(map(int, column)) for column in zip(*counts, strict=True)] == [
        totals[verdict] for verdict in ("flagged", "inconclusive", "clear")
    ]
    left_out = sum(map(int, re.findall(r"(\d+) other flagged finding", results)))
    assert 0 < left_out == totals["flagged"] - results.count("Evidence for")
    assert not re.search("skin_tone|Latino_Hispanic", text_of(section(page, "evidence")))


def test_inconclusive_findings_are_summarised_by_cause_with_one_step_each():
    needs = [100, 200, 90_000]
    rows = [finding(WIDE, target=c, more_images=n) for c, n in zip(CLASSES, needs, strict=False)]
    rows.append(finding(UNCONFIRMED, "gender", "Male"))
    text = text_of(section(page_of(record_of(rows), pdf=True), "unsettled"))
    assert text.index("may be chance (1)") < text.index("not ruled out (3)")
    assert text.count("Next:") == 2
    assert "at least half of these would take about 200 more images for race" in text


@pytest.mark.slow
def test_a_blocker_is_not_mistaken_for_a_gap_that_no_sample_could_decide():
    blocker = Blocker(kind="guess", scope="audit", reason="A guess.", step="Declare it.")
    blocked = finding(WIDE, more_images=None)
    hopeless = finding(
        WIDE, more_images=None, near_limit=True, reason="No practical number of images would do."
    )
    first, second = (
        text_of(section(page_of(record_of([row], blockers=[blocker])), "unsettled"))
        for row in (blocked, hopeless)
    )
    assert "A guess. Declare it." in first
    assert ("too close to the limit" in first, "too close to the limit" in second) == (False, True)


def test_the_tcav_section_gives_the_first_layer_that_agrees_with_the_output_and_the_leads():
    flagged, lead, quiet = finding(FLAGGED), *(finding(CLEAR, group=g) for g in RACES[1:3])
    rows = [*traced(flagged, -0.5, 0.5, 0.6), *traced(lead, 0, 0.7, 0), *traced(quiet, 0, 0.4, 0)]
    rows.append(finding(FLAGGED, target="police"))
    gaps, _, leads = section(page_of(record_of(rows)), "tcav").partition("<h3>Leads")
    assert "0.61* 1.65* 1.82* 1.82 layer3" in text_of(gaps)
    assert "1 flagged gap only at the output, for “police”" in text_of(gaps)
    assert [row.id in leads for row in (flagged, lead, quiet)] == [False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last_layer", "noise", "p", "drawn"),
    [
        (0.6, 0.5, 0.5, 2),
        (0.6, 1.0, 0.5, 1),
        (0.1, 1.0, 0.01, 0),
        (None, 1, 0.01, 1),
        (None, 1, 0.5, 0),
    ],
)
def test_a_map_that_could_be_noise_is_left_out_and_said_to_be(last_layer, noise, p, drawn):
    row = finding(FLAGGED)
    rows = traced(row, 0, 0, last_layer) if last_layer else [row]
    maps = section(page_of(record_of(rows, attribution=maps_of([row], noise, p))), "attribution")
    assert maps.count('class="cells"') == drawn
    assert (f"leaves out {2 - drawn} averaged map" in maps) == (drawn < 2)


@pytest.mark.slow
def test_a_face_is_outlined_only_for_a_shipped_pack():
    row = finding(FLAGGED)
    maps = maps_of([row])
    # The evaluation set has an attribute of the pack's name, and is not known to hold faces.
    topic = maps.groups[0].topic.model_copy(update={"finding": None})
    groups = [*maps.groups, maps.groups[0].model_copy(update={"topic": topic})]
    for shipped, faces in ((True, 2), (False, 0)):
        record = record_of([row], shipped, attribution=maps.model_copy(update={"groups": groups}))
        page = page_of(record)
        assert (page.count('class="cells"'), page.count('class="face"')) == (3, faces)


JOURNEY = """
const stops = [];
async function follow(link) {
  const moved = new Promise((resolve) => frame.addEventListener("hashchange", resolve));
  link.click();
  await moved;
  const target = page.querySelector(":target"), { top } = target.getBoundingClientRect();
  const seen = target.checkVisibility() && top >= 0 && top < frame.innerHeight;
  const root = page.documentElement;
  stops.push([target.id, seen, root.scrollWidth - root.clientWidth]);
  return target;
}
const flagged = await follow(page.querySelector(".shortcuts a"))
  .then((overview) => follow(overview.querySelector('a[href^="#T-"], a[href^="#O-"]')));
await follow((await follow(flagged.querySelector(".onward"))).querySelector(".onward"));
const filter = page.querySelector("input");
filter.value = "no row has this";
filter.dispatchEvent(new Event("input"));
await follow(await follow(page.querySelector("details .onward")));
return stops;
"""


@pytest.mark.program
@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1200])
def test_in_chromium_a_reader_goes_to_a_finding_and_its_evidence_and_back(tagger, tmp_path, width):
    stops = probe(page_of(tagger), JOURNEY, width, tmp_path)
    flagged, inconclusive = stops[1][0], stops[-1][0]
    route = ["page-one", flagged, f"evidence-{flagged}", flagged]
    route += [f"row-{inconclusive}", inconclusive]
    assert stops == [[anchor, True, 0] for anchor in route]
