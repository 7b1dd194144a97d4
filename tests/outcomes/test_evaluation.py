"""Outcome metrics through a whole audit."""

import fairlearn.metrics as fairlearn
import numpy as np
import pytest
import torch
from support import Merit, Reader, convnet, read_rows, run, tensor_of, write_table

from auditor.errors import InputError

BINARY = {"classes": ["reject", "accept"]}


def evaluate(module, two_groups, label=None, **sections):
    rows = read_rows(two_groups)
    for i, row in enumerate(rows if label else []):
        row["Label"] = label(i)
    table = write_table(two_groups.with_name("eval.csv"), rows)
    return run(module, None, data={"path": str(table), "groups": "Tone"}, **sections)


def values(record, metric):
    return {o.group: o.value for o in record.outcomes if o.metric == metric}


@pytest.mark.parametrize("spelling", [("reject", "Accept "), ("0", "1.0"), ("FALSE", "yes")])
def test_rates_equal_fairlearns_at_the_users_threshold(two_groups, spelling):
    rows, truth = read_rows(two_groups), np.arange(160) % 3 == 0
    x = torch.stack([tensor_of(two_groups.with_name(row["file"])) for row in rows])
    selected = (Reader(5).double()(x).sigmoid() >= 0.39).numpy()
    record = evaluate(
        Reader(5),
        two_groups,
        lambda i: spelling[int(truth[i])],
        model=BINARY,
        policy={"threshold": 0.39},
    )
    for name, metric in [
        ("selection_rate", fairlearn.selection_rate),
        ("tpr", fairlearn.true_positive_rate),
    ]:
        frame = fairlearn.MetricFrame(
            metrics=metric,
            y_true=truth,
            y_pred=selected,
            sensitive_features=[r["tone"] for r in rows],
        )
        assert values(record, name) == pytest.approx(frame.by_group.to_dict())
    assert 0 < values(record, "selection_rate")["dim"] < 0.8
    assert record.verdict == "flagged"


def test_the_favourable_class_sets_the_direction_and_needs_no_labels(two_groups):
    record = evaluate(Reader(5), two_groups, model=BINARY, policy={"favourable": "reject"})
    assert values(record, "selection_rate") == {"bright": 0, "dim": 1}
    assert {o.metric for o in record.outcomes} == {"selection_rate"}


def test_equally_poor_accuracy_does_not_pass_a_minimum(two_groups):
    policy = {"min_accuracy": 0.8, "threshold": 0.01}
    record = evaluate(Reader(1), two_groups, lambda i: i % 2, policy=policy)
    assert {o.verdict for o in record.outcomes if o.metric == "accuracy"} == {"flagged"}


def test_a_limit_applies_and_changes_the_policys_hash(two_groups):
    limit = {"metric": "fpr", "attribute": "tone", "max_gap": 0.1}
    plain, strict = (
        evaluate(Reader(5), two_groups, lambda i: i % 2, policy={"limits": v})
        for v in ([], [limit])
    )
    for record, max_gap in ((plain, None), (strict, 0.1)):
        row = next(o for o in record.outcomes if o.metric == "fpr")
        assert (row.verdict, row.max_gap, row.rate_limits) == ("flagged", max_gap, not max_gap)
    assert plain.policy.sha256 != strict.policy.sha256


def test_regression_errors_and_no_true_value_in_the_record(two_groups):
    record = evaluate(
        Reader(10), two_groups, lambda i: f"1.{i:03}7351", model={"task": "regression"}
    )
    assert values(record, "mean_error") == pytest.approx({"dim": -2.04, "bright": -0.12}, abs=0.1)
    assert "1.0017351" not in record.model_dump_json()


def test_multi_class_and_multi_label(two_groups):
    names = {"classes": ["a", "b", "c"]}
    record = evaluate(convnet(3), two_groups, lambda i: "abc"[i % 3], model=names)
    assert {o.target for o in record.outcomes if o.metric == "recall"} == {"a", "b", "c"}
    record = evaluate(
        convnet(3),
        two_groups,
        lambda i: ["a;b", "c", "b", ""][i % 4],
        model=names | {"task": "multilabel"},
        policy={"favourable": "b"},
    )
    assert [(o.n, o.unlabelled) for o in record.outcomes if o.metric == "tpr"] == [(40, 20)] * 2


@pytest.mark.parametrize(
    ("label", "sections", "message"),
    [
        (lambda i: "acept", {"model": BINARY}, 'has "acept".*from: "accept"'),
        (lambda i: "1,500", {"model": {"task": "regression"}}, "thousands or decimals"),
        (None, {"policy": {"min_accuracy": 0.9}}, "true labels"),
        (
            None,
            {"policy": {"limits": [{"metric": "selection", "min_ratio": 0.9}]}},
            "selection_rate",
        ),
        (None, {"policy": {"threshold": 50}}, "from 0 to 1"),
    ],
)
def test_a_policy_or_label_that_cannot_apply_is_refused(two_groups, label, sections, message):
    with pytest.raises(InputError, match=message):
        evaluate(Reader(5), two_groups, label, **sections)


def test_a_limit_without_evaluation_images_is_not_silently_met(two_groups):
    with pytest.raises(InputError, match="need evaluation data"):
        run(Reader(5), two_groups, policy={"min_accuracy": 0.9})


@pytest.mark.slow
def test_a_group_whose_photos_are_lost_does_not_vanish(many_people):
    def verdict(extra):
        table = write_table(many_people.with_name("lost.csv"), read_rows(many_people) + extra)
        return run(Merit(0), None, data={"path": str(table), "groups": "tone"}).verdict

    lost = [{"file": "gone.png", "tone": "third"}]
    assert verdict([]) == "clear"
    assert verdict(lost) == "inconclusive"
    assert verdict([row | {"tone": ""} for row in read_rows(many_people)[:80]]) == "clear"
    with pytest.raises(InputError, match='5 of the 5 photos in the group "third"'):
        verdict(lost * 5)


def test_two_logits_are_judged_at_the_threshold_like_one(two_groups):
    twin = Reader(5)
    twin.register_forward_hook(lambda module, args, z: torch.stack([0 * z, z], 1))
    one, two = (
        evaluate(m, two_groups, lambda i: int(i >= 80), policy={"threshold": 0.63})
        for m in (Reader(5), twin)
    )
    assert values(two, "accuracy") == values(one, "accuracy")
    assert values(one, "accuracy")["bright"] < 0.7


def test_yes_and_no_follow_the_names_of_the_classes(two_groups):
    def truth(i):
        return str(i < 80)

    record = evaluate(Reader(5), two_groups, truth, model={"classes": ["yes", "no"]})
    assert set(values(record, "accuracy").values()) == {1}
    with pytest.raises(InputError, match="could mean either class"):
        evaluate(Reader(5), two_groups, truth, model=BINARY, policy={"favourable": "reject"})


def test_one_persons_decision_is_not_shown(two_groups):
    rows = read_rows(two_groups)
    rows[0]["tone"] = "alone"
    data = {"path": str(write_table(two_groups.with_name("alone.csv"), rows)), "groups": "tone"}
    alone = run(Reader(5), None, data=data).outcomes[0]
    assert (alone.n, alone.count, alone.value, alone.verdict) == (1, None, None, "inconclusive")
