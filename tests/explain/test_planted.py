"""Models whose explanations are known: a shortcut, a rule, pure noise and bad training labels."""

import csv

import numpy as np
import pytest
import torch
from support.scenes import (
    RULE,
    cue_of,
    cues_in,
    draw_scenes,
    explain_and_retrain,
    explain_known_rule,
    explain_noise,
    explain_scenes,
    explain_shortcut,
    has_the_rule,
    rules_of,
    write_scenes,
)
from torch import nn

from auditor.explain.report import render

pytestmark = pytest.mark.slow


def test_a_shortcut_patch_is_discovered_and_named_as_a_proxy(tmp_path):
    explanation = explain_shortcut(tmp_path / "pack", seed=0)
    concepts = explanation.concepts.discovered
    proxies = [concept for concept in concepts if concept.proxy_for]
    assert {cue_of(concept) for concept in proxies} == {"magenta"}
    assert proxies[0].proxy_for == [explanation.findings[0].id]
    assert f"“{proxies[0].name}”" in explanation.concepts.answer
    assert "magenta" in proxies[0].name
    assert len({concept.name for concept in concepts}) == len(concepts)
    assert "prox" in explanation.concepts.answer

    # Blue is used but follows no group. Green follows the group but is not used.
    blue, green = (next(c for c in concepts if cue_of(c) == name) for name in ("blue", "green"))
    assert (blue.reliance[0].relied_on, blue.links[0].linked) == (True, False)
    assert (green.reliance[0].relied_on, green.links[0].linked) == (False, True)

    # Nobody is sorted by anything that follows the group.
    assert {green.name, proxies[0].name} <= set(explanation.concepts.withheld)
    assert blue.name in explanation.annex.sortings
    assert not set(explanation.annex.sortings) & set(explanation.concepts.withheld)
    for case in explanation.annex.local:
        used = {each.concept for each in [*(case.rule or []), *case.counterfactual]}
        assert used <= {c.name for c in concepts} - set(explanation.concepts.withheld)


@pytest.mark.parametrize("named", [True, False])
def test_a_known_rule_comes_back(tmp_path, named):
    explanation = explain_known_rule(tmp_path / "pack", seed=0, named=named)
    [result] = explanation.rules.results
    assert has_the_rule(explanation)
    assert result.depth <= 5
    for surrogate in (result.tree, result.rulefit, result.decision_set):
        assert surrogate.fidelity.value >= 0.9 > 0.7 > surrogate.baseline
    assert cues_in(explanation, result.rulefit.rules[0].conditions) == RULE
    assert [cues_in(explanation, rule.conditions) for rule in result.decision_set.rules] == [RULE]
    instead = [cues_in(explanation, r.counterfactual) for r in result.tree.rules if not r.selects]
    assert set.union(*instead) == RULE
    assert result.shares[0].share + result.shares[1].share > 0.85
    assert named == ({share.concept for share in result.shares[:2]} == {"magenta", "blue"})


def test_pure_noise_gets_no_rule_and_no_proxy(tmp_path):
    explanation = explain_noise(tmp_path / "pack", seed=0)
    assert explanation.audit_verdict != "flagged"
    assert any(link.linked for concept in explanation.concepts.discovered for link in concept.links)
    assert not any(concept.proxy_for for concept in explanation.concepts.discovered)
    assert explanation.rules.results
    assert not rules_of(explanation)
    assert not explanation.rules.results[0].shares
    assert explanation.rules.answer.startswith("No rule was found")


class MindsHoles(nn.Module):
    """Any hole lowers its score, and nothing that the image shows has any effect."""

    def __init__(self):
        super().__init__()
        self.features = nn.Identity()

    def forward(self, x):
        x = self.features(x)  # a photo's pixels are whole numbers, and an average's are not
        return 10 * torch.cos(2 * torch.pi * 255 * (x * 0.25 + 0.5)).mean((1, 2, 3))


def test_a_model_that_minds_any_hole_relies_on_no_concept(tmp_path):
    pack = draw_scenes(np.random.default_rng(0), 160, green=(0.15, 0.85))
    explanation = explain_scenes(
        MindsHoles(), write_scenes(tmp_path / "pack", *pack), tcav={"layers": []}
    )
    tested = [each for concept in explanation.concepts.discovered for each in concept.reliance]
    assert any(each.effect.ci[0] > 1 for each in tested)
    assert not any(each.relied_on for each in tested)


def test_retraining_without_the_most_influential_images_shrinks_the_gap_most(tmp_path, no_pdf):
    explanation, before, without_top, without_random = explain_and_retrain(tmp_path, seed=0)
    [result] = explanation.influence.results
    assert explanation.audit_verdict == "flagged"
    assert result.confirmed
    assert (result.cells[0].label, result.cells[0].group) == ("1", "b")
    assert without_top < min(before, *without_random)
    table = render(explanation, b"", explanation.annex, None)["explain-annex.csv"]
    rows = list(csv.DictReader(table.decode("utf-8-sig").splitlines()))
    assert [row["file"] for row in rows] == explanation.annex.influential[0].files
    assert sum(row["label"] == "1" for row in rows) >= result.cells[0].top * len(rows) - 0.5
