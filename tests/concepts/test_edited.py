from types import SimpleNamespace

import pytest

from auditor.concepts.edited import cleared_by_labels

EDITED = SimpleNamespace(
    name="race", edits=SimpleNamespace(attribute="race"), groups="abc", within=True
)


@pytest.mark.parametrize(
    ("change", "verdicts", "cleared"),
    [
        ({}, ["clear", None], True),
        ({}, ["clear", "inconclusive"], False),
        ({}, [], False),
        ({"groups": "ab"}, ["clear"], False),
        ({"columns": ["site"]}, ["clear"], False),
        ({"simulated": True}, ["clear"], False),
    ],
)
def test_only_a_clear_pack_of_real_photos_with_the_attribute_counts(change, verdicts, cleared):
    real = {
        "name": "real",
        "columns": ["Race"],
        "groups": "abc",
        "within": False,
        "simulated": False,
    }
    findings = [SimpleNamespace(attribute="real", verdict=verdict) for verdict in verdicts]
    findings.append(SimpleNamespace(attribute="race", verdict="clear"))
    packs = [EDITED, SimpleNamespace(**real | change)]
    assert cleared_by_labels(EDITED, packs, findings, []) is cleared
