"""Chooses the sample images by a seeded rule, so that nobody can cherry-pick them.

The rule sees groups, strata and errors. It never sees a map, or anyone's position on a concept.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd

from auditor.attribution.topics import SamplePool
from auditor.record.attribution import Topic


@dataclass(frozen=True)
class Pick:
    """One example that was chosen to illustrate a topic."""

    pair: int
    """Picks with the same number are shown side by side."""
    topic: Topic
    row: pd.Series
    simulated: bool

    @property
    def target(self) -> str:
        """The class to explain: the one wrongly predicted, if known, or else the topic's."""
        if self.row.wrong and self.row.predicted:
            return self.row.predicted
        return self.topic.target


def choose_samples(pools: Sequence[SamplePool], count: int) -> list[Pick]:
    """Pick up to `count` examples. Pools take turns to give one from each side of a topic."""
    picks: list[Pick] = []
    for turn, pool in product(range(count), pools):
        if len(picks) >= count:
            break
        rows = pool.rows
        for column in ("subject", "identity"):
            rows = rows[~rows[column].isin([pick.row[column] for pick in picks])]
        if pool.rows.wrong.any():  # errors on even turns, and right answers on odd ones
            rows = rows.sort_values("wrong", ascending=turn % 2 == 1, kind="stable")
        earlier = [pick for pick in picks if pick.topic in pool.topics]
        group_counts = Counter(pick.row.group for pick in earlier)
        topic = _next_topic(
            pool.topics, set(rows.group), group_counts, Counter(p.topic for p in earlier)
        )
        number = picks[-1].pair + 1 if picks else 1
        pair = _draw_pair(rows, topic, group_counts)
        picks += [Pick(number, topic, row, pool.simulated) for _, row in pair.iterrows()]
    return picks[:count]


def split_sides(rows: pd.DataFrame, topic: Topic) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of the topic's group, and those of the group or rest it is compared with."""
    in_versus = rows.group == topic.versus
    in_group = rows.group == topic.group
    others = (in_versus & ~in_group) if in_versus.any() else ~in_group
    return rows[in_group], rows[others]


def match_pairs(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Pair up rows of the two sides, by person or else by stratum. Nobody is in two pairs."""
    on_both_sides = set(first.subject) & set(second.subject)
    keyed = []
    for rows in (first.drop_duplicates("subject"), second.drop_duplicates("subject")):
        block = ("person " + rows.subject).where(
            rows.subject.isin(on_both_sides), "stratum " + rows.stratum
        )
        keyed.append(rows.set_index([block, block.groupby(block).cumcount()]))
    keys = keyed[0].index[keyed[0].index.isin(keyed[1].index)]
    return keyed[0].loc[keys], keyed[1].loc[keys]


def _next_topic(
    topics: list[Topic],
    groups_left: set[str],
    group_counts: Counter[str],
    topic_counts: Counter[Topic],
) -> Topic:
    """Choose each flagged topic once, and after that the topic of the group shown least."""

    def priority(topic: Topic) -> tuple[bool, bool, int, int]:
        due = topic.flagged and not topic_counts[topic]
        return (
            topic.group not in groups_left,
            not due,
            group_counts[topic.group],
            topic_counts[topic],
        )

    return min(topics, key=priority)


def _draw_pair(rows: pd.DataFrame, topic: Topic, group_counts: Counter[str]) -> pd.DataFrame:
    """Return a row from each side of the topic, or two from one side if the other is empty."""
    first, second = split_sides(rows, topic)
    if first.empty or second.empty:
        return (second if first.empty else first).drop_duplicates("subject").head(2)
    second = second[second.group == min(second.group.unique(), key=group_counts.__getitem__)]
    # Evaluation images have no strata, and a match on the person could pass over an error.
    pairs = (first, second) if rows.wrong.any() else match_pairs(first, second)
    return pd.concat([side.head(1) for side in (pairs if len(pairs[0]) else (first, second))])
