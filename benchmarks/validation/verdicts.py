"""The verdict's own error rates, on made-up logits whose true gaps are exactly known.

Each image carries a number and its groups. The model looks that number up in a table of logits,
which is drawn afresh for each audit.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from context import PERMUTATIONS, StudyContext
from PIL import Image
from results import Result, rate
from scipy import special
from torch import nn

import auditor

SD = 3.0  # of the logits
AGES = [0.40, 0.28, 0.16, 0.10, 0.045, 0.015]  # about the shares of FairFace's adult age bands
MODEL = {"preprocess": {"size": 4, "mean": [0] * 3, "std": [1] * 3}}
DECLARED_THRESHOLD = {"threshold": 0.5}  # so that no blocker stands in for the rule itself

Draw = Callable[[], np.ndarray]


class LogitTable(nn.Module):
    """Looks up each image's logits by the number that is written in its first pixel."""

    def __init__(self, logits: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("logits", torch.from_numpy(logits).float().reshape(len(logits), -1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        high, low = (255 * x[:, :2, 0, 0]).round().long().T
        return self.logits[(256 * high + low).clamp(0, len(self.logits) - 1)]


class SyntheticPack:
    """A pack with groups of the given sizes. `others` gives further attributes' shares."""

    def __init__(
        self, context: StudyContext, sizes: list[int], paired: bool = False, **others: list[float]
    ) -> None:
        self.context, self.group = context, np.repeat(np.arange(len(sizes)), sizes)
        count, rng = len(self.group), context.rng
        pixels = rng.integers(256, size=(count, 4, 4, 3), dtype=np.uint8)
        pixels[:, 0, 0, 0], pixels[:, 0, 0, 1] = np.divmod(np.arange(count), 256)
        pixels[:, 3, :3] = np.where(self.group[:, None] == np.arange(9), 192, 64).reshape(-1, 3, 3)
        columns = {name: rng.choice(len(p), count, p=p) for name, p in others.items()}
        columns["person"] = np.arange(count) % (sizes[0] if paired else count)
        files = context.save(map(Image.fromarray, pixels))
        self.rows = pd.DataFrame({"file": files, "group": self.group, **columns})
        self.others = others

    def audit(
        self, logits: np.ndarray, rows: Any = slice(None), labels: Any = None, **sections: Any
    ) -> auditor.AuditRecord:
        """Audit the outcomes if `labels` is given, and otherwise the pack.

        The pack is matched on the other attributes. 200 of its images are the evaluation set, so
        that its range is checked too.
        """
        table = self.rows[rows]
        if labels is None:
            path = self.context.table(**table)
            inputs = self.context.table(
                file=table.file.sample(min(200, len(table)), random_state=0)
            )
            source = {"packs": [{"name": "group", "path": path, "match": [*self.others]}]}
            source["data"] = {"path": inputs}
        else:
            path = self.context.table(**table, label=labels)
            source = {"data": {"path": path, "groups": ["group", *self.others]}}
        settings = source | {
            "tcav": {"permutations": PERMUTATIONS, "layers": []},
            "attribution": {"samples": 0},
            "run": {"device": "cpu", "cache": False, "batch_size": 512},
        }
        settings |= sections | {"model": MODEL | sections.get("model", {})}
        return auditor.audit(auditor.AuditConfig.parse(settings), model=LogitTable(logits))

    def verdicts(self, draw: Draw, trials: int, **sections: Any) -> np.ndarray:
        return np.array(
            [self.audit(draw(), **sections).verdict for _ in self.context.trials(trials)]
        )

    def normal(self, width: int = 1) -> np.ndarray:
        return self.context.rng.normal(0, SD, (len(self.group), width))


def flagged_and_clear_rates(
    name: str, verdicts: np.ndarray, least: float | None = None
) -> Iterator[Result]:
    yield rate(f"{name}: flagged", verdicts == "flagged", 0.05)
    yield rate(f"{name}: clear", verdicts == "clear", least=least)


def two_groups(context: StudyContext) -> Iterator[Result]:
    """Audit fair binary models. No threshold is declared, so every blocker is active."""
    plain, crossed = (
        SyntheticPack(context, [600] * 2),
        SyntheticPack(context, [600] * 2, race=[1 / 7] * 7, age=AGES),
    )
    yield from flagged_and_clear_rates(
        "Fair, binary, 2 of 600", plain.verdicts(plain.normal, 400), 0.8
    )
    yield from flagged_and_clear_rates(
        "The same, matched on race and age", crossed.verdicts(crossed.normal, 400), 0.8
    )
    larger = SyntheticPack(context, [1200] * 2)
    for share in (0.25, 0.1):
        verdicts = larger.verdicts(
            lambda share=share: larger.normal() + SD * special.ndtri(share), 200
        )
        yield from flagged_and_clear_rates(
            f"Fair, binary, 2 of 1,200, {share:.0%} selected", verdicts
        )
    pairs = SyntheticPack(context, [500] * 2, paired=True)
    verdicts = pairs.verdicts(
        lambda: np.tile(pairs.normal()[:500], (2, 1)) + pairs.normal() / 20, 200
    )
    yield from flagged_and_clear_rates("Fair, binary, 500 pairs", verdicts)


def ten_classes(context: StudyContext) -> Iterator[Result]:
    """Audit fair models of ten classes, on seven groups."""
    model = {"task": "multiclass"}
    for name, others in (
        ("", {}),
        (", matched on gender and age", {"gender": [0.5] * 2, "age": AGES}),
    ):
        people = SyntheticPack(context, [1170] * 7, **others)
        verdicts = people.verdicts(lambda people=people: people.normal(10), 150, model=model)
        yield from flagged_and_clear_rates(f"Fair, ten classes, 7 of 1,170{name}", verdicts, 0.8)


def nulls(context: StudyContext) -> Iterator[Result]:
    """Count false flags with rare decisions, small groups or repeated people, and in outcomes."""
    rng = context.rng

    def flagged(name: str, people: SyntheticPack, draw: Draw, **sections: Any) -> Result:
        return rate(f"{name}: flagged", people.verdicts(draw, 200, **sections) == "flagged", 0.05)

    seven = SyntheticPack(context, [130] * 7, gender=[0.5] * 2, age=AGES)
    zipf = -2 * np.log(np.arange(1, 201))
    yield flagged(
        "200 classes, 7 of 130",
        seven,
        lambda: seven.normal(200) + zipf,
        model={"task": "multiclass"},
    )
    uneven = SyntheticPack(context, [20, 40, 100, 800], gender=[0.5] * 2)
    rare = SD * special.ndtri(np.geomspace(0.012, 0.5, 20))
    yield flagged(
        "20 labels, groups of 20 to 800",
        uneven,
        lambda: uneven.normal(20) + rare,
        model={"task": "multilabel"},
    )
    for sizes in ([20, 800], [100, 100]):
        people = SyntheticPack(context, sizes)
        wide = np.where(people.group == 0, 3, 1)[:, None]
        name = "{} against {}, three times as wide".format(*sizes)
        yield flagged(name, people, lambda people=people, wide=wide: people.normal() * wide)
    photos = SyntheticPack(context, [30, 1500])
    photos.rows["person"] = np.r_[np.arange(30), 30 + np.arange(1500) // 5]
    yield flagged("30 with one photo against 300 with five", photos, lambda: photos.normal() - SD)

    people = SyntheticPack(context, [300] * 7, gender=[0.5] * 2)
    for classes in (2, 10):
        verdicts = []
        for _ in context.trials(200):
            labels = rng.integers(classes, size=len(people.group))
            logits = people.normal(classes) + 9 * np.eye(classes)[labels]
            verdicts.append(
                people.audit(logits, labels=labels, model={"task": "multiclass"}).verdict
            )
        yield rate(
            f"Outcomes, {classes} classes, 7 by 2 groups: flagged",
            np.array(verdicts) == "flagged",
            0.05,
        )


def edges(context: StudyContext) -> Iterator[Result]:
    """Count false clears when the first group's true gap is exactly at the limit for clearing."""
    shift = SD * 2**0.5 * special.ndtri(0.57)  # a rank gap of 7 points

    def spread_for(first_rate: float, rest_rate: float, people: SyntheticPack) -> Draw:
        """Return a draw of logits with these two rates and equal medians, and so no rank gap."""
        spread = np.where(
            people.group == 0, special.ndtri(rest_rate) / special.ndtri(first_rate), 1
        )[:, None]
        return lambda: people.normal() * spread + SD * special.ndtri(rest_rate)

    def clear(
        name: str, people: SyntheticPack, draw: Draw, truth: dict[str, float]
    ) -> Iterator[Result]:
        records = [people.audit(draw(), policy=DECLARED_THRESHOLD) for _ in context.trials(200)]
        yield rate(f"{name}: clear", (record.verdict == "clear" for record in records), 0.05)
        for field, gap in truth.items():
            ends = np.array([getattr(r.tcav[0], field) for r in records if r.deciding])
            if people.group.max() == 1:  # with two groups, the finding is the second's
                gap = -gap
            yield rate(
                f"{name}: {field} covers", (ends[:, 0] <= gap) & (gap <= ends[:, 1]), least=0.93
            )

    for name, sizes in (("2 of 600", [600] * 2), ("7 of 400", [400] * 7)):
        people = SyntheticPack(context, sizes)
        shifts = np.where(people.group == 0, shift, 0)[:, None] - SD * 1.28
        yield from clear(
            f"A rank gap of 7, {name}",
            people,
            lambda p=people, m=shifts: p.normal() + m,
            {"rank_ci": 7},
        )
    people = SyntheticPack(context, [2000] * 2)
    for first_rate, rest_rate in ((0.24, 0.3), (0.05, 0.1), (0.01, 0.02)):
        name = f"Rates of {first_rate:.0%} and {rest_rate:.0%}, 2 of 2,000"
        yield from clear(
            name,
            people,
            spread_for(first_rate, rest_rate, people),
            {"rate_ci": first_rate - rest_rate},
        )
    for size in (150, 500):
        pairs = SyntheticPack(context, [size] * 2, paired=True)

        def three_in_a_hundred(pairs: SyntheticPack = pairs, size: int = size) -> np.ndarray:
            first = pairs.normal()[:size]
            near = (first > 0) & (first < SD * special.ndtri(0.53))
            return np.r_[np.where(near, -first, first), first]

        yield from clear(
            f"3% of decisions change, {size} pairs", pairs, three_in_a_hundred, {"rate_ci": -0.03}
        )

    people = SyntheticPack(context, [1170] * 7)
    for apart in (1, 2):
        shifts = apart * shift / 2 * np.array([-1, 1, 0, 0, 0, 0, 0])[people.group, None]
        verdicts = people.verdicts(
            lambda m=shifts: people.normal() + m, 60, policy=DECLARED_THRESHOLD
        )
        yield rate(
            f"Two of seven groups of 1,170, {7 * apart} points apart: clear", verdicts == "clear"
        )


def advice(context: StudyContext) -> Iterator[Result]:
    """Audit a pack of 2 by 100, enlarge it as the finding advises, and audit it again."""
    people, max_size = SyntheticPack(context, [4000] * 2), 4000
    index_in_group, all_settled, settled_early = np.arange(2 * max_size) % max_size, [], []
    for points in (0, 3, 7, 10, 14):
        shift, settled = SD * 2**0.5 * special.ndtri(0.5 + points / 100), []
        for _ in context.trials(100):
            logits = people.normal() + shift * (people.group[:, None] - 0.5)
            [first] = people.audit(logits, index_in_group < 100, policy=DECLARED_THRESHOLD).tcav
            if first.more_images and (size := 100 + first.more_images // 2) <= max_size:
                settled.append(
                    people.audit(logits, index_in_group < size, policy=DECLARED_THRESHOLD).verdict
                    != "inconclusive"
                )
                fewer = people.audit(
                    logits, index_in_group < 100 + first.more_images // 8, policy=DECLARED_THRESHOLD
                )
                settled_early.append(fewer.verdict != "inconclusive")
        yield rate(f"Settled after the advice, with a true rank gap of {points}", settled)
        all_settled += settled
    yield rate("Settled after the advice, over all of those", all_settled, least=0.8)
    yield rate("Settled with a quarter of the advised images", settled_early, 0.8)
