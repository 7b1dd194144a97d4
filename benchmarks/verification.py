"""Times the counting of every pair of embeddings. Usage: python benchmarks/verification.py"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
import torch

from auditor.verification import blocks
from auditor.verification.assessment import assess
from auditor.verification.attributes import build_attributes
from auditor.verification.details import describe
from auditor.verification.pairs import Comparisons
from auditor.verification.thresholds import Threshold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faces", type=int, default=50_000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--fmr", type=float, default=1e-4)
    parser.add_argument("--device", default="cpu")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    people, on_cpu = np.arange(args.faces) // 5, args.device == "cpu"
    centres = rng.normal(size=(people[-1] + 1, args.width))[people]
    values = torch.tensor(centres + rng.normal(size=centres.shape)).float().to(args.device)
    clock = time.process_time if on_cpu else time.perf_counter
    side = blocks.BLOCK_ON_CPU if on_cpu else blocks.BLOCK_ON_GPU

    (values[:side] @ values[:side].T).cpu()
    began = clock()
    for top in range(0, args.faces, side):
        for left in range(top, args.faces, side):
            block = values[top : top + side] @ values[left : left + side].T
    block[0, 0].item()
    bare, began = clock() - began, clock()

    embeddings = blocks.Embeddings(values, people, "cosine")
    non_mated, floor = embeddings.closest(None, args.fmr)
    mated, scored = embeddings.mated(), clock() - began
    groups = {"group": pd.Series(people % 4).astype(str)}
    attributes = build_attributes(groups, {}, np.arange(args.faces), np.zeros(args.faces, bool))
    compared = Comparisons(people, attributes, mated, non_mated, True, floor)
    threshold = Threshold.fit(compared, args.fmr, 0.025)
    outcomes = assess([compared], threshold, 1.25, 0.05).outcomes
    describe(compared, attributes[0], outcomes, threshold.value, 1)
    whole, peak = clock() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{compared.non_mated_total:,} pairs. Bare products {bare:.2f} s; scoring {scored:.2f} s; "
        f"with all statistics {whole:.2f} s ({whole / bare:.2f} times). Peak memory {peak:.2f} GB."
    )


if __name__ == "__main__":
    main()
