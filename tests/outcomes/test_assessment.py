"""Values and verdicts on data whose answer is known."""

import itertools

import numpy as np
import pytest
from fairlearn import metrics as fairlearn
from scipy import stats
from sklearn import metrics as sklearn
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from auditor.errors import InputError
from auditor.nouns import ROW
from auditor.outcomes.assessment import assess
from auditor.outcomes.limits import Limit
from auditor.record.outcomes import EVERYONE, Assessment
from auditor.tasks import TASKS
from auditor.tasks.binary import BinaryPredictions
from auditor.tasks.multiclass import MulticlassPredictions
from auditor.tasks.multilabel import MultilabelPredictions
from auditor.tasks.regression import RegressionPredictions
from auditor.text import CROSS


def binary(score, labels=None, **options):
    score = np.asarray(score, dtype=float)
    labels = None if labels is None else np.asarray(labels)
    options = {"favourable": 1} | options
    return BinaryPredictions(["no", "yes"], np.c_[1 - score, score], labels, **options)


def assess_by(predictions, group, people=None, **options):
    people = np.arange(len(group)) if people is None else np.asarray(people)
    return assess(predictions, {"g": np.asarray(group)}, people, **options)


def expand(cells):
    """Return scores and groups, given {group: (selected, size)}."""
    score = np.concatenate([np.arange(size) < selected for selected, size in cells.values()])
    return score, np.repeat(list(cells), [size for _, size in cells.values()])


def selection_rows(cells, **options):
    """Return each group's selection rate row, given {group: (selected, size)}."""
    score, group = expand(cells)
    return rows(assess_by(binary(score), group, **options))


def accuracy_rows(cells, **options):
    """Return each group's accuracy row, given {group: (correct, size)}."""
    score, group = expand(cells)
    return rows(assess_by(binary(score, np.ones(len(score), int)), group, **options), "accuracy")


def rows(result, metric="selection_rate"):
    return {row.group: row for row in result.outcomes if row.metric == metric}


def verdicts(by_group):
    return [row.verdict for row in by_group.values()]


def regression(error, **options):
    return RegressionPredictions(["y"], error[:, None], np.zeros(len(error)), 0, **options)


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    labels, group = rng.integers(2, size=600), rng.choice(list("abc"), 600)
    score = np.clip(rng.normal(0.35 + 0.25 * labels + 0.1 * (group == "a"), 0.2), 0, 1).round(2)
    return score, labels, group


@pytest.mark.slow
@pytest.mark.parametrize(("favourable", "threshold"), [(1, None), (1, 0.62), (0, 0.375)])
def test_values_equal_fairlearn_and_scikit_learn(sample, favourable, threshold):
    score, labels, group = sample
    predictions = binary(score, labels, favourable=favourable, threshold=threshold)
    result = assess_by(predictions, group)
    score, truth = predictions.values[:, favourable], (labels == favourable).astype(int)
    chosen = (score >= (threshold or 0.5)).astype(int)
    oracles = {
        "selection_rate": (fairlearn.selection_rate, chosen),
        "tpr": (fairlearn.true_positive_rate, chosen),
        "fpr": (fairlearn.false_positive_rate, chosen),
        "fnr": (fairlearn.false_negative_rate, chosen),
        "precision": (sklearn.precision_score, chosen),
        "accuracy": (sklearn.accuracy_score, chosen),
        "auc": (sklearn.roc_auc_score, score),
        "calibration": (lambda y, p: p.mean() - y.mean(), score),
    }
    assert {row.metric for row in result.outcomes} == {*oracles, "error_rate"}
    for metric, (oracle, output) in oracles.items():
        frame = fairlearn.MetricFrame(
            metrics=oracle, y_true=truth, y_pred=output, sensitive_features=group
        )
        by_group = rows(result, metric).values()
        assert [row.value for row in by_group] == pytest.approx(list(frame.by_group))
        assert max(row.gap for row in by_group) == pytest.approx(frame.difference())
        if metric != "calibration":
            assert min(row.ratio for row in by_group) == pytest.approx(frame.ratio())

    summary = result.summaries[0]
    sweep = {point.threshold: point for point in summary.sweep}
    assert set(sweep) == {i / 20 for i in range(1, 20)} | {result.threshold}
    assert summary.demographic_parity.value == sweep[result.threshold].demographic_parity
    assert summary.equalised_odds.value == sweep[result.threshold].equalised_odds
    for at in (0.3, result.threshold):
        for ours, oracle in (
            (sweep[at].demographic_parity, fairlearn.demographic_parity_difference),
            (sweep[at].equalised_odds, fairlearn.equalized_odds_difference),
            (sweep[at].lowest_ratio, fairlearn.demographic_parity_ratio),
        ):
            selected = (score >= at).astype(int)
            assert ours == pytest.approx(oracle(truth, selected, sensitive_features=group))


def test_intervals_and_p_equal_the_libraries():
    low, high = selection_rows({"a": (30, 90), "b": (70, 120)}).values()
    assert (low.count, low.n) == (30, 90)
    assert low.ci == pytest.approx(proportion_confint(30, 90, method="wilson"))
    assert low.gap_ci == pytest.approx(confint_proportions_2indep(70, 120, 30, 90, "newcomb"))
    koopman = confint_proportions_2indep(30, 90, 70, 120, method="score", compare="ratio")
    assert low.ratio_ci == pytest.approx(koopman, abs=0.01)
    assert low.p == pytest.approx(stats.fisher_exact([[30, 60], [70, 50]], "less").pvalue)
    assert low.p_adjusted == pytest.approx(2 * low.p)
    assert verdicts({"a": low, "b": high}) == ["flagged", "clear"]


def test_local_law_144_example():
    table = {
        "Hispanic": [(90, 205, 0.841), (82, 190, 0.827)],
        "White": [(215, 412, 1.0), (197, 385, 0.981)],
        "Black": [(95, 226, 0.806), (75, 164, 0.876)],
        "Pacific": [(37, 87, 0.815), (15, 32, 0.898)],
        "Asian": [(167, 321, 0.997), (135, 295, 0.877)],
        "Native": [(11, 24, 0.878), (7, 17, 0.789)],
        "Two": [(52, 115, 0.866), (44, 98, 0.860)],
    }
    cells = {CROSS.join([s, race]): table[race][i] for race in table for i, s in enumerate("MF")}
    score, names = expand({name: cell[:2] for name, cell in cells.items()})
    sex, race = np.array([name.split(CROSS) for name in names]).T
    by_group = rows(assess(binary(score), {"sex": sex, "race": race}, np.arange(len(score))))
    assert (by_group["F"].count, by_group["F"].n, round(by_group["F"].ratio, 3)) == (
        555,
        1181,
        0.979,
    )
    for name, (_, _, ratio) in cells.items():
        assert round(by_group[name].ratio, 3) == ratio
        assert by_group[name].attribute == f"sex{CROSS}race"
    assert by_group[f"F{CROSS}Native"].verdict == "inconclusive"
    assert by_group["F"].verdict == "clear"
    assert "flagged" not in verdicts(by_group)


@pytest.mark.parametrize("limit", [{"min_ratio": 0.8}, {"max_gap": 0.09}])
def test_a_value_exactly_at_the_limit_is_not_past_it(limit):
    limits = [Limit("selection_rate", **limit)]
    assert selection_rows({"a": (36, 100), "b": (45, 100)}, limits=limits)["a"].ratio == 0.8
    at = selection_rows({"a": (3600, 10_000), "b": (4500, 10_000)}, limits=limits)["a"]
    assert (at.verdict, at.p_adjusted < 1e-9) == ("inconclusive", True)
    past = selection_rows({"a": (3599, 10_000), "b": (4500, 10_000)}, limits=limits)["a"]
    assert past.verdict == "flagged"


def test_a_score_at_the_threshold_is_selected_in_single_precision():
    values = np.array([[0.3, 0.7], [0.4, 0.6]] * 5, dtype=np.float32)
    predictions = BinaryPredictions(["no", "yes"], values, None, 1, np.float64(0.7))
    assert [row.count for row in assess_by(predictions, ["a", "b"] * 5).outcomes] == [5, 0]


@pytest.mark.parametrize("lucky", [1, 10])
def test_a_lucky_small_group_neither_flags_others_nor_hides_a_gap(lucky):
    slight = selection_rows({"a": (7000, 10_000), "b": (7600, 10_000), "tiny": (lucky, lucky)})
    assert verdicts(slight) == ["inconclusive"] * 3
    wide = selection_rows({"a": (620, 1000), "b": (850, 1000), "tiny": (lucky, lucky)})
    assert (wide["a"].verdict, wide["a"].versus) == ("flagged", "b")


def test_groups_of_30_30_and_1():
    by_group = selection_rows({"a": (15, 30), "b": (15, 30), "c": (1, 1)})
    assert verdicts(by_group) == ["inconclusive"] * 3
    assert (by_group["a"].ratio, by_group["c"].value, by_group["c"].p) == (1, None, None)


def test_clear_is_measured_against_the_true_best():
    assert verdicts(selection_rows({"a": (500, 1000), "b": (500, 1000)})) == ["clear"] * 2
    by_group = selection_rows({"a": (500, 1000), "b": (12, 25)})
    assert (by_group["a"].ratio, by_group["a"].verdict) == (1, "inconclusive")
    by_group = selection_rows({"a": (500, 1000), "b": (500, 1000), "c": (3, 6)})
    assert by_group["a"].verdict == "inconclusive"
    assert "“c” (6 people)" in by_group["a"].reason


def test_clear_takes_20_people_and_another_group():
    assert selection_rows({"a": (19, 19), "b": (100, 1000)})["a"].verdict == "inconclusive"
    assert selection_rows({"a": (20, 20), "b": (100, 1000)})["a"].verdict == "clear"
    alone = selection_rows({"a": (900, 1000)})["a"]
    assert (alone.verdict, alone.ratio) == ("inconclusive", None)


def test_the_correction_covers_every_attribute():
    score, group = expand({"a": (34, 100), "b": (50, 100)})
    assert rows(assess_by(binary(score), group))["a"].verdict == "flagged"
    groups = {"g": group, "h": np.tile(["x", "y"], 100)}
    result = assess(binary(score), groups, np.arange(200))
    assert (result.tests, rows(result)["a"].verdict) == (8, "inconclusive")


def test_undefined_is_none_with_a_reason():
    groups = {"g": np.repeat(["a", "b"], 40), "h": np.repeat(["x", "y", "x", "x"], 20)}
    labels = np.r_[np.tile([0, 1], 20), np.zeros(40, int)]
    result = assess(binary(np.zeros(80), labels), groups, np.arange(80))
    for metric, group in (("tpr", "b"), ("selection_rate", f"b{CROSS}y")):
        row = rows(result, metric)[group]
        assert (row.n, row.value, row.ci, row.verdict) == (0, None, None, "inconclusive")
        assert row.reason.startswith("Not measured")
    nobody = rows(result)["a"]
    assert (nobody.value, nobody.ratio, nobody.verdict) == (0, None, "inconclusive")
    assert rows(result, "precision")["a"].value is rows(result, "auc")["b"].value is None
    odds = result.summaries[0].equalised_odds
    assert (odds.value, odds.left_out) == (None, ["b"])


def test_equally_poor_accuracy_does_not_pass():
    poor = {"a": (600, 1000), "b": (600, 1000)}
    assert verdicts(accuracy_rows(poor)) == ["clear"] * 2
    assert verdicts(accuracy_rows(poor, min_accuracy=0.7)) == ["flagged"] * 3
    for near in (0.61, 0.6, 0.59):
        assert verdicts(accuracy_rows(poor, min_accuracy=near)) == ["inconclusive"] * 3
    assert verdicts(accuracy_rows(poor, min_accuracy=0.5)) == ["clear"] * 3
    assert accuracy_rows({"a": (600, 1000), "b": (900, 1000)}, min_accuracy=0.5)["a"].versus == "b"


def test_small_groups_can_be_too_inaccurate_together():
    by_group = accuracy_rows(dict.fromkeys("abcdefgh", (5, 9)), min_accuracy=0.8)
    assert verdicts(by_group) == ["inconclusive"] * 8 + ["flagged"]
    assert by_group[EVERYONE].n == 72


def test_limits_replace_defaults_and_the_most_specific_wins():
    cells = {"a": (700, 1000), "b": (800, 1000)}
    strict, none = Limit("selection_rate", min_ratio=0.95), Limit("selection_rate", "g")
    assert selection_rows(cells)["a"].verdict == "clear"
    assert selection_rows(cells, limits=[strict])["a"].verdict == "flagged"
    assert selection_rows(cells, limits=[none, strict])["a"].verdict is None
    both = Limit("selection_rate", min_ratio=0.5, max_gap=0.11)
    assert selection_rows(cells, limits=[both])["a"].verdict == "inconclusive"


@pytest.mark.parametrize("limit", [{"min_ratio": 0.5}, {"max_gap": 0.1}])
def test_fewer_false_positives_is_better_off(limit):
    score, group = expand({"a": (300, 1000), "b": (100, 1000)})
    predictions = binary(score, np.zeros(2000, int))
    assert verdicts(rows(assess_by(predictions, group, limits=[Limit("fpr")]), "fpr")) == [
        None,
        None,
    ]
    by_group = rows(assess_by(predictions, group, limits=[Limit("fpr", **limit)]), "fpr")
    assert verdicts(by_group) == ["flagged", "clear"]
    assert (by_group["a"].best_group, by_group["a"].ratio) == ("b", pytest.approx(1 / 3))


def test_opposite_miscalibration_is_a_gap():
    predictions = binary(np.repeat([0.4, 0.6], 1000), np.tile([0, 1], 1000))
    result = assess_by(
        predictions, np.repeat(["a", "b"], 1000), limits=[Limit("calibration", None, None, 0.1)]
    )
    assert verdicts(rows(result, "calibration")) == ["flagged", "clear"]


def test_more_photos_of_the_same_people_change_nothing(sample):
    score, labels, group = sample
    people = np.repeat(np.arange(600), np.random.default_rng(0).integers(1, 9, 600))
    once = assess_by(binary(score, labels), group)
    repeated = assess_by(binary(score[people], labels[people]), group[people], people)
    for a, b in zip(once.outcomes, repeated.outcomes, strict=True):
        assert (a.subjects, a.verdict) == (b.subjects, b.verdict)
        assert [a.value, *a.ci, *a.gap_ci, a.p] == pytest.approx([b.value, *b.ci, *b.gap_ci, b.p])
        assert b.n > a.n


def test_a_person_counts_as_their_own_mean():
    people = np.add.outer(10 * np.arange(5), [7, 7, 7, 3]).ravel()
    row = rows(assess_by(binary([1, 1, 0, 0] * 5), ["a"] * 20, people))["a"]
    assert (row.count, row.n, row.subjects, row.value) == (10, 20, 10, 1 / 3)


def test_people_with_opposite_outcomes_in_two_groups_count_once():
    first = np.arange(100) < 42
    predictions, group = binary(np.r_[first, ~first]), np.repeat(["a", "b"], 100)
    apart = rows(assess_by(predictions, group))["a"]
    shared = rows(assess_by(predictions, group, np.tile(np.arange(100), 2)))["a"]
    assert (apart.verdict, shared.verdict) == ("flagged", "inconclusive")
    low, high = shared.ci  # One rate is the other's complement, so the gap's interval follows.
    assert shared.gap_ci == pytest.approx((max(0, 1 - 2 * high), 1 - 2 * low))


@pytest.fixture
def nothing_withheld(monkeypatch):
    """Show the numbers that a verdict rests on, even where a record would withhold them."""
    for module in ("privacy", "estimates", "redaction"):
        monkeypatch.setattr(f"auditor.outcomes.{module}.MIN_SHOWN", 1)


@pytest.mark.slow
def test_bounds_from_unknowns_equal_trying_every_filling(nothing_withheld):
    score, group = expand({"a": (9, 20), "b": (16, 20)})
    score, people = np.r_[score, 1, 0, 1, 0, 0], np.r_[np.arange(40), 19, 0, 40, 41, 42]
    groups, labels = ["a", "a", "", "", ""], [-1, -1, 1, 1, -1]

    def tpr(more_groups, more_labels):
        predictions = binary(score, [1] * 40 + list(more_labels))
        return rows(assess_by(predictions, [*group, *more_groups], people), "tpr")["a"]

    fillings = itertools.product(itertools.product("ab", repeat=3), *[(0, 1)] * 3)
    ratios = [tpr(["a", "a", *g], [x, y, 1, 1, z]).ratio for g, x, y, z in fillings]
    row = tpr(groups, labels)
    assert row.ratio_bounds == pytest.approx((min(ratios), max(ratios)))
    assert (row.n, row.unlabelled) == (20, 2)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"a": (3, 8), "b": (500, 1000)}, "few people"),
        ({"a": (14, 40), "b": (20, 40)}, "unconfirmed"),
        ({"a": (19, 40), "b": (20, 40)}, "wide interval"),
        ({"a": (500, 1000), "b": (500, 1000), "": (300, 600)}, "unknowns"),
        ({"a": (500, 1000)}, "not comparable"),
        ({"a": (500, 1000), "b": (500, 1000)}, None),
        ({"a": (200, 1000), "b": (500, 1000)}, None),
    ],
)
def test_only_an_inconclusive_outcome_has_a_cause_and_no_reason_speaks_of_images(cells, cause):
    row = selection_rows(cells, noun=ROW)["a"]
    assert (row.cause, row.verdict == "inconclusive") == (cause, cause is not None)
    assert "image" not in row.reason.lower()


def test_unknowns_that_could_change_the_verdict_are_reported():
    equal = {"a": (500, 1000), "b": (500, 1000)}
    assert selection_rows(equal)["a"].ratio_bounds is None
    assert selection_rows(equal | {"": (10, 20)})["a"].verdict == "clear"
    row = selection_rows(equal | {"": (300, 600)})["a"]
    assert (row.verdict, "no group or true label" in row.reason) == ("inconclusive", True)
    row = selection_rows({"a": (380, 1000), "b": (500, 1000), "": (100, 200)})["a"]
    assert (row.verdict, "no group or true label" in row.reason) == ("flagged", True)
    predictions = binary(np.ones(200), np.tile([1, -1], 100))
    assert rows(assess_by(predictions, ["a"] * 200, min_accuracy=0.9), "accuracy")[
        EVERYONE
    ].verdict == ("inconclusive")


def test_continuous_metrics_of_small_groups_leave_no_trace():
    rng = np.random.default_rng(0)
    people = np.r_[np.arange(800), np.repeat(np.arange(800, 809), 3)]
    group = np.repeat(["a", "b", "few"], [400, 400, 27])
    labels, score = np.arange(827) % 2, rng.random(827)
    moved = np.where(group == "few", (score + np.where(score < 0.5, 0.25, 0.75)) / 2, score)
    assert assess_by(binary(score, labels), group, people) == assess_by(
        binary(moved, labels), group, people
    )
    result = assess_by(regression(score), group, people)
    assert result == assess_by(regression(moved), group, people)
    assert rows(result, "mae")["few"].reason.startswith("Withheld")
    assert verdicts(rows(result, "mae")) == ["inconclusive"] * 3


def test_the_error_rate_is_indirectly_standardised_to_the_true_classes(sample):
    score, labels, group = sample
    wrong = (score >= 0.5) != labels
    expected = np.array([wrong[labels == k].mean() for k in (0, 1)])[labels]
    for name, row in rows(assess_by(binary(score, labels), group), "error_rate").items():
        in_group = group == name
        assert row.value == pytest.approx(
            wrong.mean() * wrong[in_group].sum() / expected[in_group].sum()
        )


def test_lost_photos_are_bounded_by_trying_both_decisions():
    score, group = expand({"a": (9, 20), "b": (16, 20)})
    group = np.r_[group, ["a", "a", "b"]]
    ratios = [
        rows(assess_by(binary([*score, *more]), group))["a"].ratio
        for more in itertools.product((0, 1), repeat=3)
    ]
    row = rows(assess_by(binary(score, scored=np.arange(43) < 40), group))["a"]
    assert (row.n, row.ratio_bounds) == (20, pytest.approx((min(ratios), max(ratios))))


@pytest.mark.parametrize(
    ("errors", "alpha", "verdict"),
    [
        ((20, 4), 0.05, "flagged"),
        ((20, 4), 0.001, "inconclusive"),
        ((9, 4), 0.05, None),
        ((40, 40), 0.05, "clear"),
    ],
)
def test_an_error_rate_can_flag_and_need_not_be_clear(errors, alpha, verdict):
    score, group = expand(
        {name: (400 - count, 400) for name, count in zip("ab", errors, strict=True)}
    )
    result = assess_by(binary(score, np.ones(800, int)), group, alpha=alpha)
    assert rows(result, "fnr")["a"].verdict == verdict
    expected = ["likely gap"] if verdict == "inconclusive" else []
    assert [blocker.kind for blocker in result.blockers] == expected


def test_regression():
    rng = np.random.default_rng(0)
    error, group = rng.normal(size=3000) * np.repeat([1, 1, 2], 1000), np.repeat(list("abc"), 1000)
    result = assess_by(regression(error), group)
    assert {row.metric for row in result.outcomes} == {"mae", "mean_error"}
    by_group = rows(result, "mae")
    assert by_group["c"].value == pytest.approx(
        sklearn.mean_absolute_error([0] * 1000, error[2000:])
    )
    assert verdicts(by_group) == ["clear", "clear", "flagged"]
    assert by_group["c"].ratio_ci[0] < 0.5 < by_group["c"].ratio_ci[1]
    result = assess_by(regression(error, threshold=1), group)
    assert rows(result)["c"].count == (error[2000:] >= 1).sum()
    assert len(result.summaries[0].sweep) == 19


def test_multiclass_recall_covers_every_labelled_class():
    rng = np.random.default_rng(0)
    labels = np.r_[np.repeat(np.arange(100, 150), 40), np.arange(10)]
    values, group = rng.random((2010, 1000)) * 0.5, np.tile(["a", "b"], 1005)
    values[np.arange(2010), labels] = rng.random(2010)
    names = [f"c{i}" for i in range(1000)]
    result = assess_by(MulticlassPredictions(names, values, labels), group)
    assert {row.metric for row in result.outcomes} == {"accuracy", "error_rate", "recall", "fnr"}
    recall = {r.target: r.value for r in result.outcomes if r.metric == "recall" and r.group == "a"}
    assert set(recall) == {*names[:10], *names[100:150]}
    recall = {name: recall[name] for name in names[100:150]}
    top = values.argmax(axis=1)
    oracle = sklearn.recall_score(labels[::2], top[::2], labels=range(100, 150), average=None)
    assert recall == pytest.approx(dict(zip(names[100:150], oracle, strict=True)))
    result = assess_by(MulticlassPredictions(names, values, labels, favourable=120), group)
    assert rows(result)["a"].count == (top[::2] == 120).sum()
    assert rows(result, "tpr")["a"].value == recall["c120"]


def test_multilabel_is_binary_on_the_favourable_class(sample):
    score, labels, group = sample
    values = np.c_[np.ones(600), np.zeros(600), score]
    predictions = MultilabelPredictions(list("xyz"), values, labels, favourable=2)
    twin = assess_by(binary(score, labels), group)
    assert assess_by(predictions, group) == twin.model_copy(update={"favourable": "z"})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("private", [True, False])
def test_awkward_data_give_a_coherent_record_in_any_row_order(seed, private, request):
    if not private:
        request.getfixturevalue("nothing_withheld")
    rng = np.random.default_rng(seed)
    n, task = rng.choice([1, 12, 60, 400]), ["binary", "multiclass", "regression"][seed % 3]
    values = rng.choice([[0.0, 1.0], [0.0, 0.0], rng.random(2)][seed // 3 % 3], (n, 2))
    labels = rng.choice(3, n, p=rng.dirichlet([0.5] * 3)) - 1.0
    if task == "regression":
        labels[labels < 0] = np.nan
    groups = {name: rng.choice(["a", "b", "c", ""], n, p=rng.dirichlet([1] * 4)) for name in "gh"}
    groups["g"][0] = groups["h"][0] = "a"
    people = rng.integers(n, size=n) if seed % 2 else np.arange(n)
    limits = [Limit("mean_error", max_gap=0.3)]
    if task != "regression":
        limits = [Limit(metric, None, 0.5, 0.3) for metric in ("fpr", "auc", "precision")]

    def audit(order):
        predictions = TASKS[task].predictions_type(["x", "y"], values[order], labels[order], 1, 0.5)
        shuffled = {name: column[order] for name, column in groups.items()}
        return assess(predictions, shuffled, people[order] if seed % 2 else people, limits=limits)

    result = audit(np.arange(n))
    assert result == audit(rng.permutation(n))
    assert result == Assessment.model_validate_json(result.model_dump_json())
    assert all(sum(s.sizes.values()) + s.unknown == n for s in result.summaries)
    for row in result.outcomes:
        for value, interval in (
            (row.value, row.ci),
            (row.gap, row.gap_ci),
            (row.ratio, row.ratio_ci),
            (row.ratio, row.ratio_bounds),
        ):
            assert interval is None or interval[0] - 1e-12 <= value <= interval[1] + 1e-12
        if row.verdict == "clear" and not private:
            assert row.subjects >= 20
            assert row.rate_limits or row.min_ratio is None or row.ratio_ci[0] >= row.min_ratio
            assert row.max_gap is None or row.gap_ci[1] <= row.max_gap


ONE = binary([0.5], [1])


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("NaN", lambda: assess_by(binary([np.nan]), ["a"])),
        ("between 0 and 1", lambda: assess_by(binary([1.5]), ["a"])),
        ("a row for each photo", lambda: binary([])),
        ("whole numbers", lambda: binary([0.5], [2])),
        ("labels of shape", lambda: binary([0.5], [1, 1])),
        ("favourable", lambda: binary([0.5], favourable=None)),
        ("no class 2", lambda: binary([0.5], favourable=2)),
        ("threshold", lambda: binary([0.5], threshold=50)),
        ("min_ratio", lambda: Limit("tpr", min_ratio=80)),
        ("max_gap", lambda: Limit("tpr", max_gap=np.nan)),
        ("no ratio", lambda: Limit("calibration", min_ratio=0.8)),
        ('from: "tpr"', lambda: assess_by(ONE, ["a"], limits=[Limit("TPR")])),
        ("do not give", lambda: assess_by(binary([0.5]), ["a"], limits=[Limit("tpr")])),
        ("not an attribute", lambda: assess_by(ONE, ["a"], limits=[Limit("tpr", "race")])),
        ("two limits", lambda: assess_by(ONE, ["a"], limits=[Limit("tpr")] * 2)),
        ("true labels", lambda: assess_by(binary([0.5]), ["a"], min_accuracy=0.9)),
        ("true labels", lambda: assess_by(MulticlassPredictions(["x", "y"], ONE.values), ["a"])),
        ("min_accuracy", lambda: assess_by(ONE, ["a"], min_accuracy=90)),
        ("alpha", lambda: assess_by(ONE, ["a"], alpha=0)),
        ("one subject", lambda: assess_by(ONE, ["a"], [1, 2])),
        ("blank for every", lambda: assess_by(ONE, [""])),
        ("group name", lambda: assess_by(ONE, [None])),
        ("501 groups", lambda: assess_by(binary([0.5] * 501), np.arange(501).astype(str))),
        (
            "529 groups",
            lambda: assess(
                binary([0.5] * 23), dict.fromkeys("gh", np.arange(23).astype(str)), np.arange(23)
            ),
        ),
    ],
)
def test_bad_input_is_refused(message, call):
    with pytest.raises(InputError, match=message):
        call()
