"""The processes that torchrun started for one audit. Alone, a process is a team of one.

Every rank runs the whole audit, but reads and scores only its share of the images. So all of them
hold the same results, and rank 0 writes them.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from auditor.errors import InputError

T = TypeVar("T")


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_rank_zero() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    group: Any = None

    def share(self, items: Sequence[T]) -> Sequence[T]:
        # Not DistributedSampler, which pads the last share with repeats.
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Each rank's value, by rank."""
        if self.size == 1:
            return [value]
        from torch import distributed

        values = [value] * self.size
        distributed.all_gather_object(values, value, self.group)
        return values

    def agree(self, what: str, value: object) -> None:
        if any(other != value for other in self.gather(value)):
            raise InputError(
                f"The ranks do not have the same {what}. Give every host the same files."
            )


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def init_distributed() -> Iterator[ProcessGroup]:
    if not under_torchrun() or os.environ["WORLD_SIZE"] == "1":
        yield SINGLE_PROCESS
        return
    from torch import distributed

    # Results cross between ranks once a pass, from host memory, so gloo serves GPUs too.
    ours = not distributed.is_initialized()
    if ours:
        distributed.init_process_group("gloo")
    group = distributed.new_group(backend="gloo")
    try:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
        rank, size, local_rank = (int(os.environ[name]) for name in names)
        yield ProcessGroup(rank, size, local_rank, group)
    finally:
        distributed.destroy_process_group(None if ours else group)
