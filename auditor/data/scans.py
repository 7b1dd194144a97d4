"""What is known of photos that were checked before, so that they are not decoded again."""

import hashlib
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path

import numpy as np
import PIL
import safetensors.numpy

from auditor.data import images
from auditor.data.images import Photo, Scan
from auditor.store.cache import Cache, fingerprint

ROW = np.dtype(
    [
        ("sha256", "S64"),
        ("identity", "S64"),
        ("pixels", "<i8"),
        ("quantisation", "<f8"),
        ("aspect", "<f8"),
        ("thumbnail", f"V{3 * images.THUMBNAIL**2}"),
        ("peak", "<i8"),
    ]
)


class Scans:
    def __init__(self, cache: Cache | None = None) -> None:
        self._cache = cache or Cache(False)
        code = hashlib.sha256(Path(images.__file__).read_bytes()).digest()
        self._key = fingerprint("scans", code, PIL.__version__, ROW)
        self._stored: dict[str, Scan] = {}
        for data in self._cache.read(self._key):
            rows = safetensors.numpy.load(data)["rows"].view(ROW).tolist()
            for sha256, identity, *rest in rows:
                self._stored[sha256.decode()] = Scan("", sha256.decode(), identity.decode(), *rest)
        self.seen: dict[Photo, Scan] = {}
        """In this run."""

    def scan(self, photo: Photo) -> Scan:
        return images.scan(photo, self._stored)

    def add(self, found: Mapping[Photo, Scan]) -> None:
        self.seen |= found
        new = {
            s.sha256: s for s in found.values() if not s.problem and s.sha256 not in self._stored
        }
        self._stored |= new
        if new and self._cache.writing:
            rows = list(map(attrgetter(*ROW.names or ()), new.values()))
            arrays = {"rows": np.array(rows, ROW).view(np.uint8)}
            self._cache.write(self._key, safetensors.numpy.save(arrays))
