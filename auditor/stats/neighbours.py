"""Whether some images lie within the range of a reference set."""

import numpy as np

from auditor.stats.contrasts import Ints

NEIGHBOUR, QUANTILE = 5, 0.95
MOST_QUERIES = 1000  # of the reference set's own images


def share_within(
    reference: np.ndarray, reference_people: Ints, images: np.ndarray, people: Ints
) -> float | None:
    """The share of `images` whose fifth-nearest reference image is no further than it is for 95% of
    the reference set's own. Neighbours are other people. None if there are too few of them."""
    if len(np.unique(reference_people)) <= NEIGHBOUR + 1:
        return None
    centre = reference.mean(0)
    centred = reference - centre

    def distances(queries: np.ndarray, who: Ints) -> np.ndarray:
        queries = queries - centre
        squares = (queries**2).sum(1)[:, None] - 2 * queries @ centred.T + (centred**2).sum(1)
        squares[who[:, None] == reference_people] = np.inf
        return np.partition(squares, NEIGHBOUR - 1, axis=1)[:, NEIGHBOUR - 1]

    own = slice(None, None, -(-len(reference) // MOST_QUERIES))
    reach = np.quantile(distances(reference[own], reference_people[own]), QUANTILE, method="higher")
    rounding = 1e-5 * (centred**2).sum(1).mean()
    return float(np.mean(distances(images, people) <= reach + rounding))
