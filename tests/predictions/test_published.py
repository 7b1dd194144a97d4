"""Published audits, reproduced from their counts."""

import pytest
from support.predictions import audit, from_counts, rows

# The worked example of New York City's rules: selected, applicants and impact ratio.
LOCAL_LAW_144 = {
    "Hispanic or Latino": [(90, 205, 0.841), (82, 190, 0.827)],
    "White": [(215, 412, 1.000), (197, 385, 0.981)],
    "Black or African American": [(95, 226, 0.806), (75, 164, 0.876)],
    "Native Hawaiian or Pacific Islander": [(37, 87, 0.815), (15, 32, 0.898)],
    "Asian": [(167, 321, 0.997), (135, 295, 0.877)],
    "Native American or Alaska Native": [(11, 24, 0.878), (7, 17, 0.789)],
    "Two or more races": [(52, 115, 0.866), (44, 98, 0.860)],
}


def test_local_law_144_s_example():
    counts, expected = {("", "", 1): 100, ("", "", 0): 150}, {}
    for race, cells in LOCAL_LAW_144.items():
        for sex, (selected, total, ratio) in zip(("Male", "Female"), cells, strict=True):
            counts |= {(sex, race, 1): selected, (sex, race, 0): total - selected}
            expected[f"{sex} × {race}"] = ratio
    table = from_counts(["sex", "race", "hired"], counts)
    record = audit(table, groups=["sex", "race"], decision="hired")
    found = rows(record, "selection_rate")
    assert (found["Male"].count, found["Male"].n) == (667, 1390)
    assert (found["Female"].count, found["Female"].n) == (555, 1181)
    assert round(found["Female"].ratio, 3) == 0.979
    assert {group: round(found[group].ratio, 3) for group in expected} == expected
    assert [s.unknown_people for s in record.outcome_overview.summaries] == [250] * 3
    # The one ratio under 0.8 rests on 17 people.
    assert found["Female × Native American or Alaska Native"].verdict == "inconclusive"
    assert record.verdict == "inconclusive"


@pytest.fixture(scope="module")
def compas():
    """ProPublica's counts."""
    cells = [(0, 0), (1, 0), (0, 1), (1, 1)]
    counts = {"Black": [990, 805, 532, 1369], "White": [1139, 349, 461, 505]}
    return from_counts(
        ["race", "high_risk", "reoffended"],
        {(r, *cell): n for r, each in counts.items() for cell, n in zip(cells, each, strict=True)},
    )


def test_compas_error_rates(compas):
    record = audit(compas, groups=["race"], decision="high_risk", label="reoffended")
    fpr, fnr = rows(record, "fpr"), rows(record, "fnr")
    assert [round(100 * fpr[race].value, 2) for race in ("Black", "White")] == [44.85, 23.45]
    assert [round(100 * fnr[race].value, 2) for race in ("Black", "White")] == [27.99, 47.72]
    assert (fpr["Black"].verdict, fnr["White"].verdict) == ("flagged", "flagged")
    assert record.policy.favourable is None
    assert not {"auc", "calibration"} & {row.metric for row in record.outcomes}


def test_compas_with_low_risk_as_the_favourable_result(compas):
    policy = {"favourable": 0}
    record = audit(compas, policy, groups=["race"], decision="high_risk", label="reoffended")
    assert rows(record, "selection_rate")["Black"].verdict == "flagged"
    assert rows(record, "fnr")["Black"].value == 805 / (990 + 805)
