"""Choose the classes to test, and the target examples whose gradients stand for each class.

The hidden layers' tests leave the target examples out of the packs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from auditor.config import TcavConfig
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.ordering import draw_order
from auditor.errors import InputError
from auditor.tasks.base import Task

MIN_TARGET_EXAMPLES = 20
DEFAULT_TARGETS, MAX_TARGETS = 3, 100  # classes


def named_classes(task: Task, config: TcavConfig, favourable: int | str | None) -> list[int] | None:
    """Return the classes that `targets` names, if it does, followed by the favourable one."""
    if config.targets is None or config.all_targets:
        return None
    classes = list(dict.fromkeys(map(task.index, config.targets)))
    if len(classes) > MAX_TARGETS:
        raise InputError(
            f"The limit is {MAX_TARGETS} targets. List fewer, or remove tcav.targets to test every "
            "class."
        )
    if favourable is not None and not task.two_sided:
        return list(dict.fromkeys([*classes, task.index(favourable)]))
    return classes


def traced_classes(
    task: Task, config: TcavConfig, favourable: int | str | None
) -> list[int] | None:
    """Return the classes to follow through hidden layers, or None if predictions must choose."""
    if named := named_classes(task, config, favourable):
        return named
    if favourable is not None:
        return [task.index(favourable)]
    if task.two_sided:
        return [1]  # the other class mirrors it
    return list(range(len(task.classes))) if len(task.classes) <= DEFAULT_TARGETS else None


@dataclass(frozen=True)
class TargetExamples:
    """One class's target examples, and the set that they were drawn from."""

    rows: pd.DataFrame
    origin: Literal["evaluation", "packs"]


class TargetPool:
    """Draws one example per person, by a seeded rule that ignores groups and the order of rows."""

    def __init__(
        self, packs: Sequence[Pack], data: ImageSet | None, wanted: int, seed: int
    ) -> None:
        self.wanted = wanted
        parts = [
            pack.used.assign(pack=True, costly=not (pack.edits or pack.terms)) for pack in packs
        ]
        parts += [data.used.assign(pack=False, costly=False)] if data else []
        rows = pd.concat(parts, ignore_index=True).assign(variant="")  # the original, not a variant
        rows["person"] = people_of(rows)
        # A pack of edited photos or texts loses nobody by their being drawn.
        rows["in_pack"] = rows.person.isin(rows.person[rows.costly])
        # People are ranked, not examples, or those with many would be drawn more often.
        rows["example_rank"] = draw_order(rows.identity, seed, "photo")
        rows["rank"] = draw_order(rows.groupby("person").identity.transform("min"), seed, "target")
        self.rows = rows.sort_values(["in_pack", "rank", "example_rank"])
        people = rows.person[rows.pack].nunique()
        self.max_from_packs = max(MIN_TARGET_EXAMPLES, min(wanted, people // 10))

    def draw(self, labels: Sequence[str] | None = None) -> TargetExamples:
        """Draw evaluation examples, with one of `labels` if given. If too few, use the packs."""
        rows = self.rows[~self.rows.pack]
        if labels is not None and (rows.label != "").any():
            rows = rows[rows.label.isin(labels)]
        rows = rows.drop_duplicates("person")
        if len(rows) < MIN_TARGET_EXAMPLES:
            rows = self.rows[self.rows.pack].drop_duplicates("person")
            return TargetExamples(rows.head(self.max_from_packs), "packs")
        # People who are also in a pack come last and are capped, since each is lost to those tests.
        rows = rows[rows.in_pack.cumsum() <= self.max_from_packs]
        return TargetExamples(rows.head(self.wanted), "evaluation")

    def held_out(self, drawn: Sequence[TargetExamples]) -> set[str]:
        """Return the identity of every example of the people who were drawn."""
        people = pd.concat([each.rows.person for each in drawn])
        return set(self.rows.identity[self.rows.person.isin(people)])


def people_of(rows: pd.DataFrame) -> np.ndarray:
    """Number the people, treating rows with the same content or subject as one person."""
    codes, names = pd.factorize(pd.concat([rows.identity, rows.subject]))
    contents, subjects = np.split(codes, 2)
    links = coo_array((np.ones(len(rows)), (contents, subjects)), shape=(len(names), len(names)))
    return csgraph.connected_components(links, directed=False)[1][contents]
