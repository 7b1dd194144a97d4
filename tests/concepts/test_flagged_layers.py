"""Flagged classes that were not traced still get an effect at each layer."""

import pytest
import torch
from support import run
from torch import nn

from auditor.report import layers


def five_classes():
    """Linear in the brightness, so that every layer's effect is the output's."""
    head = nn.Linear(3, 5)
    with torch.no_grad():
        head.weight[:] = torch.tensor([0, 0, 0, 4.0, -3.0])[:, None]
        head.bias[:] = torch.tensor([9, 9, 9, 0.0, 0.0])
    return nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head).eval()


def test_an_untraced_class_gets_the_effects_that_tracing_it_would_give(two_groups):
    def audit(**tcav):
        settings = {"model": {"task": "multilabel"}, "tcav": {"layers": ["0", "1"], **tcav}}
        return run(five_classes(), two_groups, **settings)

    record, traced = audit(), audit(targets=[3, 4])
    assert {row.target for row in record.tcav if row.layer != "output"} == {"0", "1", "2"}
    followed = [row for row in record.tcav if row.layer_effects]
    assert {row.target for row in followed} == {"3", "4"}
    for row in followed:
        expected = {r.layer: r.effect for r in traced.tcav if r.id == row.id and r.verdict is None}
        assert row.layer_effects == pytest.approx(expected, rel=1e-4)
        trace = layers.traces(record)[row.id]
        assert (trace.first_layer, trace.tested, trace.confirmed) == ("0", False, [])
