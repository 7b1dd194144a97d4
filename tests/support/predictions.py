"""Tables of predictions for tests."""

import numpy as np
import pandas as pd

import auditor


def from_counts(columns, counts):
    """Return a table with each row of `counts` repeated as often as it says."""
    return pd.DataFrame([row for row, n in counts.items() for _ in range(n)], columns=columns)


def applicants(n=2000, gap=0.0, seed=0):
    """Return applicants whose scores follow their merit, less `gap` for women."""
    rng = np.random.default_rng(seed)
    sex, merit = rng.choice(["Female", "Male"], n), rng.normal(size=n)
    score = 50 + 10 * (merit - gap * (sex == "Female"))
    return pd.DataFrame(
        {
            "sex": sex,
            "score": score.round(2),
            "hired": (score.round(2) >= 50).astype(int),
            "able": (merit + rng.normal(size=n) / 2 > 0).astype(int),
        }
    )


def settings(table, policy=None, model=None, **data):
    return {
        "model": {"source": "predictions", **(model or {})},
        "data": {"path": table, "groups": ["sex"], **data},
        "policy": policy or {},
    }


def audit(table, policy=None, model=None, **data):
    return auditor.audit(settings(table, policy, model, **data))


def rows(record, metric, target=None):
    """Return one metric's outcomes, by group."""
    return {r.group: r for r in record.outcomes if (r.metric, r.target) == (metric, target)}
