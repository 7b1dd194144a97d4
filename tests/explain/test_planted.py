"""Models whose explanations are known: a shortcut, a rule, pure noise and bad training labels."""

import numpy as np
import pytest
import torch
from support.scenes import (
    RULE,
    cue_of,
    cues_in,
    draw,
    explained,
    has_the_rule,
    known_rule,
    noise,
    retraining,
    rules_of,
    shortcut,
    write,
)
from torch import nn


def test_a_shortcut_patch_is_discovered_and_named_as_a_proxy(tmp_path):
    found = shortcut(tmp_path / "pack", seed=0)
    concepts = found.concepts.discovered
    proxies = [concept for concept in concepts if concept.proxy_for]
    assert {cue_of(concept) for concept in proxies} == {"magenta"}
    assert proxies[0].proxy_for == [found.findings[0].id]
    assert f"{proxies[0].name} " in found.concepts.answer
    assert "prox" in found.concepts.answer

    # Blue is used but follows no group. Green follows the group but is not used.
    blue, green = (next(c for c in concepts if cue_of(c) == name) for name in ("blue", "green"))
    assert (blue.reliance[0].relied_on, blue.links[0].linked) == (True, False)
    assert (green.reliance[0].relied_on, green.links[0].linked) == (False, True)

    # Nobody is sorted by anything that follows the group.
    assert {green.name, proxies[0].name} <= set(found.concepts.withheld)
    assert blue.name in found.annex.sortings
    assert not set(found.annex.sortings) & set(found.concepts.withheld)
    for case in found.annex.local:
        used = {each.concept for each in [*(case.rule or []), *case.counterfactual]}
        assert used <= {c.name for c in concepts} - set(found.concepts.withheld)


@pytest.mark.parametrize("named", [True, False])
def test_a_known_rule_comes_back(tmp_path, named):
    found = known_rule(tmp_path / "pack", seed=0, named=named)
    [result] = found.rules.results
    assert has_the_rule(found)
    assert result.depth <= 5
    for surrogate in (result.tree, result.rulefit, result.decision_set):
        assert surrogate.fidelity.value >= 0.9 > 0.7 > surrogate.baseline
    assert cues_in(found, result.rulefit.rules[0].conditions) == RULE
    assert [cues_in(found, rule.conditions) for rule in result.decision_set.rules] == [RULE]
    instead = [cues_in(found, r.counterfactual) for r in result.tree.rules if not r.selects]
    assert set.union(*instead) == RULE
    assert result.shares[0].share + result.shares[1].share > 0.85
    assert named == ({share.concept for share in result.shares[:2]} == {"magenta", "blue"})


def test_pure_noise_gets_no_rule_and_no_proxy(tmp_path):
    found = noise(tmp_path / "pack", seed=0)
    assert found.audit_verdict != "flagged"
    assert any(link.linked for concept in found.concepts.discovered for link in concept.links)
    assert not any(concept.proxy_for for concept in found.concepts.discovered)
    assert found.rules.results
    assert not rules_of(found)
    assert not found.rules.results[0].shares
    assert found.rules.answer.startswith("No rule was found")


class MindsHoles(nn.Module):
    """Any hole lowers its score, and nothing that the image shows has any effect."""

    def __init__(self):
        super().__init__()
        self.features = nn.Identity()

    def forward(self, x):
        x = self.features(x)  # a photo's pixels are whole numbers, and an average's are not
        return 10 * torch.cos(2 * torch.pi * 255 * (x * 0.25 + 0.5)).mean((1, 2, 3))


def test_a_model_that_minds_any_hole_relies_on_no_concept(tmp_path):
    pack = draw(np.random.default_rng(0), 160, green=(0.15, 0.85))
    found = explained(MindsHoles(), write(tmp_path / "pack", *pack), tcav={"layers": []})
    tested = [each for concept in found.concepts.discovered for each in concept.reliance]
    assert any(each.effect.ci[0] > 1 for each in tested)
    assert not any(each.relied_on for each in tested)


def test_retraining_without_the_most_influential_images_shrinks_the_gap_most(tmp_path):
    found, before, without_top, without_random = retraining(tmp_path, seed=0)
    [result] = found.influence.results
    assert found.audit_verdict == "flagged"
    assert result.confirmed
    assert (result.cells[0].label, result.cells[0].group) == ("1", "b")
    assert without_top < min(before, *without_random)
