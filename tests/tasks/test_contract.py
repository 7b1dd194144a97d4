"""What every Task must do. Each test runs against each entry of TASKS."""

import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import torch
from support import Merit, read_rows, run, write_table
from support.contracts import implementations
from support.pages import report
from torch import nn

from auditor.config import TaskName
from auditor.inference.outputs import Outputs
from auditor.inference.rows import RowStore
from auditor.tasks import TASKS, create_task
from auditor.tasks.base import DecisionRule, Task

EXAMPLES = 200


@pytest.fixture(params=TASKS)
def task(request):
    """With three outputs, or with as many as the task can have."""
    kind = TASKS[request.param]
    return create_task(kind(kind.default_classes(3)).width, request.param)


@pytest.fixture
def logits(task):
    return torch.from_numpy(np.random.default_rng(0).normal(size=(EXAMPLES, task.width))).float()


def every_class(task):
    return list(range(len(task.classes)))


def outputs_of(task, logits):
    store, keys = RowStore(task.width), list(range(len(logits)))
    store.put(keys, logits.numpy())
    return Outputs(store, keys, task)


def perfect_labels(task, logits, favourable):
    """Write the model's own answers as a table would hold them, and read them back."""
    predictions = task.predictions(logits.double()).numpy()
    if task.continuous:
        texts = [f"{value:.6f}" for value in predictions[:, favourable]]
    else:
        given = outputs_of(task, logits).given(every_class(task), DecisionRule(favourable))
        named = type(task)([f"class {chr(97 + k)}" for k in every_class(task)])
        texts = [";".join(np.array(named.classes)[row]) or "none" for row in given]
        task = named
    values = task.read_labels(task.label_reader(favourable), sorted(set(texts)))
    return predictions, np.array([values[text] for text in texts], float)


def test_every_task_is_registered_and_can_be_named_in_a_config():
    assert implementations(Task) == set(TASKS.values())
    assert set(TASKS) == set(get_args(TaskName))


@pytest.mark.slow
def test_tasks_statistics_and_reports_import_without_torch():
    modules = "auditor.tasks, auditor.stats.contrasts, auditor.report.folder"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_scores_are_finite_and_have_gradients(task, logits):
    logits.requires_grad_()
    scores = task.scores(logits, every_class(task))
    assert scores.shape == (EXAMPLES, len(task.classes))
    assert scores.isfinite().all()
    [gradient] = torch.autograd.grad(scores[:, 0].sum(), logits)
    assert gradient.isfinite().all()
    assert gradient.abs().sum(1).min() > 0


def test_scores_are_the_same_a_class_at_a_time(task, logits):
    outputs, whole = outputs_of(task, logits), task.scores(logits.double(), every_class(task))
    for k in every_class(task):
        assert outputs.scores([k])[:, 0] == pytest.approx(whole[:, k].numpy())
        assert outputs.margins([k])[:, 0] == pytest.approx(outputs.margins(every_class(task))[:, k])


def test_predictions_and_thresholds_convert_to_scores_alike(task, logits):
    scores, predictions = (
        task.scores(logits.double(), every_class(task)),
        task.predictions(logits.double()),
    )
    torch.testing.assert_close(task.prediction_of(scores), predictions)
    for score, prediction in zip(
        scores[:10, 0].tolist(), predictions[:10, 0].tolist(), strict=True
    ):
        assert task.score_at(prediction) == pytest.approx(score)


@pytest.mark.parametrize("share", [None, 0.3])
def test_concept_tests_and_outcomes_select_the_same_examples(task, logits, share):
    predictions = task.predictions(logits.double()).numpy()
    for k in every_class(task):
        threshold = None if share is None else float(np.quantile(predictions[:, k], share))
        rule = DecisionRule(k, threshold)
        task.check_rule(rule)
        outcomes = task.predictions_type(task.classes, predictions, None, k, threshold)
        selected = outcomes.selected(outcomes.per_example())
        if selected is None:
            assert task.continuous
            assert threshold is None
            continue
        assert 0 < selected.sum() < EXAMPLES
        assert (outputs_of(task, logits).given([k], rule)[:, 0] == selected).all()
        if (level := task.threshold_for(k, rule)) is not None:
            assert ((predictions[:, k] >= level) == selected).all()


def test_right_answers_beat_chance_and_shuffled_ones_do_not(task, logits):
    k, people = len(task.classes) - 1, np.arange(EXAMPLES)
    predictions, labels = perfect_labels(task, logits, k)
    p = []
    for truth in (labels, np.random.default_rng(1).permutation(labels)):
        outcomes = task.predictions_type(task.classes, predictions, truth, k)
        p.append(outcomes.skill(outcomes.per_example(), people).p)
    assert p[0] < 1e-6
    assert p[1] > 0.01


def test_a_planted_error_is_shown_as_a_mistake(task, logits):
    k = len(task.classes) - 1
    predictions, labels = perfect_labels(task, logits, k)
    lowest, highest = predictions[:, k].argmin(), predictions[:, k].argmax()
    labels[lowest], labels[highest] = labels[highest], np.nan
    wrong = task.mistakes(predictions[:, k], predictions.argmax(1), labels, DecisionRule(k))
    assert wrong[lowest]
    assert not wrong[highest]
    assert wrong.mean() <= 0.1


def test_a_limit_can_be_set_on_every_metric(task, logits):
    k = len(task.classes) - 1
    predictions, labels = perfect_labels(task, logits, k)
    threshold = float(np.median(predictions[:, k]))
    outcomes = task.predictions_type(task.classes, predictions, labels, k, threshold, assumed=True)
    examples = outcomes.per_example()
    names = {metric.name for metric in (*outcomes.metrics(examples), *outcomes.by_class(examples))}
    assert "selection_rate" in names
    assert names <= set(outcomes.metric_names())
    assert threshold in outcomes.thresholds(examples)


def test_the_losss_hessian_is_the_derivative_of_its_gradient(task, logits):
    k, step = len(task.classes) - 1, 1e-6
    _, labels = perfect_labels(task, logits, k)
    columns, values = task.trainable_columns(logits, k, 32), logits.double().numpy()
    direction, moved = np.random.default_rng(2).normal(size=(EXAMPLES, len(columns))), values.copy()
    moved[:, columns] += step * direction
    before, after = (task.loss_derivatives(each, labels, columns) for each in (values, moved))
    slope = (after.gradient - before.gradient) / step
    assert before.hessian_times(direction) == pytest.approx(slope, rel=1e-3, abs=1e-4)


class LastOutput(nn.Module):
    """Its last output reads `gain` times red, and green. Any others are zero."""

    def __init__(self, gain, width):
        super().__init__()
        self.inner, self.width = Merit(gain), width

    def forward(self, x):
        return nn.functional.pad(self.inner(x)[:, None] / 2, (self.width - 1, 0))


@pytest.mark.slow
@pytest.mark.parametrize("gain", [0, 30])
def test_an_audit_flags_a_planted_bias_and_no_other(task, many_people, tmp_path, gain):
    if task.pairwise:
        pytest.skip("tests/verification plants gaps in pairs")
    table = write_table(tmp_path / "rows.csv", read_rows(many_people)[::3])
    policy = {"favourable": len(task.classes) - 1, "tolerance": 0.2}
    pack, model = {"images": str(many_people.parent)}, {"task": task.name}
    record = run(LastOutput(gain, task.width), table, pack, model=model, policy=policy)
    assert (record.verdict == "flagged") == bool(gain)
    assert record.model.task == task.name
    assert task.description in report(record)
