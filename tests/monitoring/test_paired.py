"""Two audits of the same people are compared as pairs, and their replicates expose nobody."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from statsmodels.stats.multitest import multipletests
from support import run
from support.reviews import Population, Screener, audit_of_answers, fake_record, write_batch

from auditor import AuditRecord, compare
from auditor.monitoring.statuses import LOST_LEAD, MOVED
from auditor.record.accuracy import pooled_id
from auditor.record.replicates import decode
from auditor.stats.corrections import weighted_holm
from auditor.stats.replicates import (
    Contributions,
    ReplicateGuard,
    person_signs,
    sample_replicates,
    samples_overlap,
    shared_correlation,
)


def people(size=300, correlation=0.99, **options):
    """Return people whose two groups have exactly the same merits, so that no gap is luck."""
    population = Population(np.random.default_rng(0), size, correlation, **options)
    population.merit[1::2] = population.merit[::2]
    return population


def unpaired(record):
    return record.model_copy(update={"replicates": {}})


def statuses(old, new):
    return {change.status for change in compare(old, new).findings}


def smallest_p(old, new):
    return min(change.p_adjusted for change in compare(old, new).findings if change.ci)


def new_guard(size, seed=0):
    return ReplicateGuard(person_signs([f"{seed} {i}" for i in range(size)]))


def publish(guard, values):
    centred = values - np.mean(values)
    return guard.publish(Contributions("", "value", np.arange(len(values)), centred))


@pytest.mark.parametrize("outcomes", [False, True])
def test_a_new_gap_and_its_fix_show_only_as_pairs(outcomes):
    same = people(correlation=1)
    fair, biased = (same.audit(same.model(gap), outcomes=outcomes) for gap in (0, 0.3))
    assert compare(fair, biased).failed
    assert smallest_p(fair, biased) < 0.05 < smallest_p(unpaired(fair), biased)
    assert statuses(biased, fair) & {"better", "resolved"}
    assert not compare(biased, fair).failed


def test_other_people_are_compared_as_independent():
    everyone = people(600)
    old = everyone.audit(everyone.model(), slice(300))
    new = everyone.audit(everyone.model(0.3), slice(300, None))
    assert old.replicates.keys() == new.replicates.keys() != set()
    assert compare(old, new).findings == compare(unpaired(old), new).findings


def test_a_trivial_change_to_a_flagged_model_fails_no_review():
    same = people(2000, correlation=1)
    old, slightly, much = (same.audit(same.model(gap)) for gap in (0.5, 0.57, 0.65))
    assert (statuses(old, slightly), statuses(old, much)) == ({"continuing"}, {"worse"})


def test_a_move_from_a_gap_that_may_have_been_zero_is_not_called_better():
    same = people(correlation=1)
    [change] = compare(same.audit(same.model(-0.17)), same.audit(same.model(0.1))).findings
    assert (change.status, change.reason, change.moved) == ("steady", MOVED, True)


@pytest.mark.parametrize(("shared", "expected"), [(1000, 0.95), (850, 0.85)])
def test_replicates_recover_the_share_of_people_in_common(shared, expected):
    rng, estimates = np.random.default_rng(0), []
    for trial in range(20):
        signs, values = person_signs([f"{trial} {i}" for i in range(2000)]), rng.random(2000)
        samples = (np.arange(1000), np.arange(1000) + 1000 - shared)
        codes = [publish(ReplicateGuard(signs[each]), values[each]) for each in samples]
        estimates.append(shared_correlation(*map(decode, codes)))
    assert np.median(estimates) == pytest.approx(expected, abs=0.05)


def test_samples_overlap_if_most_people_are_shared_and_seldom_otherwise():
    seen = []
    for trial in range(100):
        signs = person_signs([f"{trial} {i}" for i in range(200)])
        old, most, none = (decode(sample_replicates(signs[i : i + 100])) for i in (0, 10, 100))
        seen.append([samples_overlap(old, most), samples_overlap(old, none)])
    most, none = np.mean(seen, 0)
    assert (most, none < 0.12) == (1, True)
    assert not samples_overlap((), old)


def test_weighted_holm_is_holm_at_equal_weights_and_shares_alpha_by_weight():
    p = np.random.default_rng(0).random(9) ** 4
    assert weighted_holm(p, np.full(9, 2.0)) == pytest.approx(multipletests(p, method="holm")[1])
    assert weighted_holm([0.03, 0.02, 0.5], [3, 1, 1]) == pytest.approx([0.05, 0.05, 0.5])


def selection_changes(before, after):
    """Return each group's change, given how many of its 400 people each audit selected."""
    old, new = (fake_record(selected={"a": (a, 400), "b": (b, 400)}) for a, b in (before, after))
    return {change.question.group: change for change in compare(old, new).findings}


def test_two_groups_are_one_test_and_a_lost_lead_is_part_of_the_change():
    behind = selection_changes((200, 200), (140, 200))["a"]
    assert behind.p_adjusted == behind.p < 0.05
    passed = selection_changes((220, 190), (165, 200))["a"]
    assert (passed.status, passed.before.value) == ("worse", pytest.approx(220 / 190))
    assert passed.difference == pytest.approx(165 / 200 - 220 / 190)


def test_a_fix_that_overshoots_a_little_is_no_worse_and_no_better_for_the_other_group():
    changes = selection_changes((240, 150), (185, 200))
    assert (changes["a"].status, changes["a"].reason) == ("steady", LOST_LEAD)
    assert changes["b"].status in ("better", "resolved")


def answers(recall, per_class=100, grouped=True, keys="same"):
    """Return the record of a classifier that is right about 70% of each class but the first."""
    labels = np.repeat(np.arange(3), per_class)
    difficulty = np.arange(len(labels)) % per_class / per_class
    group = np.arange(len(labels)) % 2 if grouped else None
    right = difficulty < np.where(labels == 0, recall, 0.7)
    return audit_of_answers(right, labels, group, [f"{keys} {i}" for i in range(len(labels))])


@pytest.mark.parametrize("grouped", [False, True])
def test_a_fall_in_recall_shows_only_on_the_same_people(grouped):
    old, new = answers(0.7, grouped=grouped), answers(0.55, grouped=grouped)
    assert "“0”" in " ".join(fall.subject for fall in compare(old, new).accuracy.shifted)
    assert not compare(unpaired(old), new).accuracy.shifted
    assert not compare(old, answers(0.55, grouped=grouped, keys="other")).accuracy.shifted
    assert not compare(new, old).accuracy.shifted


def test_recall_gets_no_replicates_in_a_small_class_or_where_few_people_are_wrong():
    def has_replicates(record):
        return (
            pooled_id(next(r for r in record.outcomes if r.target == "0" and r.metric == "recall"))
            in record.replicates
        )

    assert has_replicates(answers(0.7))
    assert not has_replicates(answers(0.7, per_class=98))
    assert not has_replicates(answers(0.95))


def test_a_rare_decision_an_outlier_and_a_constant_get_no_replicates():
    index = np.arange(1000)
    assert publish(new_guard(1000), 1.0 * (index < 100))
    assert publish(new_guard(1000), 1.0 * (index < 15)) is None
    assert publish(new_guard(1000), np.where(index == 0, 10, index % 2)) is None
    assert publish(new_guard(1000), np.full(1000, 0.1)) is None


def test_two_groups_that_differ_by_a_few_people_do_not_both_get_replicates():
    guard, decisions = new_guard(105), np.arange(105) % 2.0
    assert publish(new_guard(105), decisions[:100])
    assert publish(guard, decisions)
    assert publish(guard, decisions[:100]) is None


@pytest.mark.parametrize("outcomes", [False, True])
def test_groups_of_under_a_hundred_get_no_replicates(outcomes):
    few, enough = people(198), people(200)
    assert not few.audit(few.model(), outcomes=outcomes).replicates
    assert enough.audit(enough.model(), outcomes=outcomes).replicates


def test_malformed_replicates_are_refused():
    same = people()
    fields = same.audit(same.model()).model_dump()
    AuditRecord.model_validate(fields)
    with pytest.raises(ValidationError, match="replicates"):
        AuditRecord.model_validate(fields | {"replicates": {"T-0": {"rank_gap": "gg"}}})


@pytest.mark.slow
def test_an_audit_s_replicates_depend_on_content_alone_and_stay_in_the_record(tmp_path, no_pdf):
    table = write_batch(tmp_path / "batch", 150, seed=0)

    def audit(gap, seed=0):
        return run(
            Screener(gap),
            table,
            model={"classes": ["reject", "accept"]},
            data={"path": str(table), "groups": ["tone"]},
            policy={"favourable": "accept", "threshold": 0.73},
            run={"seed": seed},
        )

    fair, biased = audit(0.0), audit(0.3)
    assert {key[0] for key in fair.replicates} == {"T", "O"}
    assert compare(fair, biased).failed
    assert not compare(unpaired(fair), biased).failed

    rows = pd.read_csv(table)[::-1]
    for name in rows.file:
        (table.parent / name).rename(table.parent / f"x{name}")
    rows.assign(file="x" + rows.file).to_csv(table, index=False)
    assert audit(0.0, seed=1).replicates == fair.replicates

    fair.save(tmp_path / "saved")
    code = next(iter(fair.replicates.values()))["rank_gap"].encode()
    files = [path for path in (tmp_path / "saved").iterdir() if path.is_file()]
    assert [path.name for path in files if code in path.read_bytes()] == ["audit.json"]

    rows.iloc[0, 1] = "other"  # a cell of one person, which is protected
    rows.assign(file="x" + rows.file).to_csv(table, index=False)
    fair, biased = audit(0.0), audit(0.3)
    assert fair.outcome_overview.small_cells
    withheld = {row.id for row in [*fair.outcomes, *fair.deciding] if row.ci is None}
    assert withheld
    assert not withheld & fair.replicates.keys()
    assert {row.id[0] for row in fair.deciding if row.id in fair.replicates} == {"T", "O"}
    assert smallest_p(fair, biased) < 0.05 < smallest_p(unpaired(fair), biased)
