"""Divide one audit among the processes that torchrun started.

Every rank runs the whole audit, but takes only its share of the images and of the permutations.
So all of them hold the same results, and rank 0 writes them.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar

from auditor.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    Arrays = dict[str, np.ndarray]

T = TypeVar("T")

# A rank with a warm cache waits for one that runs all its images. One that dies is noticed at once.
TIMEOUT = timedelta(days=7)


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

    def gather(self, arrays: "Arrays") -> "list[Arrays]":
        """Return the named `arrays` of every rank, in order of rank."""
        if self.size == 1:
            return [arrays]
        from safetensors.numpy import load, save

        return [*map(load, self._gather_bytes(save({n: a.copy() for n, a in arrays.items()})))]

    def gather_json(self, value: T, kind: Any) -> list[T]:
        """Return the `value` of every rank, which must be of the type `kind`."""
        if self.size == 1:
            return [value]
        from pydantic import ConfigDict, TypeAdapter

        config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
        adapter = TypeAdapter(kind, config=config)
        return [*map(adapter.validate_json, self._gather_bytes(adapter.dump_json(value)))]

    def check_same(self, what: str, value: object) -> None:
        """Raise InputError unless every rank has the same `value`, which `what` names."""
        if self.size > 1 and len({*self._gather_bytes(sha256(repr(value).encode()).digest())}) > 1:
            raise InputError(
                f"The ranks do not have the same {what}. Give every host the same files."
            )

    def _gather_bytes(self, data: bytes) -> list[bytes]:
        """Exchange plain tensors. torch's own way unpickles what it receives, which runs code."""
        import torch
        from torch import distributed

        sizes = [torch.tensor(len(data)) for _ in range(self.size)]
        distributed.all_gather(sizes, torch.tensor(len(data)), self.torch_group)
        padded = torch.frombuffer(bytearray(data.ljust(int(max(sizes)))), dtype=torch.uint8)
        received = [torch.empty_like(padded) for _ in sizes]
        distributed.all_gather(received, padded, self.torch_group)
        return [each[:size].numpy().tobytes() for each, size in zip(received, sizes, strict=True)]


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
        distributed.init_process_group("gloo", timeout=TIMEOUT)
    group = distributed.new_group(backend="gloo", timeout=TIMEOUT)
    try:
        yield ProcessGroup(
            rank=int(os.environ["RANK"]),
            size=int(os.environ["WORLD_SIZE"]),
            local_rank=int(os.environ["LOCAL_RANK"]),
            torch_group=group,
        )
    finally:
        distributed.destroy_process_group(None if started_here else group)
