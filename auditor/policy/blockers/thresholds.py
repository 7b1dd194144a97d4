"""The fixed thresholds at which a problem starts to block a clear."""

from collections.abc import Sequence

# How much more of its people, as a share, one side may lose than the other.
MOST_UNEVEN_LOSS = 0.05
# A lost person's regression output could be of any size, so an even loss can hide a gap too. This
# share is about what a sample of 600 people can miss by chance.
MOST_REGRESSION_LOSS = 0.005
# A pack that covers less of the evaluation set than this gives only leads, and no flags.
LEAST_COVERAGE = 0.2
# The percentiles of the scores at which to try a threshold that the user did not declare.
THRESHOLD_PERCENTILES = (10, 90)
# The smallest standard deviation of a working model's log-odds.
LEAST_SPREAD = 0.05
# The largest share of the average photo that a guessed crop may cut off.
MOST_CROPPED = 0.1


def too_many_lost(shares: Sequence[float], regression: bool) -> bool:
    """Return whether the shares of people that two sides lost are enough to block a clear."""
    uneven = max(shares) - min(shares) > MOST_UNEVEN_LOSS
    return uneven or (regression and max(shares) > MOST_REGRESSION_LOSS)
