"""What a later audit needs, to be compared with this one."""

from collections.abc import Sequence

import numpy as np

from auditor.predictions.results import Results
from auditor.record import MIN_CLEAR, Outcome
from auditor.record.base import MIN_SHOWN
from auditor.record.batch import Moments, Scores
from auditor.record.replicates import ReplicatesByFinding
from auditor.stages.replicates import KeyedOutcomes, ReplicateBuilder
from auditor.store.secret import pairing_secret

MOST_PAIRED = 100_000  # rows. With more, pairing is slow, and a comparison has power without it.


def measure_replicates(results: Results, outcomes: Sequence[Outcome]) -> ReplicatesByFinding:
    """Return the replicates that let two audits of the same people be paired."""
    secret, ids = pairing_secret(), results.person_ids
    if not secret or ids is None or len(ids) > MOST_PAIRED:
        return {}
    keys, arguments = [secret + person for person in ids], results.arguments
    builder = ReplicateBuilder({None: keys}, results.task.two_sided)
    builder.add_outcomes(
        KeyedOutcomes(arguments["predictions"], arguments["groups"], keys, outcomes)
    )
    return builder.publish()


def summarise_scores(results: Results, seed: int) -> Scores | None:
    """Summarise one score of each person, for drift tests. None if there are too few."""
    if results.scores is None:
        return None
    scores, subjects = results.scores.values, results.arguments["subjects"]
    rows = np.flatnonzero(~np.isnan(scores))
    # Shuffled from the order of the scores, so that the order of the rows changes nothing.
    rows = np.random.default_rng(seed).permutation(rows[np.argsort(scores[rows])])
    subjects = subjects[rows]
    drawn = np.full(subjects.max() + 1, -1)
    drawn[subjects] = np.arange(len(rows))
    # A few people are left out, so that subtracting the groups' means singles nobody out.
    values = scores[rows[np.sort(drawn[drawn >= 0])[MIN_SHOWN:]]]
    if len(values) < MIN_CLEAR:
        return None
    return Scores(
        target="score",
        moments=Moments(people=len(values), mean=values.mean(), sd=values.std(ddof=1)),
        bands=[],
        effective_images=len(rows) ** 2 / (np.bincount(subjects) ** 2).sum(),
    )
