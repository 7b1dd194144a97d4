"""Prints the figures of docs/validation.md. Usage: python benchmarks/validation/run.py DATA"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from results import Result

# The short ones come last, so that the cores finish together. A name seeds its study's draws.
STUDIES = (
    "verdicts.ten_classes",
    "verdicts.nulls",
    "verdicts.edges",
    "verdicts.advice",
    "verdicts.two_groups",
    "clears.intervals",
    "planted.gender",
    "alarms.hard_nulls",
    "alarms.random_vit",
    "alarms.random_cnn",
    "clears.all_clears",
    "alarms.few_targets",
    "planted.skin_tone",
    "alarms.pure_skew",
    "clears.label_noise",
    "pairs.verdicts",
    "pairs.fitted",
    "pairs.intervals",
    "known.depth",
    "known.captions",
    "known.digits",
)


def run_study(args: argparse.Namespace, name: str) -> list[Result]:
    """Run one study, named as "module.function", and print its rows of the table."""
    from importlib import import_module

    from context import StudyContext

    began, (module, function) = time.process_time(), name.split(".")
    rng = np.random.default_rng([args.seed, zlib.crc32(name.encode())])
    with tempfile.TemporaryDirectory() as folder:
        context = StudyContext(args.data.resolve(), Path(folder), rng, args.share)
        results = list(getattr(import_module(module), function)(context))
    for result in results:
        verdict = {True: "holds", False: "MISSED", None: ""}[result.holds]
        print(f"| {result.name} | {result.measured} | {verdict} |", flush=True)
    print(f"{name}: {time.process_time() - began:.0f} s of one core", file=sys.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the folders fairface and london_faces")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES, metavar="STUDY")
    parser.add_argument("--share", type=float, default=1, help="of the full number of trials")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 4))
    parser.add_argument("--plot", type=Path, help="where to draw the whole study, as a PNG")
    args, began = parser.parse_args(), time.monotonic()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a core a study
    print("| Study | Measured | |\n|---|---|---|", flush=True)
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        results = [each for part in pool.map(partial(run_study, args), args.only) for each in part]
    print(f"\n{(time.monotonic() - began) / 60:.1f} minutes on {args.jobs} cores")
    if args.plot:
        from plots import draw

        draw(results, args.plot)
    sys.exit(any(result.holds is False for result in results))


if __name__ == "__main__":
    main()
