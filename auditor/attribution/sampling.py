"""Who is shown: drawn by a seeded rule, so that nobody can pick the telling ones.

The rule sees groups, strata and errors. It never sees a map, or anyone's position on a concept.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd

from auditor.attribution.topics import Source
from auditor.record.attribution import Topic


@dataclass(frozen=True)
class Pick:
    pair: int
    topic: Topic
    row: pd.Series
    simulated: bool

    @property
    def target(self) -> str:
        return (self.row.wrong and self.row.predicted) or self.topic.target


def choose(sources: Sequence[Source], wanted: int) -> list[Pick]:
    """Sources take turns. A turn draws one image from each side of a topic."""
    picks: list[Pick] = []
    for turn, source in product(range(wanted), sources):
        if len(picks) >= wanted:
            break
        rows = source.rows
        for column in ("subject", "identity"):
            rows = rows[~rows[column].isin([pick.row[column] for pick in picks])]
        if source.rows.wrong.any():  # errors on even turns, and right answers on odd ones
            rows = rows.sort_values("wrong", ascending=turn % 2 == 1, kind="stable")
        earlier = [pick for pick in picks if pick.topic in source.topics]
        shown = Counter(pick.row.group for pick in earlier)
        topic = _next(source.topics, set(rows.group), shown, Counter(p.topic for p in earlier))
        number = picks[-1].pair + 1 if picks else 1
        pair = _pair(rows, topic, shown)
        picks += [Pick(number, topic, row, source.simulated) for _, row in pair.iterrows()]
    return picks[:wanted]


def sides(rows: pd.DataFrame, topic: Topic) -> tuple[pd.DataFrame, pd.DataFrame]:
    named = rows.group == topic.versus
    own = rows.group == topic.group
    return rows[own], rows[(named if named.any() else ~own) & ~own]


def matched(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Row by row, one person on both sides or two of one stratum. Nobody is in two pairs."""
    both = set(first.subject) & set(second.subject)
    keyed = []
    for rows in (first.drop_duplicates("subject"), second.drop_duplicates("subject")):
        block = ("person " + rows.subject).where(rows.subject.isin(both), "stratum " + rows.stratum)
        keyed.append(rows.set_index([block, block.groupby(block).cumcount()]))
    keys = keyed[0].index[keyed[0].index.isin(keyed[1].index)]
    return keyed[0].loc[keys], keyed[1].loc[keys]


def _next(topics: list[Topic], left: set[str], shown: Counter[str], told: Counter[Topic]) -> Topic:
    """Each flagged topic once, and otherwise that of the group shown least."""

    def place(topic: Topic) -> tuple[bool, bool, int, int]:
        due = topic.flagged and not told[topic]
        return topic.group not in left, not due, shown[topic.group], told[topic]

    return min(topics, key=place)


def _pair(rows: pd.DataFrame, topic: Topic, shown: Counter[str]) -> pd.DataFrame:
    first, second = sides(rows, topic)
    if first.empty or second.empty:
        return (second if first.empty else first).drop_duplicates("subject").head(2)
    second = second[second.group == min(second.group.unique(), key=shown.__getitem__)]
    # Evaluation images have no strata, and a match on the person could pass over an error.
    pairs = (first, second) if rows.wrong.any() else matched(first, second)
    return pd.concat([side.head(1) for side in (pairs if len(pairs[0]) else (first, second))])
