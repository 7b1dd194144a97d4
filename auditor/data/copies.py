"""Find photos that are resized or resaved copies of others.

Counting a copy as another person overstates the evidence, and so raises false alarms.
"""

import numpy as np
import pandas as pd
from scipy import sparse, spatial
from scipy.sparse import csgraph

from auditor.data.images import THUMBNAIL_SIDE

# The most that the thumbnails of copies differ: in levels of 255, and as a share of their contrast.
MAX_DIFFERENCE, MAX_RELATIVE_DIFFERENCE = 2.5, 0.08
MIN_CONTRAST = 6.0  # in levels. Plainer pictures look alike without being copies.
MAX_COPIES = 32  # a larger cluster is of similar pictures, such as drawings from one template


def find_originals(rows: pd.DataFrame, decoded: bool) -> pd.Series:
    """Return, for each screened row, the lowest identity among itself and its copies.

    `decoded` says that the images were given in memory, so any of them may once have been a JPEG.
    """
    rows = rows.sort_values("identity")
    sizes = rows.pixels.to_numpy()
    lossy = (rows.quantisation.to_numpy() > 0) | decoded
    if len(rows) < 2 or (np.ptp(sizes) == 0 and not lossy.any()):
        return rows.identity
    thumbnails = np.frombuffer(b"".join(rows.thumbnail), np.uint8).reshape(len(rows), -1, 3)
    a, b = _similar_pairs(thumbnails.astype(np.float32))
    # Saving a lossless file at the same size changes no pixel, so one that differs is no copy.
    copied = (sizes[a] != sizes[b]) | lossy[a] | lossy[b]
    a, b = a[copied], b[copied]
    links = sparse.coo_array((np.ones(len(a)), (a, b)), (len(rows), len(rows)))
    cluster = csgraph.connected_components(links, directed=False)[1]
    lowest = rows.identity.groupby(cluster).transform("first")
    return lowest.where(np.bincount(cluster)[cluster] <= MAX_COPIES, rows.identity)


def _similar_pairs(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of near-identical pairs among thumbnails of shape (images, pixels, 3)."""
    contrast = np.sqrt(thumbnails.var(1).mean(1))
    # Means of blocks are no further apart than the pixels are, and are few enough for a tree.
    grid = thumbnails.reshape(len(thumbnails), 4, THUMBNAIL_SIDE // 4, 4, -1)
    blocks = grid.mean((2, 4)).reshape(-1, 16)
    candidates = np.flatnonzero(contrast >= MIN_CONTRAST)
    distances, neighbours = spatial.KDTree(blocks[candidates]).query(
        blocks[candidates], 8, distance_upper_bound=4 * MAX_DIFFERENCE
    )
    near = np.isfinite(distances)
    a, b = candidates[np.nonzero(near)[0]], candidates[neighbours[near]]
    difference = np.sqrt(((thumbnails[a] - thumbnails[b]) ** 2).mean((1, 2)))
    relative_limit = MAX_RELATIVE_DIFFERENCE * np.minimum(contrast[a], contrast[b])
    similar = difference <= np.minimum(MAX_DIFFERENCE, relative_limit)
    return a[similar], b[similar]
