"""Sort keys that give the same order however the rows of a table are arranged."""

import hashlib
import re

import pandas as pd


def draw_order(keys: pd.Series, seed: int, purpose: str) -> pd.Series:
    """Return a seeded random sort key for each of `keys`. Each `purpose` gives another order."""
    salt = f"{seed}/{purpose}/"
    ranks = [hashlib.sha256(f"{salt}{key!a}".encode()).hexdigest() for key in keys.tolist()]
    return pd.Series(ranks, index=keys.index, dtype=object)


def natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that puts "2" before "10"."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]
