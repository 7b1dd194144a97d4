"""Joins the results that each rank computed for its share of the examples."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from auditor.data.examples import Example
from auditor.distributed import ProcessGroup
from auditor.inference.results import Arrays
from auditor.inference.rows import RowStore, chunks


def gather_arrays(process_group: ProcessGroup, own: Arrays, count: int) -> Arrays:
    """Return every rank's rows, back in the order of all `count` examples."""
    shares = process_group.gather(own)
    if len(shares) == 1:
        return shares[0]
    whole = {name: np.empty((count, *a.shape[1:]), a.dtype) for name, a in shares[0].items()}
    for rank, share in enumerate(shares):
        for name, array in share.items():
            whole[name][rank :: len(shares)] = array
    return whole


def exchange_rows(
    process_group: ProcessGroup,
    examples: Sequence[Example],
    stores: Mapping[str, RowStore],
    filled: Collection[str],
) -> None:
    """Copy this rank's rows of the `filled` stores to every other rank, a chunk at a time."""
    ranks = process_group.size
    if ranks == 1:
        return
    for run in chunks(range(0, len(examples), ranks), sum(s.width for s in stores.values())):
        part = examples[run[0] : run[-1] + ranks]
        own = {name: stores[name].get(process_group.share(part)) for name in filled}
        for rank, share in enumerate(process_group.gather(own)):
            for name, values in share.items():
                stores[name].put(part[rank::ranks], values)
