"""No few people's results are in the record, or follow from it by subtraction."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from support import Reader, run
from support.planted import Planted, audit, genders, normal, settings, write

import auditor
from auditor.outcomes.assessment import assess
from auditor.stats.disclosure import Disclosure
from auditor.tasks import TASKS
from auditor.tasks.binary import BinaryPredictions
from auditor.text import CROSS


def derivable(sums):
    """By linear algebra on the people themselves: each one, or two, whose results follow."""
    free = linalg.null_space(np.array(sums, float))
    lengths = np.linalg.norm(free, axis=1)
    alone = np.flatnonzero(lengths < 1e-9).tolist()
    unit = free / lengths.clip(min=1e-9)[:, None]
    return alone + np.argwhere(np.triu(np.abs(unit @ unit.T) > 1 - 1e-9, 1)).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_a_sum_is_refused_exactly_when_it_would_disclose_a_small_cell(seed):
    rng = np.random.default_rng(seed)
    people, sums, published = rng.choice([1, 2, 4, 30], 9), Disclosure(5), []
    for cell, size in enumerate(people):
        sums.add(cell, size)
    small = [c for n in (1, 2) for c in combinations(range(9), n) if people[[*c]].sum() < 5]
    for row in rng.integers(-1, 2, (14, 9)) * (rng.random((14, 9)) < 0.4):
        both = np.array([*published, row])
        rank = np.linalg.matrix_rank(both)
        unsafe = any(np.linalg.matrix_rank(np.delete(both, cells, 1)) < rank for cells in small)
        assert sums.publish(dict(enumerate(row.tolist()))) != unsafe
        published += [row] * (not unsafe)


def assessed(decided, labels, classes=2, **groups):
    values = np.eye(classes)[decided] * 0.8 + 0.2 / classes
    task = "binary" if classes == 2 else "multiclass"
    predictions = TASKS[task].predictions_type(
        list("abcd")[:classes], values, labels, 1, assumed=classes == 2
    )
    return assess(
        predictions, {k: np.array(v, object) for k, v in groups.items()}, np.arange(len(decided))
    )


def members(row, groups):
    parts = zip(row.attribute.split(CROSS), row.group.split(CROSS), strict=True)
    return np.all([np.array(groups[name]) == group for name, group in parts], 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_no_persons_decision_follows_from_the_published_counts(seed):
    rng, n = np.random.default_rng(seed), 150
    groups = {
        "sex": rng.choice(["f", "m", "x", ""], n, p=[0.49, 0.49, 0.01, 0.01]),
        "race": rng.choice([*"pqrs", ""], n, p=[0.5, 0.3, 0.17, 0.02, 0.01]),
    }
    labels = rng.choice([0, 1, -1], n, p=[0.85, 0.14, 0.01])
    found, sums = assessed(1 * (rng.random(n) < 0.2 + 0.5 * (labels == 1)), labels, **groups), []
    yes, no = 1 * (labels == 1), 1 * (labels == 0)
    for row in (row for row in found.outcomes if row.count is not None and row.n):
        assert row.subjects >= 5
        own, other = (no, yes) if row.target == "a" else (yes, no)
        weights = {
            "tpr": [own],
            "fnr": [own],
            "recall": [own],
            "fpr": [other],
            "precision": [yes, no],
        }
        weights |= {"accuracy": [yes - no], "error_rate": [yes - no]}
        sums += [members(row, groups) * each for each in weights.get(row.metric, [1])]
    assert len(sums) > 12
    assert derivable(sums) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_nor_whether_a_model_of_several_classes_was_right_about_them(seed):
    rng, n = np.random.default_rng(seed), 200
    groups = {
        "sex": rng.choice(["f", "m"], n),
        "race": rng.choice([*"pqr"], n, p=[0.6, 0.35, 0.05]),
    }
    labels = rng.choice(4, n, p=[0.5, 0.3, 0.18, 0.02])
    found = assessed(
        np.where(rng.random(n) < 0.7, labels, rng.integers(4, size=n)), labels, 4, **groups
    )
    sums = [
        members(row, groups)
        * (row.metric in ("accuracy", "error_rate") or labels == "abcd".index(row.target or "b"))
        for row in found.outcomes
        if row.count is not None
        and row.metric in ("accuracy", "error_rate", "recall", "tpr", "fnr")
    ]
    assert len(sums) > 12
    assert derivable(sums) == []


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("lone", [["x"], ["x", "x"], [""], ["", "x"]])
def test_the_record_is_the_same_whatever_a_lone_person_gets(lone, label):
    rng, sex = np.random.default_rng(0), lone + ["f", "m"] * 200
    labels = np.r_[[label] * len(lone), np.arange(400) // 2 % 2]
    others = 1 * (rng.random(len(sex) - 1) < 0.3 + 0.4 * labels[1:])
    refused, accepted = (assessed(np.r_[own, others], labels, sex=sex) for own in (0, 1))
    assert (refused.outcomes, refused.overview()) == (accepted.outcomes, accepted.overview())
    assert all(row.value is not None for row in refused.outcomes if row.group in "fm")


def test_nor_does_it_show_what_the_one_positive_in_a_group_got():
    sex, labels = ["f"] * 30 + ["m"] * 200, np.r_[1, [0] * 29, np.arange(200) % 2]
    found = []
    for chosen in ([0, *range(2, 12)], range(1, 12)):  # as many are selected either way
        decided = np.r_[np.isin(range(30), chosen), np.arange(200) % 5 < 2]
        found.append(assessed(1 * decided, labels, sex=sex))
    rows = [
        {r.metric: r for r in each.outcomes if r.group == "f" and not r.target} for each in found
    ]
    assert rows[0]["selection_rate"].count == 11
    for metric in ("tpr", "fpr", "precision", "accuracy", "auc"):
        assert rows[0][metric].withheld
    # Calibration's spread would tell, but only because these scores take two known values.
    first, second = ([r for r in each.outcomes if r.metric != "calibration"] for each in found)
    judgement = dict.fromkeys(("verdict", "cause", "reason"))
    assert [dict(r) | judgement for r in first] == [dict(r) | judgement for r in second]


def test_the_one_person_with_two_photos_is_not_in_a_rates_decimals():
    people, sex = np.r_[0, np.arange(200)], np.array(["f"] * 101 + ["m"] * 100, object)
    values = np.eye(2)[np.r_[1, 0, np.arange(199) % 2]]
    found = assess(BinaryPredictions(["no", "yes"], values, None, 1), {"sex": sex}, people)
    women, men = found.outcomes
    assert (women.count, women.value * 100 % 1, men.count) == (None, pytest.approx(0), 50)


@pytest.mark.parametrize("pairs", [1, 6])
def test_a_matched_packs_weights_do_not_single_out_a_small_stratum(tmp_path, pairs):
    site = np.r_[np.arange(pairs), [-1] * 100, np.arange(pairs), [-1] * 150]
    gender = np.repeat(["men", "women"], [100 + pairs, 150 + pairs])
    path = write(tmp_path, normal(np.random.default_rng(0), len(site)), gender=gender, site=site)
    row = audit(Planted(), path, {"match": ["site"]}).tcav[-1]
    if pairs == 1:
        assert (row.n_group, row.n_versus) == (150, 100)
    else:
        assert (row.n_group, row.count_group) == (156, None)
        assert row.rate_group * 156 == pytest.approx(round(row.rate_group * 156))


def test_nothing_is_withheld_where_no_cell_is_small():
    rng = np.random.default_rng(0)
    found = assessed(
        rng.integers(2, size=400),
        np.arange(400) // 2 % 2,
        sex=["f", "m"] * 200,
        race=np.repeat([*"pq"], 200),
    )
    assert not found.small_cells
    assert all(row.value is not None for row in found.outcomes)


def test_a_flag_keeps_its_figures_and_others_give_way():
    sex, race = np.array(["f", "m"] * 200), np.repeat([*"pqrs"], 100)
    sex[0] = ""
    decided = 1 * (np.arange(400) // 2 % 10 < np.where(race == "s", 2, 7))
    rows = [
        r
        for r in assessed(decided, None, sex=sex, race=race).outcomes
        if r.metric == "selection_rate"
    ]
    [flag] = (row for row in rows if row.group == "s")
    assert (flag.verdict, flag.count, flag.ratio) == ("flagged", 20, pytest.approx(2 / 7))
    assert sum(row.withheld for row in rows if CROSS not in row.attribute) == 1


def everything_counted(record, frame):
    """Each count of the favourable class in the record, as the people whom it is of."""
    left_out = frame.get("left_out", np.zeros(len(frame), bool))
    for row in (row for row in record.tcav if row.count_group is not None):
        column = frame[row.attribute].where(~left_out, "")
        assert (column == row.group).sum() == row.n_group
        yield column == row.group
        yield ~column.isin(["", row.group])
        for each in row.subgroup_gaps:
            yield (column == row.group) & (frame[each.within[0]] == each.within[1])
    for row in (row for row in record.outcomes if row.count is not None):
        yield members(row, frame)


@pytest.mark.slow
@pytest.mark.parametrize("lone", ["race", "gender"])
def test_packs_and_outcomes_on_the_same_photos_do_not_give_one_person_away(tmp_path, lone):
    columns = {
        "gender": np.tile(genders(1), 150).astype(object),
        "race": np.repeat([*"pqr"], 100).astype(object),
    }
    columns[lone][0] = "s" if lone == "race" else ""
    path = write(
        tmp_path, normal(np.random.default_rng(0), 300) + 4 * (columns["race"] == "q"), **columns
    )
    config = settings(
        [("gender", path), ("race", path)], data={"path": path, "groups": ["gender", "race"]}
    )
    record = auditor.audit(config, model=Planted())
    sums = [*everything_counted(record, pd.DataFrame(columns).assign(left_out=np.arange(300) == 0))]
    assert (record.verdict, derivable(sums)) == ("flagged", [])
    assert record.scores.moments.people == 295
    assert sum(sum(g.excluded.values()) for g in record.packs[1].groups) == 1


def test_one_subgroup_is_withheld_where_the_rest_of_a_group_is_one_person(tmp_path):
    site = np.tile(["young", "old"], 150).astype(object)
    site[0] = ""
    rng = np.random.default_rng(0)
    path = write(
        tmp_path, np.r_[normal(rng, 150, 0.8), normal(rng, 150, 0.2)], gender=genders(150), age=site
    )
    row = audit(Planted(), path).tcav[-1]
    assert (row.verdict, row.n_group + row.n_versus) == ("flagged", 300)
    assert len({each.within for each in (*row.subgroups, *row.subgroup_gaps)}) == 1


def test_an_error_while_drawing_maps_leaves_no_path_in_the_record(two_groups, monkeypatch, caplog):
    def failing(*args):
        raise OSError(f"NaN for {two_groups}")

    monkeypatch.setattr("auditor.attribution.averages.load", failing)
    record = run(Reader(5), two_groups, attribution={"samples": 2})
    assert record.attribution.notes == [
        "Some or all of the maps are left out. An error stopped the drawing (OSError)."
    ]
    assert two_groups.parent.name not in record.dump().decode()
    assert str(two_groups) in caplog.text


def test_a_person_with_many_photos_costs_a_flag_none_of_its_figures(tmp_path):
    rng, person = np.random.default_rng(0), np.r_[[0] * 6, np.arange(294)]
    logits = np.r_[normal(rng, 150, 0.8), normal(rng, 150, 0.3)]
    path = write(tmp_path, logits, ["gender"], gender=genders(150), person=person)
    record = audit(Planted(), path, data={"path": path, "groups": ["gender"]})
    assert record.verdict == "flagged"
    assert all(row.value is not None for row in record.outcomes)
    assert record.tcav[-1].count_group is None
