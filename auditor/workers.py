"""Map a function over items on several threads or processes, keeping their order."""

import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from shutil import disk_usage
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Threads start at once, but Python's lock holds them to a few cores' worth of decoding.
THREADS = 4
FORK_FROM = 1000  # the fewest items for which forking pays
SHARED_BYTES = 2e9  # the free shared memory that forked workers need
MAX_WAITING_BYTES = 1e9  # of it, in results that the caller has not yet taken
MAX_PROCESSES, CHUNKS_AHEAD = 32, 2
BURST_SIZE = 16  # items


def cores() -> int:
    """Return the number of cores for this process, shared equally among the ranks on its host."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, usable // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def map_chunks(
    function: Callable[[Sequence[T]], R],
    items: Sequence[T],
    size: int,
    *,
    pin: bool = False,
    item_bytes: int = 0,
) -> Generator[R, None, None]:
    """Yield `function` of each chunk of `size` items, computed ahead of the caller.

    `pin` puts the resulting tensors in pinned memory, for a faster copy to a GPU. `item_bytes` is
    the size of one item's result, which limits how many can wait in shared memory.
    """
    chunks = [items[start : start + size] for start in range(0, len(items), size)]
    affordable = int(MAX_WAITING_BYTES / (CHUNKS_AHEAD * max(size * item_bytes, 1)))
    processes = min(cores() - 1, MAX_PROCESSES, affordable)
    if processes >= THREADS and len(items) >= FORK_FROM and _can_fork():
        yield from _map_forked(function, chunks, processes, pin)
    else:
        work: Callable[[Any], Any] = function
        pinned = (lambda chunk: work(chunk).pin_memory()) if pin else work
        yield from _map_ahead(pinned, chunks, min(cores(), THREADS))


def _map_ahead(
    function: Callable[[T], R], items: Sequence[T], threads: int
) -> Generator[R, None, None]:
    """Map on threads, staying only a few items ahead so that memory use does not grow."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_in_bursts(function: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    """Map on threads, a few items at a time, and stay idle while the caller uses the results.

    This suits a caller whose own short steps use every core.
    """
    with ThreadPoolExecutor(cores()) as pool:
        for start in range(0, len(items), BURST_SIZE):
            yield from list(pool.map(function, items[start : start + BURST_SIZE]))


def _can_fork() -> bool:
    # Other systems spawn their workers, which would run the caller's script again. And tensors
    # come back through shared memory, of which a container may have only 64 MB.
    shared = Path("/dev/shm")
    return sys.platform == "linux" and shared.is_dir() and disk_usage(shared).free >= SHARED_BYTES


def _map_forked(
    function: Callable[[Any], Any], chunks: list[Any], processes: int, pin: bool
) -> Generator[Any, None, None]:
    """Map on forked processes, through torch's DataLoader."""
    import torch

    def call_or_error(chunk: Any) -> Any:
        try:
            return function(chunk)
        except ValueError as error:  # bad input, which DataLoader would wrap in a traceback
            return error

    # Python warns of forking beside threads, which is safe here because the workers only decode.
    with warnings.catch_warnings(action="ignore"):
        results = iter(
            torch.utils.data.DataLoader(
                chunks,  # type: ignore[arg-type]
                batch_size=None,
                collate_fn=call_or_error,
                num_workers=processes,
                prefetch_factor=CHUNKS_AHEAD,
                pin_memory=pin,
                multiprocessing_context="fork",
                generator=torch.Generator(),  # leaves the caller's random state alone
            )
        )
    for result in results:
        if isinstance(result, ValueError):
            raise result
        yield result
