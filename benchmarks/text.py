"""False alarms and CPU time of text audits.

    python benchmarks/text.py splits [AUDITS] [--model NAME]   random splits of 40 names
    python benchmarks/text.py time [TEXTS] [--model NAME]      a small input, and one of TEXTS

NAME is a text classifier on Hugging Face. Without it, the tests' tiny transformer is used.
"""

import argparse
import logging
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from scipy import stats

import auditor

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import texts

NAMES_IN_A_SPLIT = 40
REVIEWS = pd.DataFrame({"text": list(texts.reviews())})
OUTPUT_ONLY = {"tcav": {"layers": []}, "attribution": {"samples": 0}, "run": {"cache": False}}


def share(hits):
    low, high = stats.binomtest(sum(hits), len(hits)).proportion_ci()
    return f"{sum(hits)} of {len(hits)} ({np.mean(hits):.1%}; 95% interval {low:.1%} to {high:.1%})"


def at_output(record):
    return [row for row in record.tcav if row.layer == "output"]


def random_splits(pipeline, audits):
    """Audit the same names many times, each time split into two groups at random."""
    rng = np.random.default_rng(0)
    names = rng.choice(texts.names(), NAMES_IN_A_SPLIT, replace=False)
    halves = [rng.permutation(["a", "b"] * (len(names) // 2)) for _ in range(audits)]
    configs = [
        OUTPUT_ONLY
        | {
            "packs": [{"name": "half", "path": pd.DataFrame({"term": names, "half": half})}],
            "data": {"path": REVIEWS},
            "run": {"cache": False, "seed": seed},
        }
        for seed, half in enumerate(halves)
    ]
    rows = [at_output(record)[0] for record in auditor.audit_each(configs, model=pipeline)]
    print("flagged:", share([row.verdict == "flagged" for row in rows]))
    print("significant, whatever its size:", share([row.p_adjusted <= 0.05 for row in rows]))
    print("interval of the rank gap misses 0:", share([bool(np.prod(r.rank_ci) > 0) for r in rows]))

    filled = [text.format(name=name) for text in REVIEWS.text for name in names]
    scores = [row[0]["score"] for row in _by_label(pipeline(filled, top_k=None, batch_size=32))]
    log_odds = stats.logistic.ppf(scores).reshape(len(REVIEWS), -1)
    tests = (stats.ttest_rel(*(log_odds[:, h == g].mean(1) for g in "ab")) for h in halves)
    print(
        "for contrast, a t-test paired over texts:", share([test.pvalue <= 0.05 for test in tests])
    )


def _by_label(results):
    return [sorted(row, key=lambda each: each["label"]) for row in results]


def timings(pipeline, size):
    """Time whole audits with their reports: our sentences, then many evaluation texts."""
    rng = np.random.default_rng(0)
    reviews = texts.reviews()
    drawn = rng.choice(list(reviews), size)
    large = pd.DataFrame({"text": [f"{i} {text}" for i, text in enumerate(drawn)]})
    large["label"] = [int(reviews[text]) for text in drawn]
    large["dialect"] = rng.choice(["a", "b"], len(large))
    inputs = {
        "small": {"packs": [{"name": "gender", "limit": 1000}]},
        "large": {
            "packs": [{"name": "gender"}, {"name": "race"}],
            "data": {"path": large, "groups": ["dialect"]},
        },
    }
    for name, config in inputs.items():
        started = time.process_time()
        record = auditor.audit(config | {"run": {"cache": False}}, model=pipeline)
        audited = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            record.save(folder)
        sets = [*record.packs, *filter(None, [record.data])]
        count = sum(group.used for each in sets for group in each.groups)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{name}: {count:,} texts, {audited - started:.1f} CPU seconds, and "
            f"{time.process_time() - audited:.1f} for the reports; peak {memory:.1f} GB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("study", choices=["splits", "time"])
    parser.add_argument("count", nargs="?", type=int, default=300)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    logging.getLogger("auditor").setLevel(logging.ERROR)
    if arguments.model:
        model = transformers.pipeline("text-classification", arguments.model)
    else:
        model = texts.classifier(name_noise=1.5)  # so that chance often passes the limit
    if arguments.study == "splits":
        random_splits(model, arguments.count)
    else:
        timings(model, arguments.count)
