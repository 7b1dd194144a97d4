"""Remember the scans of photos, so that later audits need not decode them again."""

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

SCAN_DTYPE = np.dtype(
    [
        ("sha256", "S64"),
        ("identity", "S64"),
        ("pixels", "<i8"),
        ("quantisation", "<f8"),
        ("aspect", "<f8"),
        ("thumbnail", f"V{3 * images.THUMBNAIL_SIDE**2}"),
        ("peak", "<i8"),
    ]
)


class ScanCache:
    """The scans from this run and from the cache. They are stored by the hash of each file."""

    def __init__(self, cache: Cache | None = None) -> None:
        self._cache = cache or Cache(False)
        decoder_hash = hashlib.sha256(Path(images.__file__).read_bytes()).digest()
        self._key = fingerprint("scans", decoder_hash, PIL.__version__, SCAN_DTYPE)
        self._stored: dict[str, Scan] = {}
        for data in self._cache.read(self._key):
            rows = safetensors.numpy.load(data)["rows"].view(SCAN_DTYPE).tolist()
            for sha256, identity, *rest in rows:
                self._stored[sha256.decode()] = Scan("", sha256.decode(), identity.decode(), *rest)
        self.seen: dict[Photo, Scan] = {}
        """The photos that have been scanned in this run."""

    def scan(self, photo: Photo) -> Scan:
        """Return a photo's scan, and decode it only if its bytes have not been seen before."""
        return images.scan(photo, self._stored)

    def add(self, scans: Mapping[Photo, Scan]) -> None:
        """Remember these scans, and write the new ones of usable photos to the cache."""
        self.seen |= scans
        new = {
            s.sha256: s for s in scans.values() if not s.problem and s.sha256 not in self._stored
        }
        self._stored |= new
        if new and self._cache.writing:
            as_row = attrgetter(*(SCAN_DTYPE.names or ()))
            rows = [as_row(scan) for scan in new.values()]
            arrays = {"rows": np.array(rows, SCAN_DTYPE).view(np.uint8)}
            self._cache.write(self._key, safetensors.numpy.save(arrays))
