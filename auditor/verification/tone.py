"""Measures how far skin tone alone moves a face from itself."""

import numpy as np
import pandas as pd
from scipy import special
from torch import Tensor

from auditor.record import MIN_TESTED
from auditor.record.verification import ToneShift
from auditor.stats.proportions import wilson_interval
from auditor.verification.blocks import Embeddings
from auditor.verification.settings import Matching


def tone_shift(
    rows: pd.DataFrame, values: Tensor, matching: Matching, alpha: float
) -> ToneShift | None:
    """Compare each face's darker version with its lighter one. None if there are too few faces."""
    assert matching.threshold is not None
    faces = rows.assign(place=np.arange(len(rows))).drop_duplicates(["subject", "variant"])
    versions = faces.pivot(index="subject", columns="variant", values="place").dropna()
    if (people := len(versions)) < MIN_TESTED:
        return None
    darker, lighter = versions.to_numpy(int).T
    embeddings = Embeddings(values, np.arange(len(rows)), matching.distance)
    own = embeddings.score(darker, lighter).scores
    strangers = embeddings.score(darker, np.roll(lighter, 1)).scores
    mean, unmatched = matching.sign * own.mean(), int((own < matching.threshold).sum())
    margin = special.stdtrit(people - 1, 1 - alpha / 2) * own.std(ddof=1) / np.sqrt(people)
    low, high = wilson_interval(np.asarray(unmatched / people), people, alpha / 2)
    return ToneShift(
        people=people,
        mean=mean,
        ci=(mean - margin, mean + margin),
        strangers=matching.sign * strangers.mean(),
        unmatched=unmatched,
        unmatched_ci=(float(low), float(high)),
    )
