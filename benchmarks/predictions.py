"""Prints the figures of docs/predictions.md. Usage: python benchmarks/predictions.py"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

GROUPS = ["sex", "race"]
RACES = ["White", "Black", "Hispanic", "Asian", "Two or more", "Pacific", "Native", ""]
BOOTSTRAPS = 1000
COMMANDS = {
    "decisions": ["--decision", "hired"],
    "decisions, scores and labels": ["--decision", "hired", "--score", "score", "--label", "able"],
}


def applicants(n: int) -> pd.DataFrame:
    """Draw applicants of two sexes and seven races, one of which is scored lower."""
    rng = np.random.default_rng(0)
    race = rng.choice(RACES, n, p=[0.4, 0.18, 0.18, 0.12, 0.05, 0.02, 0.02, 0.03])
    merit = rng.normal(size=n)
    score = 50 + 10 * merit - 5 * (race == "Black")
    return pd.DataFrame(
        {
            "applicant_id": [f"A{i:07d}" for i in range(n)],
            "sex": rng.choice(["Male", "Female", ""], n, p=[0.5, 0.48, 0.02]),
            "race": race,
            "score": score.round(4),
            "hired": (score > 54).astype(int),
            "able": (merit + rng.normal(size=n) > 0).astype(int),
        }
    )


def time_command(table: Path, options: list[str]) -> str:
    """Time one command, from the start of Python to the last report."""
    line = [sys.executable, "-m", "auditor", "run", "--predictions", str(table), *options]
    line += ["--group", "sex", "--group", "race", "--out", str(table.with_suffix(""))]
    began = time.perf_counter()
    child = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, 3, 4):
        raise RuntimeError(f"Failed: {' '.join(line)}")
    wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return f"{wall:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB"


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def against_fairlearn(bootstraps: int) -> None:
    """Time both tools on one table. Fairlearn's time is scaled up to `BOOTSTRAPS`."""
    from fairlearn import metrics
    from sklearn.metrics import accuracy_score

    import auditor

    table = applicants(100_000)
    data = {"path": table, "groups": GROUPS, "decision": "hired", "label": "able"}
    config = {"model": {"source": "predictions"}, "data": data}
    auditor.audit(config)  # so that neither time includes imports
    ours = cpu_seconds(lambda: auditor.audit(config))
    print(f"auditor.audit, every metric: {ours:.2f} s of CPU")
    selection = {"selection": metrics.selection_rate}
    errors = {"tpr": metrics.true_positive_rate, "fpr": metrics.false_positive_rate}
    for rates in (selection, selection | errors | {"accuracy": accuracy_score}):
        once, resampled = (
            cpu_seconds(
                lambda rates=rates, n=n: metrics.MetricFrame(
                    metrics=rates,
                    y_true=table.able,
                    y_pred=table.hired,
                    sensitive_features=table[GROUPS],
                    n_boot=n,
                    ci_quantiles=n and [0.025, 0.975],
                    random_state=0,
                )
            )
            for n in (None, bootstraps)
        )
        theirs = once + (resampled - once) * BOOTSTRAPS / bootstraps
        print(f"MetricFrame, {', '.join(rates)}: {theirs:.0f} s, {theirs / ours:.0f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bootstraps", type=int, default=20, help="how many of Fairlearn's to run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for n in (1000, 1_000_000):
            applicants(n).to_csv(table := Path(folder, f"{n}.csv"), index=False)
            for name, options in COMMANDS.items():
                print(f"{n:,} rows, {name}: {time_command(table, options)}", flush=True)
    against_fairlearn(arguments.bootstraps)


if __name__ == "__main__":
    main()
