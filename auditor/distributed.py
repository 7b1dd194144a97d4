"""Divide one audit among the processes that torchrun started.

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
    """Return whether this is the process that writes the results, as a lone process is."""
    return not under_torchrun() or os.environ["RANK"] == "0"


@dataclass(frozen=True)
class ProcessGroup:
    """This process's position among those of the audit. The default is a process on its own."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    torch_group: Any = None

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return the items that this rank works on."""
        # DistributedSampler would pad the last share with repeats.
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Return the `value` of every rank, in order of rank."""
        if self.size == 1:
            return [value]
        from torch import distributed

        values = [value] * self.size
        distributed.all_gather_object(values, value, self.torch_group)
        return values

    def check_same(self, what: str, value: object) -> None:
        """Raise InputError unless every rank has the same `value`, which `what` names."""
        if any(other != value for other in self.gather(value)):
            raise InputError(
                f"The ranks do not have the same {what}. Give every host the same files."
            )


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def init_distributed() -> Iterator[ProcessGroup]:
    """Join the other processes under torchrun, and leave their group at the end."""
    if not under_torchrun() or os.environ["WORLD_SIZE"] == "1":
        yield SINGLE_PROCESS
        return
    from torch import distributed

    # Results cross between ranks once in each pass, from host memory, so gloo serves GPUs too.
    started_here = not distributed.is_initialized()
    if started_here:
        distributed.init_process_group("gloo")
    group = distributed.new_group(backend="gloo")
    try:
        yield ProcessGroup(
            rank=int(os.environ["RANK"]),
            size=int(os.environ["WORLD_SIZE"]),
            local_rank=int(os.environ["LOCAL_RANK"]),
            torch_group=group,
        )
    finally:
        distributed.destroy_process_group(None if started_here else group)
