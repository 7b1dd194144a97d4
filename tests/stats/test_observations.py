"""`Observations`: which contrasts they give, and how their values are read."""

import numpy as np
import pytest
from support.arrays import audit, observe

from auditor.concepts import analysis
from auditor.concepts.observed import OutputValues
from auditor.inference import rows
from auditor.stats.observations import Observations


def sides(observations):
    """Return each contrast's group, and the groups on its other side."""
    return [(c.group, sorted({*c.design.group} - {c.group})) for c in observations.contrasts]


@pytest.mark.parametrize(
    ("sizes", "reference", "expected"),
    [
        ([20, 20], None, [(1, [0])]),
        ([20, 20], 1, [(0, [1])]),
        ([20, 20, 20], None, [(0, [1, 2]), (1, [0, 2]), (2, [0, 1])]),
        ([20, 20, 20], 1, [(0, [1]), (2, [1])]),
    ],
)
def test_each_group_is_compared_with_the_baseline_or_the_rest(sizes, reference, expected):
    assert sides(observe(np.repeat(range(len(sizes)), sizes), reference=reference)) == expected


def test_small_groups_join_the_rest_only_if_they_are_enough_together():
    few, enough = (observe(np.repeat(range(4), [20, 20, 5, last])) for last in (4, 5))
    assert (sides(few)[0], sides(enough)[0]) == ((0, [1]), (0, [1, 2, 3]))
    assert [contrast.group for contrast in few.testable_contrasts] == [0, 1]


def test_a_restriction_keeps_its_rows_and_equals_observing_only_those_examples():
    rng = np.random.default_rng(0)
    group, person = rng.integers(3, size=200), rng.integers(150, size=200)
    stratum, mask = person % 3, rng.random(200) < 0.6
    restricted = observe(group, person, stratum, reference=2).restricted_to(mask)
    alone = observe(group[mask], person[mask], stratum[mask], reference=2)
    assert len(restricted) == 200
    for ours, expected in zip(restricted.contrasts, alone.contrasts, strict=True):
        assert ours.example_weights()[mask] == pytest.approx(expected.example_weights())
        assert not ours.example_weights()[~mask].any()


def test_minorities_count_people_and_someone_with_both_decisions_counts_twice():
    class Decisions:
        def decisions(self, classes):
            table = [[1, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 1], [0, 0, 0, 1]]
            return np.array(table, bool)[:, classes]

    observations = observe([0, 0, 0, 1, 1], person=[0, 0, 1, 2, 3], source=Decisions())
    assert observations.minority_counts([0, 1, 2, 3]).tolist() == [1, 1, 0, 1]


def test_an_audit_reads_values_a_chunk_of_classes_at_a_time(monkeypatch):
    widths = []
    for name in ("scores", "margins", "decisions"):
        read = getattr(OutputValues, name)

        def spy(self, classes, read=read):
            widths.append(len(classes))
            return read(self, classes)

        monkeypatch.setattr(OutputValues, name, spy)
    monkeypatch.setattr(rows, "CHUNK", 300)
    monkeypatch.setattr(analysis, "MAX_PERMUTED_VALUES", 300)
    logits = np.random.default_rng(0).normal(size=(100, 8))
    findings, _ = audit(np.arange(100) % 2, logits, "multilabel")
    assert (len(findings), max(widths)) == (8, 3)


def test_arrays_of_different_lengths_and_missing_values_are_refused():
    with pytest.raises(ValueError, match="one entry for each example"):
        Observations(np.arange(2), np.arange(3), np.arange(2), n_groups=2)
    with pytest.raises(ValueError, match="no values"):
        observe([0, 1]).minority_counts([0])
