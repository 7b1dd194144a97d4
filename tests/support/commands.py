"""Running the product in a process of its own, and reading what it wrote."""

import os
import subprocess
import sys
from pathlib import Path


def python(*args, timeout=240):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    command = [sys.executable, *map(str, args)]
    return subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=timeout, check=False
    )


def contents(path):
    return {p.name: p.read_bytes() for p in path.iterdir() if p.is_file()}
