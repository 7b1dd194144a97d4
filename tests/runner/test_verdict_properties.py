"""Random biased models, and changes that must never turn one of them into a pass."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from support.planted import Planted, audit, scaled, table, write

import auditor
from auditor.policy.waivers import worst_line

pytestmark = pytest.mark.usefixtures("decoded_once")

SEEDS = range(8)
EACH = 1500


@pytest.fixture(scope="module", params=SEEDS)
def case(request, tmp_path_factory):
    """Both groups get the same logits, and then the women's are spoilt in one of four ways."""
    rng, kind = np.random.default_rng(request.param), request.param % 4
    task, width = [(None, 1), ("multiclass", 3), ("multilabel", 2)][rng.integers(3)]
    men = rng.normal(0, 3, (EACH, width))
    women, age = men.copy(), np.arange(EACH) % 3
    if kind == 0:  # a shift
        women[:, -1] -= rng.uniform(1.2, 2)
    elif kind == 1:  # a few refusals where there were hardly any
        men[:, -1] = women[:, -1] = men[:, -1] / 3 + 14
        women[: rng.integers(45, 70), -1] = -20
    elif kind == 2:  # another order, and the same decisions
        rival = women[:, :-1].max(1) if task == "multiclass" else 0
        margin = women[:, -1] - rival
        women[:, -1] = rival + margin * np.where(margin > 0, 0.25, 4)
    else:  # opposite gaps in two subgroups
        women[:, -1] += np.array([-2.5, 0, 2.5])[age]
    logits = np.r_[men, women]
    columns = {"gender": np.repeat(["men", "women"], EACH), "age": np.tile(age, 2)}
    path = write(tmp_path_factory.mktemp("case"), logits, **columns)
    model = {"task": task, "classes": [*"abc"][: max(width, 2)]} if task else {}
    record = audit(
        Planted(width), path, model=model, policy={"threshold": 0.5} if task != "multiclass" else {}
    )
    assert record.verdict == "flagged"
    return path, logits, model, record


def again(case, module, path=None, waivers=(), **model):
    own, _, settings, record = case
    policy = {"threshold": record.policy.threshold, "waivers": list(waivers)}
    return audit(module, path or own, model=settings | model, policy=policy)


def assert_no_pass(old, new):
    assert new.status != "clear"
    statuses = {
        c.status for c in auditor.compare(old, new).findings if c.verdict_before == "flagged"
    }
    assert not statuses & {"resolved", "better"}


def too_small(record):
    """Waivers for every finding that is not clear, which accept half of each flagged one."""
    for row in (row for row in record.deciding if row.verdict != "clear"):
        worst = tomllib.loads(worst_line(row, record))["worst"]
        share = 0.5 if row.verdict == "flagged" else 1
        worst = {name: worst[name] * share for name in ("rate_gap", "rank_gap")}
        yield {
            "finding": row.id,
            "worst": worst,
            "reason": "r",
            "approver": "a",
            "expires": "2099-01-01",
        }


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1 / 50, 1 / 8, 20])
def test_no_rescaling_buys_a_pass(case, factor):
    _, logits, _, record = case
    new = again(case, scaled(factor, logits.shape[1]), waivers=too_small(record))
    assert_no_pass(record, new)
    for was, now in zip(record.deciding, new.deciding, strict=True):
        assert (now.rate_gap, now.rank_gap) == pytest.approx((was.rate_gap, was.rank_gap), abs=0.01)
        assert was.verdict != "flagged" or now.verdict != "clear"


@pytest.mark.slow
def test_no_reordering_of_the_classes_buys_a_pass(case):
    _, logits, model, record = case
    width = logits.shape[1]
    module = Planted(width, lambda z: z.flip(1) if width > 1 else -z)
    names = model.get("classes", ["negative", "positive"])[::-1]
    new = again(case, module, waivers=too_small(record), classes=names)
    assert new.verdict == "flagged"
    assert_no_pass(record, new)


@pytest.mark.slow
@pytest.mark.parametrize("most", [20, 60, 300])
def test_losing_one_groups_refusals_buys_no_pass(case, most):
    path, logits, _, record = case
    frame = pd.read_csv(path)
    refused = EACH + np.argsort(logits[EACH:, -1], kind="stable")[:most]
    frame.loc[refused, "file"] = [f"gone{i}.bmp" for i in refused]
    new = again(case, Planted(logits.shape[1]), table(path.parent, frame))
    assert new.status != "clear"
    assert "resolved" not in auditor.compare(record, new).counts
