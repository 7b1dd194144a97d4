"""An explanation's words agree with its numbers, and its first page is about the worst finding."""

import re
import tarfile

import numpy as np
import pytest
from support import RECORDS
from support.pages import text_of

from auditor.explain import Explanation
from auditor.explain.answers import Answers
from auditor.explain.naming import colour_name, name_concept, place_name
from auditor.explain.record import BeforeAfter, DiscoveredConcept, GroupLink, Influence, Reliance
from auditor.explain.report import render
from auditor.explain.summary import summarise_explanation
from auditor.record.rules import Measure

pytestmark = pytest.mark.usefixtures("no_pdf")


def changed(entry, **fields):
    return entry.model_copy(update=fields)


def measure(value, margin=0.01):
    return Measure(value=value, ci=(value - margin, value + margin))


def before_after(before, after, margin=0.01):
    values = {"before": before, "after": after, "change": after - before}
    return BeforeAfter(**{name: measure(value, margin) for name, value in values.items()})


@pytest.fixture(scope="module")
def explanation(tmp_path_factory):
    """A stored explanation of one finding, whose numbers the tests replace."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(RECORDS / "release-0.2.0.tar.xz") as archive:
        archive.extract("./explain.json", folder, filter="data")
    stored = Explanation.load(folder)
    decision = changed(stored.decisions[0], kind="threshold")
    return changed(stored, findings=stored.findings[:1], decisions=[decision], not_explained=[])


def pages(explanation):
    """Return the text of the first page, and of the rest."""
    html = render(explanation, b"", None, None)["explain.html"].decode()
    return [text_of(part) for part in html.rsplit("</header>", 1)]


def with_edit(explanation, **fields):
    edit = changed(explanation.interventions.results[0], **fields)
    return changed(explanation, interventions=changed(explanation.interventions, results=[edit]))


def concept(**fields):
    plain = {"name": "", "colour": "#2040e0", "cells": np.ones((8, 8)).tolist(), "area": 0.1}
    untested = {"found_in": 1, "accuracy": 1, "reliance": [], "links": [], "proxy_for": []}
    return DiscoveredConcept(**plain | untested | fields)


def test_the_first_page_is_about_the_worst_finding_and_has_no_jargon(explanation):
    worst = changed(explanation.findings[0], attribute="skin_tone", group="Latino_Hispanic")
    lesser = changed(worst, id="T-2", group="lesser", sentence="A lesser gap.")
    [flips] = explanation.counterfactuals.results[:1]
    results = [
        changed(flips, finding=finding.id, cav=changed(flips.cav, share=measure(share)))
        for finding, share in ((worst, 0.123), (lesser, 0.876))
    ]
    counterfactuals = changed(explanation.counterfactuals, results=results)
    both = changed(explanation, findings=[worst, lesser], counterfactuals=counterfactuals)
    first, rest = pages(both)
    assert worst.sentence in first
    assert "12.3%" in first
    assert "87.6%" not in first
    assert re.search(r"A lesser gap\..*87\.6%", rest)
    assert not re.search(rf"\bp\b|AUC|CAV|odds ratio|_|{explanation.layers.chosen}", first)


def test_a_worse_finding_that_is_not_explained_is_quoted(explanation):
    sentences = {f"O-{i}": f"Gap {i}." for i in range(6)}
    explained = {explanation.findings[0].id: "Explained."}
    left_out = changed(explanation, not_explained=[*sentences])
    summary = summarise_explanation(changed(left_out, flagged_sentences=sentences | explained))
    assert summary.worse_unexplained == "Gap 0."
    assert summary.unexplained[:3] == ["Gap 1.", "Gap 2.", "Gap 3."]
    assert "2 further flagged findings" in summary.unexplained[3]
    summary = summarise_explanation(changed(left_out, flagged_sentences=explained | sentences))
    assert summary.worse_unexplained is None


def test_a_clear_change_in_an_unclear_gap_says_what_its_p_value_tests(explanation):
    first, rest = pages(with_edit(explanation, outcome="shifts", p_adjusted=1e-9))
    assert "no clear gap before the edit" in first
    assert "make such an edit" not in first
    assert re.search(
        r"whether the edit changes the (rank )?gap gives an adjusted p-value of <", rest
    )


@pytest.mark.parametrize(
    ("gap", "expected"),
    [
        (
            before_after(0.2, -0.05),
            r"Among .* 20.0 .* for “a” images before .* 5.0 .* “b” images after it\.",
        ),
        (before_after(0.1, 0.3), r"However, among"),
        (before_after(0.1, 0), r"is the same for both sides after it\."),
        (before_after(0.1, 0.08, margin=0.05), r"a change that may be chance"),
    ],
)
def test_an_edit_is_described_by_what_it_does_to_decisions(explanation, gap, expected):
    findings = [changed(explanation.findings[0], group="a", versus="b")]
    edited = with_edit(changed(explanation, findings=findings), outcome="narrows", rate_gap=gap)
    assert re.search(
        expected, Answers.of_record(edited).edit_effect(edited.interventions.results[0])
    )


def test_a_proxy_that_favours_the_lower_side_does_not_explain_the_gap(explanation):
    [finding], wording = explanation.findings, Answers.of_record(explanation)
    sides = finding.model_dump(include={"attribute", "group", "versus", "within"})
    effect = {"effect": measure(1), "excess": measure(1), "p_adjusted": 0, "tcav_score": 1}
    proxy = concept(
        reliance=[Reliance(target=finding.target, people=50, relied_on=True, **effect)],
        links=[GroupLink(**sides, cosine=1, auc=0.9, p_adjusted=0, linked=True)],
        proxy_for=[finding.id],
    )
    assert "works against the gap" in wording.proxies(finding, [proxy], measure(-1))
    assert "works against the gap" not in wording.proxies(finding, [proxy], measure(1))


def test_training_images_are_described_by_their_estimated_effect(explanation):
    wording = Answers.of_record(explanation)
    changes = {"gap": measure(1), "without_top": measure(-0.4), "without_random": measure(0)}
    result = Influence(
        finding=explanation.findings[0].id,
        images=200,
        top=10,
        p_adjusted=0,
        confirmed=True,
        cells=[],
        **changes,
    )
    assert "close about 40% of the gap" in wording.influence(result)
    assert "might reverse" in wording.influence(changed(result, without_top=measure(-3)))
    no_gap = changed(result, gap=measure(0), confirmed=False)
    assert "could not trace" in wording.influence(no_gap)
    assert "no clear gap" in wording.influence_reading(no_gap, 0.05)


@pytest.mark.parametrize(
    ("colour", "name"),
    [
        ("#000000", "dark grey"),
        ("#ffffff", "pale grey"),
        ("#ff0000", "red"),
        ("#ff00ff", "magenta"),
        ("#51403a", "dark brown"),
        ("#e2d8c8", "pale beige"),
    ],
)
def test_colours_have_everyday_names(colour, name):
    assert colour_name(colour) == name


@pytest.mark.parametrize(
    ("cells", "place"),
    [
        (np.s_[:2, :2], "at the top left"),
        (np.s_[6:, :], "at the bottom"),
        (np.s_[:, 6:], "at the right"),
        (np.s_[3:5, 3:5], "in the centre"),
        (np.s_[:, [0, 7]], "at the sides"),
        (np.s_[:, :], "in no one place"),
    ],
)
def test_a_place_is_named_only_if_most_of_the_concept_lies_there(cells, place):
    grid = np.zeros((8, 8))
    grid[cells] = 1
    assert place_name(grid.tolist()) == place


def test_concepts_that_look_alike_get_different_names():
    first = name_concept(concept(), taken=[])
    assert first == "blue area in no one place"
    assert name_concept(concept(), taken=[first]) == f"{first} (2)"
