"""A nearest-neighbour check of whether some examples lie within the range of a reference set."""

from math import ceil

import numpy as np

from auditor.stats.contrasts import Ints

K_NEAREST, QUANTILE = 5, 0.95
MAX_CALIBRATION = 1000  # reference examples whose own distances set the radius


def share_within(
    reference: np.ndarray, reference_people: Ints, features: np.ndarray, people: Ints
) -> float | None:
    """Return the share of the rows of `features` that are within the range of `reference`.

    A row is within range if its fifth-nearest reference example is no further away than it is for
    95% of the reference set itself. Only other people count as neighbours, and the result is None
    if the reference set has too few of them.
    """
    if len(np.unique(reference_people)) <= K_NEAREST + 1:
        return None
    centre = reference.mean(0)
    centred = reference - centre

    def squared_distances(queries: np.ndarray, query_people: Ints) -> np.ndarray:
        queries = queries - centre
        squares = (queries**2).sum(1)[:, None] - 2 * queries @ centred.T + (centred**2).sum(1)
        squares[query_people[:, None] == reference_people] = np.inf
        return np.partition(squares, K_NEAREST - 1, axis=1)[:, K_NEAREST - 1]

    step = ceil(len(reference) / MAX_CALIBRATION)
    calibration = squared_distances(reference[::step], reference_people[::step])
    radius = np.quantile(calibration, QUANTILE, method="higher")
    rounding = 1e-5 * (centred**2).sum(1).mean()
    return float(np.mean(squared_distances(features, people) <= radius + rounding))
