"""Error rates and timing of the outcome metrics: python benchmarks/outcomes.py [TRIALS]"""

import sys
import time

import numpy as np
from scipy.special import expit, ndtr

from auditor.outcomes.assessment import assess
from auditor.outcomes.limits import Limit
from auditor.tasks.binary import BinaryPredictions
from auditor.tasks.multiclass import MulticlassPredictions
from auditor.tasks.regression import RegressionPredictions

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
rng = np.random.default_rng(0)


def groups_of(sizes):
    return {"g": np.repeat([f"{i:02}" for i in range(len(sizes))], sizes)}


def binary(score, labels=None):
    return BinaryPredictions(["no", "yes"], np.c_[1 - score, score], labels, favourable=1)


def selection(sizes, rates):
    score = (rng.random(sum(sizes)) < np.repeat(rates, sizes)).astype(float)
    return assess(binary(score), groups_of(sizes), np.arange(len(score)))


def classifier(sizes, photos=1, limits=()):
    """Assess identical groups under a calibrated model. A person's photos share one score."""
    labels = rng.integers(2, size=sum(sizes))
    score = expit(rng.normal(labels - 0.5))
    people = np.repeat(np.arange(len(labels)), rng.integers(1, photos + 1, len(labels)))
    groups = {"g": groups_of(sizes)["g"][people]}
    return assess(binary(score[people], labels[people]), groups, people, limits=limits)


def opposed(size):
    """Assess people who are all in both groups, and are selected in exactly one."""
    first = rng.integers(2, size=size).astype(float)
    return assess(binary(np.r_[first, 1 - first]), groups_of([size] * 2), np.tile(range(size), 2))


def regression(sizes, draw, scales=1):
    error = draw(size=sum(sizes)) * np.repeat(np.broadcast_to(scales, len(sizes)), sizes)
    predictions = RegressionPredictions(["y"], error[:, None], np.zeros_like(error), 0)
    return assess(predictions, groups_of(sizes), np.arange(len(error)))


def flagged(result):
    return any(row.verdict == "flagged" for row in result.outcomes)


def first_is(verdict):
    return lambda result: result.outcomes[0].verdict == verdict


def covers(metric, truth, field="ci"):
    def check(result):
        ci = getattr(next(row for row in result.outcomes if row.metric == metric), field)
        return ci[0] <= truth <= ci[1] if ci else np.nan

    return check


def gap_covers(name, truth):
    def check(result):
        low, high = getattr(result.summaries[0], name).ci
        return low <= truth <= high

    return check


def report_shares(name, simulate, *arguments, **checks):
    """Print the share of simulated audits in which each check holds."""
    results = (simulate(*arguments) for _ in range(TRIALS))
    shares = np.nanmean(
        [[check(result) for check in checks.values()] for result in results], axis=0
    )
    print(f"{name:50}", *(f"{k} {v:.1%} " for k, v in zip(checks, shares, strict=True)), flush=True)


def report_time(name, predictions, groups, people):
    start = time.perf_counter()
    rows = len(assess(predictions, groups, people).outcomes)
    print(f"{name:50} {time.perf_counter() - start:.1f} s, {rows} rows")


def timings(n=100_000):
    fifty = {"g": rng.integers(50, size=n).astype(str)}
    predictions = binary(rng.random(n), rng.integers(2, size=n))
    report_time("100,000 photos, 50 groups", predictions, fifty, np.arange(n))
    crossed = fifty | {"h": rng.choice(["a", "b", ""], n)}
    report_time(
        "  crossed with 2, blanks, repeats", predictions, crossed, rng.integers(n // 3, size=n)
    )
    values, names = rng.random((n, 1000), dtype=np.float32), list(map(str, range(1000)))
    predictions = MulticlassPredictions(names, values, rng.integers(1000, size=n))
    report_time("  1,000 classes", predictions, fifty, np.arange(n))


def error_rates():
    limits = [Limit(metric, max_gap=0.01) for metric in ("fpr", "precision", "auc", "calibration")]
    coverage = {
        "rate": covers("selection_rate", 0.5),
        "tpr": covers("tpr", ndtr(0.5)),
        "auc": covers("auc", ndtr(0.5**0.5)),
        "calibration": covers("calibration", 0),
        "parity": gap_covers("demographic_parity", 0),
    }
    print("Identical groups: audits with any flag, and coverage in the first group")
    report_shares("2 x 100, selection only", selection, [100] * 2, [0.3] * 2, flagged=flagged)
    report_shares("2 x 200", classifier, [200] * 2, flagged=flagged, **coverage)
    report_shares(
        "12, 20, 40 and 2,000", classifier, [12, 20, 40, 2000], flagged=flagged, **coverage
    )
    report_shares(
        "14 x 60, every metric limited", classifier, [60] * 14, 1, limits, flagged=flagged
    )
    report_shares(
        "3 x 60, 1 to 10 photos each", classifier, [60] * 3, 10, flagged=flagged, **coverage
    )
    report_shares("50 people in both groups, opposed", opposed, 50, flagged=flagged)
    for name, draw, mean in (
        ("normal", rng.normal, (2 / np.pi) ** 0.5),
        ("lognormal", rng.lognormal, np.exp(0.5)),
    ):
        for sizes in ([20, 800], [20, 20]):
            checks = {"flagged": flagged, "mae": covers("mae", mean)}
            report_shares(f"{name} errors, {sizes}", regression, sizes, draw, **checks)
    print("The first group truly at the limit of 0.8")
    at_limit = {"clear": first_is("clear"), "ratio": covers("selection_rate", 0.8, "ratio_ci")}
    for sizes, best in (([500, 500], 0.5), ([25, 2000], 0.95), ([2000, 12], 0.1)):
        report_shares(
            f"{sizes}, best rate {best}", selection, sizes, [0.8 * best, best], **at_limit
        )
    report_shares("7 x 300, best rate 0.5", selection, [300] * 7, [0.4] * 6 + [0.5], **at_limit)
    for sizes in ([20, 800], [800, 20]):
        arguments = sizes, rng.lognormal, [1.25, 1]
        report_shares(f"lognormal errors, {sizes}", regression, *arguments, clear=first_is("clear"))
    print("Flags on a real gap that is at or inside the limit")
    for ratio in (0.8, 0.85, 0.9):
        report_shares(
            f"2 x 1000, one at {ratio}", selection, [1000] * 2, [ratio / 2, 0.5], flagged=flagged
        )
    print("Power, with the best rate at 0.5")
    for count in (2, 7):
        for size in (100, 300, 1000):
            sizes, rates = [size] * count, [0.35] + [0.5] * (count - 1)
            report_shares(
                f"{count} x {size}, one at 0.7", selection, sizes, rates, hit=first_is("flagged")
            )
    for size in (300, 1000):
        report_shares(
            f"2 x {size}, equal", selection, [size] * 2, [0.5] * 2, clear=first_is("clear")
        )


if __name__ == "__main__":
    timings()
    error_rates()
