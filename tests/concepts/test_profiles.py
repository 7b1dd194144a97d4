"""The CAVs of a drift profile, whose directions must match those of profiles already stored."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from auditor.concepts import profiles


def test_a_profiles_cav_is_the_groups_mean_less_all_the_others_with_no_pairing(monkeypatch):
    monkeypatch.setattr(profiles, "examples_of", lambda rows: list(rows.index))
    rng = np.random.default_rng(0)
    groups = [*rng.choice(["a", "b"], 195), *["tiny"] * 5]
    rows = pd.DataFrame({"group": groups, "subject": rng.integers(80, size=200)})
    pack = SimpleNamespace(name="p", groups=["a", "b", "tiny"], used=rows)
    concepts, _, weights = profiles._cav_weights([pack])
    assert concepts == [("p", "a"), ("p", "b")]
    for (_, group), actual in zip(concepts, weights, strict=True):
        inside = rows.group == group
        people = rows.groupby(inside).subject.transform("nunique")
        per_person = rows.groupby([inside, rows.subject]).subject.transform("size")
        expected = np.where(inside, 1, -1) / people / per_person
        assert actual == pytest.approx(expected.to_numpy(), rel=1e-14, abs=0)
