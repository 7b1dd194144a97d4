"""Work done ahead of whoever needs it, on all cores."""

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
FORK_FROM = 1000  # images
SHARED_BYTES = 2e9
BURST = 16  # items


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, usable // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def in_chunks(
    work: Callable[[Sequence[T]], R], items: Sequence[T], size: int, *, pin: bool = False
) -> Generator[R, None, None]:
    """`work` on each run of `size` items, in order. `pin` is for tensors bound for a GPU."""
    chunks = [items[start : start + size] for start in range(0, len(items), size)]
    if cores() > THREADS and len(items) >= FORK_FROM and _can_fork():
        yield from _forked(work, chunks, pin)
    else:
        yield from ahead(work, chunks, min(cores(), THREADS))


def ahead(work: Callable[[T], R], items: Sequence[T], threads: int) -> Generator[R, None, None]:
    """`map` on threads, only a few items ahead, so that memory stays flat."""
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def in_bursts(work: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    """`map` on threads, taking turns with a caller whose own short steps use every core."""
    with ThreadPoolExecutor(cores()) as pool:
        for start in range(0, len(items), BURST):
            yield from list(pool.map(work, items[start : start + BURST]))


def _can_fork() -> bool:
    # Other systems spawn their workers, which would run the caller's script again. And tensors
    # come back through shared memory, of which a container may have only 64 MB.
    shared = Path("/dev/shm")
    return sys.platform == "linux" and shared.is_dir() and disk_usage(shared).free >= SHARED_BYTES


def _forked(work: Callable[[Any], Any], chunks: list[Any], pin: bool) -> Generator[Any, None, None]:
    import torch

    def attempt(chunk: Any) -> Any:
        try:
            return work(chunk)
        except ValueError as error:  # bad input, which DataLoader would wrap in a traceback
            return error

    with warnings.catch_warnings(action="ignore"):  # of forking beside threads; workers only decode
        results = iter(
            torch.utils.data.DataLoader(
                chunks,  # type: ignore[arg-type]
                batch_size=None,
                collate_fn=attempt,
                num_workers=min(cores() - 1, 32),
                pin_memory=pin,
                multiprocessing_context="fork",
                generator=torch.Generator(),  # or it would draw from the caller's
            )
        )
    for result in results:
        if isinstance(result, ValueError):
            raise result
        yield result
