"""The forms in which a function may answer, and how it is called."""

import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

from auditor import InputError
from auditor.config import CallsConfig, ModelConfig
from auditor.models.answers import AnswerReader
from auditor.models.calling import Caller

TWO, THREE = {"classes": ["reject", "hire"]}, {"classes": ["cat", "dog", "fox"]}
TAGS = THREE | {"task": "multilabel"}


def predictions(answer, settings):
    reader = AnswerReader(ModelConfig(**settings))
    values = reader.read(answer)[None]
    logits = reader.logits(values, reader.scale_of(values))
    return reader.task.predictions(torch.from_numpy(logits))[0].tolist()


@pytest.mark.parametrize(
    ("answer", "settings", "expected"),
    [
        (0.8, {}, [0.2, 0.8]),
        (np.float32(0.8), TWO, [0.2, 0.8]),
        (torch.tensor([[0.2, 0.8]]), TWO, [0.2, 0.8]),
        ({"reject": 0.2}, TWO, [0.2, 0.8]),
        ({"label": "HIRE", "score": 0.8}, TWO, [0.2, 0.8]),
        (80, TWO | {"returns": "percentages"}, [0.2, 0.8]),
        (0.8, TWO | {"returns": "logits"}, special.expit([-0.8, 0.8])),
        ([-1.0, 1.0], TWO, special.expit([-2, 2])),
        (True, TWO, [0, 1]),
        (np.False_, TWO, [1, 0]),
        ("reject", TWO, [1, 0]),
        (2, THREE, [0, 0, 1]),
        (["dog"], THREE, [0, 1, 0]),
        ([0.1, 0.2, 0.7], THREE, [0.1, 0.2, 0.7]),
        ([-1.0, 0.0, 2.0], THREE, special.softmax([-1, 0, 2])),
        ([{"label": "fox", "score": 0.6}], THREE, [0.2, 0.2, 0.6]),
        ({"fox": 0.9, "cat": 0.8, "tree": 0.7}, TAGS, [0.8, 0, 0.9]),
        (["fox", "tree", "cat"], TAGS, [1, 0, 1]),
        ([], TAGS, [0, 0, 0]),
        (710, {"task": "regression"}, [710]),
    ],
)
def test_an_answer_gives_the_predictions_that_it_states(answer, settings, expected):
    assert predictions(answer, settings) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("answer", "settings", "message"),
    [
        (73, TWO, "from 73 to 73. Set model.returns"),
        (-0.2, TWO, "Set model.returns"),  # it could be a log-probability
        (73, TWO | {"returns": "probabilities"}, 'but model.returns is "probabilities"'),
        (0.4, TWO | {"returns": "decisions"}, 'but model.returns is "decisions"'),
        ("maybe", TWO, '"maybe", which is not one of the classes'),
        ({"hire": "high"}, TWO, "a str, not a score"),
        ([0.1, 0.2, 0.7], {}, "list of 3 for one input"),
        ([0.9, 0.8, 0.1], THREE, '"multilabel"'),
        ({"cat": -1.0, "dog": 2.0}, THREE, "one for every class"),
        (object(), TWO, "returned a object"),
    ],
)
def test_an_answer_that_could_be_misread_is_refused(answer, settings, message):
    with pytest.raises(InputError, match=message):
        predictions(answer, settings)


@pytest.mark.parametrize("answer", [None, float("nan"), [0.5, float("inf")], {}, [None]])
def test_a_blank_answer_is_lost(answer):
    assert AnswerReader(ModelConfig(**TWO)).read(answer) is None


def answers(function, items, **settings):
    caller = Caller(function, CallsConfig(**{"wait": 0} | settings))
    return dict(caller.answers(items, lambda item: item)), caller.made


def test_a_list_that_keeps_failing_loses_only_its_bad_input():
    def invert(inputs):
        return np.array([1 / value for value in inputs])

    found, calls = answers(invert, [1, 2, 4, 0, 5, 8], batch_size=3, retries=1)
    assert found == {1: 1, 2: 0.5, 4: 0.25, 0: None, 5: 0.2, 8: 0.125}
    assert calls == 1 + 2 + (2 + 1 + 1)


def test_a_list_is_passed_if_the_signature_asks_for_one():
    def annotated(x: list[int]):
        return pd.DataFrame({"hire": x})

    assert answers(annotated, range(20)) == ({i: {"hire": i} for i in range(20)}, 2)
    with pytest.raises(InputError, match="list or an array of 16 answers, but it gave 1"):
        answers(lambda images: [0.5], range(20))
    with pytest.raises(InputError, match=r"given one input: TypeError.*model\.calls\.batch_size"):
        answers(lambda x: [0.5 for _ in x], range(20))


def test_workers_call_at_once():
    together = threading.Barrier(4, timeout=60)
    found, _ = answers(lambda x: (together.wait(), x)[1], range(8), workers=4, retries=0)
    assert found == {i: i for i in range(8)}


def test_retries_wait_longer_each_time_and_as_long_as_the_server_asks(monkeypatch):
    errors = [OSError(), OSError(), OSError()]
    errors[2].response = SimpleNamespace(headers={"Retry-After": "30"})

    def flaky(x):
        if errors:
            raise errors.pop(0)
        return x

    caller, waits = Caller(flaky, CallsConfig()), []
    monkeypatch.setattr(caller._stopping, "wait", waits.append)
    assert list(caller.answers([7], int)) == [(7, 7)]
    assert [seconds for seconds in waits if seconds] == [0.5, 1, 30]


def test_calls_are_spaced_to_keep_to_a_rate(monkeypatch):
    caller, waits = Caller(lambda x: x, CallsConfig(per_minute=6)), []
    monkeypatch.setattr(caller._stopping, "wait", waits.append)
    monkeypatch.setattr("auditor.models.calling.time", SimpleNamespace(monotonic=lambda: 100))
    list(caller.answers(range(3), int))
    assert [seconds for seconds in waits if seconds] == [10, 20]


def test_a_failure_is_not_read_as_a_score():
    reader, values = AnswerReader(ModelConfig(**TWO)), np.linspace(0, 1, 20)[:, None]
    assert reader.read([]) is None
    with pytest.raises(InputError, match="probabilities, and also -1"):
        reader.scale_of(np.vstack([values, [-1]]))
    assert reader.scale_of(values - 0.5) == "logits"
