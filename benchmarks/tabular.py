"""Times an audit of boosted trees on a CSV file: python benchmarks/tabular.py ROWS [ROWS ...]"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import auditor


def applicants(count: int) -> pd.DataFrame:
    """Return rows with a sex and eleven numbers, of which the first is a proxy for it."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(count, 11)).round(3)).add_prefix("x")
    frame["sex"] = pd.Categorical(rng.choice(["female", "male"], count))
    frame["x0"] += frame.sex == "male"
    merit = frame.x0 + frame.x1 + 0.5 * (frame.sex == "male") + rng.logistic(size=count)
    return frame.assign(label=np.where(merit > 1, "yes", "no"))


def main() -> None:
    training = applicants(5000)
    model = HistGradientBoostingClassifier(random_state=0)
    model.fit(training.drop(columns="label"), training.label)
    for count in (100, *map(int, sys.argv[1:])):  # the first run pays for the imports
        with tempfile.TemporaryDirectory() as folder:
            applicants(count).to_csv(path := Path(folder) / "rows.csv", index=False)
            config = {"data": {"path": path, "groups": ["sex"]}, "policy": {"favourable": "yes"}}
            started = time.process_time()
            record = auditor.audit(config, model=model)
        seconds = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{count:,} rows: {seconds:.1f} CPU s, peak {peak:.1f} GB, {record!r}", flush=True)


if __name__ == "__main__":
    main()
