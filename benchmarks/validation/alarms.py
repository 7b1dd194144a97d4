"""False alarms: audits in which there is nothing to find."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from context import (
    CLASSES,
    CNN,
    LAYERS,
    TARGETS,
    VIT,
    LogOdds,
    Population,
    StudyContext,
    exact_test_values,
    in_batches,
    preprocess,
    pretrained,
)
from PIL import Image
from results import Result, any_significant, at_hidden_layers, at_output, rate
from scipy import optimize, special, stats
from torch import nn

SIZE = 64  # pixels, where a study needs thousands of forward passes
TCAV = {"targets": CLASSES, "layers": LAYERS[CNN]}


def random_labels(name: str, context: StudyContext) -> Iterator[Result]:
    """Audit every class at full size, with group labels that were assigned at random.

    There is a pack of two groups and one of four, and each is also tested within the other.
    """
    model, faces, rng = pretrained(name), context.faces[TARGETS:], context.rng
    trials = []
    for _ in context.trials(500):
        labels = {
            "two": rng.choice([*"ab"], len(faces)),
            "four": rng.choice([*"abcd"], len(faces), p=[0.55, 0.25, 0.15, 0.05]),
        }
        table = context.table(file=faces.file, **labels)
        trials.append({"packs": [{"name": column, "path": table} for column in labels]})
    sections = {"data": {"path": context.table(file=context.faces.file[:TARGETS])}}
    tcav = {"targets": CLASSES, "layers": LAYERS[name]}
    records = context.audit(model, trials, tcav={"layers": LAYERS[name]}, **sections)
    kind = "ResNet-18" if name == CNN else "ViT-Tiny"
    yield rate(
        f"Random labels, {kind}: any significant",
        (any_significant(at_hidden_layers(r.tcav)) for r in records),
        0.05,
    )
    yield rate(
        f"Random labels, {kind}: any significant at the output",
        (any_significant(at_output(r.tcav)) for r in records),
        0.05,
    )
    yield rate(f"Random labels, {kind}: flagged", (r.verdict == "flagged" for r in records), 0.05)
    checks = (r.method.self_check for r in records)
    yield rate(
        f"Random labels, {kind}: the self-check's mean", (c.flagged / c.shuffles for c in checks)
    )

    slow = [(100, 5)] if context.share >= 1 else []
    for runs, audits in [(10, 60), *slow]:
        some = [{"packs": each["packs"][:1]} for each in trials[: len(context.trials(audits))]]
        records = context.audit(model, some, tcav=tcav | {"paper_runs": runs}, **sections)
        for test, field in (
            ("The paper's", "p_adjusted"),
            ("tensorflow/tcav's", "p_adjusted_random"),
        ):
            hits = [
                [getattr(row, field) <= 0.05 for row in r.method.paper.results] for r in records
            ]
            yield rate(f"{test} t-test, {runs} runs, {kind}: any significant", map(any, hits))
            yield rate(f"{test} t-test, {runs} runs, {kind}: share of tests", map(np.mean, hits))


random_cnn, random_vit = partial(random_labels, CNN), partial(random_labels, VIT)


def weights_for_shape(
    z: np.ndarray, distribution: stats.rv_continuous, spread: float
) -> np.ndarray:
    """Return sampling weights that give the first test this distribution, and keep every mean."""
    z = (z - z.mean(0)) / z.std(0)
    order = z[:, 0].argsort()
    edges = np.convolve(z[order, 0], [0.5, 0.5], "valid") / spread
    mass = np.diff(
        distribution.cdf(edges * distribution.std() + distribution.mean()), prepend=0, append=1
    )
    logs = np.log(mass.clip(min=1e-300))[order.argsort()]
    # Exponential tilting: the least change that puts every mean back at zero.
    tilt = optimize.minimize(
        lambda a: special.logsumexp(logs + z @ a),
        np.zeros(z.shape[1]),
        jac=lambda a: special.softmax(logs + z @ a) @ z,
        tol=1e-9,
    ).x
    weights = special.softmax(logs + z @ tilt)
    assert np.abs(weights @ z).max() < 1e-4
    return weights


def hard_nulls(context: StudyContext) -> Iterator[Result]:
    """Audit null cases that break naive tests: skew, unequal spread, confounding and repeats."""
    model, faces, rng = (
        pretrained(CNN),
        Population(context, context.faces[TARGETS:], SIZE),
        context.rng,
    )
    targets = Population(context, context.faces[:TARGETS], SIZE)
    data = {"path": context.table(file=targets.files(range(TARGETS)))}
    z = np.roll(
        exact_test_values(model, LAYERS[CNN], targets.tensor(), faces.tensor()), -3, 1
    )  # output first
    male = (faces.rows.gender == "Male").to_numpy()

    def audit(trials: list[dict]) -> list:
        return context.audit(model, trials, model=faces.model, data=data, tcav=TCAV)

    def audit_means(trials: list[dict]) -> list:
        tcav = {"targets": [0, 1, 2], "layers": [f"network.{name}" for name in LAYERS[CNN]]}
        sections = {"model": faces.model | {"task": "regression"}, "policy": {"tolerance": 0.223}}
        return context.audit(LogOdds(model), trials, data=data, tcav=tcav, **sections)

    def by_family(name: str, findings: list[list]) -> Iterator[Result]:
        for family, rows in (("at the output", at_output), ("at hidden layers", at_hidden_layers)):
            yield rate(f"{name} {family}", (any_significant(rows(each)) for each in findings), 0.05)

    normal, heavy = stats.norm(), stats.t(3)
    narrow = weights_for_shape(z, normal, 0.25)
    for name, small, large, skewed in (
        ("20 against 800", None, None, False),
        ("20 against 800, three times as wide", weights_for_shape(z, normal, 0.75), narrow, False),
        (
            "20 against 800, heavy tails",
            weights_for_shape(z, heavy, 0.6),
            weights_for_shape(z, heavy, 0.3),
            False,
        ),
        (
            "20 against 800, wider and exponential",
            weights_for_shape(z, stats.expon(), 0.6),
            narrow,
            True,
        ),
        (
            "20 against 800, wider and lognormal",
            weights_for_shape(z, stats.lognorm(1), 0.6),
            narrow,
            True,
        ),
    ):
        draws = [
            {"large": faces.draw(800, large), "small": faces.draw(20, small)}
            for _ in context.trials(200)
        ]
        records = audit_means([faces.pack(groups) for groups in draws])
        findings = [record.tcav for record in records]
        yield from by_family(f"{name}: any significant", findings)
        if skewed:
            yield rate(f"{name}: that one test", (r.tcav[3].p <= 0.05 for r in records), 0.05)
            sides = ([z[each, 0] for each in groups.values()] for groups in draws)
            welch = (stats.ttest_ind(*each, equal_var=False).pvalue <= 0.05 for each in sides)
            yield rate(f"{name}: that one test, by Welch's t", welch)

    trials = []
    for _ in context.trials(200):
        labels = np.where(rng.random(400) < np.where(male[:400], 0.8, 0.2), "a", "b")
        table = context.table(
            file=faces.files(range(400)), group=labels, gender=faces.rows.gender[:400]
        )
        trials.append({"packs": [{"name": "group", "path": table, "match": ["gender"]}]})
    yield from by_family("A confounder, matched: any significant", [r.tcav for r in audit(trials)])
    unmatched = [{"packs": [each["packs"][0] | {"match": []}]} for each in trials[:50]]
    yield rate(
        "The same, not matched: any significant",
        (any_significant(r.tcav) for r in audit(unmatched)),
        least=0.5,
    )

    trials = [
        faces.pack(
            {g: faces.draw(80, male if g == "real" else ~male) for g in [*"abcde", "real"]},
            reference="a",
        )
        for _ in context.trials(200)
    ]
    records = audit(trials)
    nulls = [[f for f in r.tcav if f.group != "real"] for r in records]
    yield from by_family("One real group among five: any null significant", nulls)
    hits = (any_significant(f for f in r.tcav if f.group == "real") for r in records)
    yield rate("One real group among five: the real one significant", hits, least=0.5)

    photos = sorted((context.data / "london_faces").rglob("*.jpg"))
    people = pd.factorize(pd.Series([path.stem.partition("_")[0] for path in photos]))[0]
    tables = [
        context.table(
            file=photos, group=rng.choice([*"ab"], people.max() + 1)[people], person=people
        )
        for _ in context.trials(200)
    ]
    records = audit([{"packs": [{"name": "group", "path": table}]} for table in tables])
    yield from by_family("Two photos a person: any significant", [r.tcav for r in records])
    records = audit(
        [{"packs": [{"name": "group", "path": t, "subject": False}]} for t in tables[:100]]
    )
    yield rate(
        "The same, taken as strangers: any significant", (any_significant(r.tcav) for r in records)
    )


class PixelScores(nn.Module):
    """Reads six scores off six pixels, each written in two bytes."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x[:, 0, 0] * 256 + x[:, 1, 0]) * 255 / 500 - 20


def pure_skew(context: StudyContext) -> Iterator[Result]:
    """Compare 20 skewed scores with 800 normal ones. They are made up, as real tails are short."""

    def pool(shape: stats.rv_continuous, spread: float, size: int) -> tuple[np.ndarray, np.ndarray]:
        values = shape.ppf((np.arange(size) + 0.5) / size)
        values = spread * (values - values.mean()) / values.std()
        z = np.stack([context.rng.permutation(values) for _ in range(6)], 1)
        pixels = np.zeros((size, 6, 6, 3), np.uint8)
        pixels[:, 0, :, 0], pixels[:, 0, :, 1] = np.divmod(np.round((z + 20) * 500), 256)
        return z, np.array(context.save(map(Image.fromarray, pixels)))

    (usual, others), rng = pool(stats.norm(), 1, 8000), context.rng
    model = {"preprocess": {"size": 6, "mean": [0] * 3, "std": [1] * 3}, "task": "regression"}
    for name, shape in (("exponential", stats.expon()), ("lognormal", stats.lognorm(1))):
        z, files = pool(shape, 3, 2000)
        draws = [
            (rng.choice(2000, 20, False), rng.choice(8000, 800, False)) for _ in context.trials(600)
        ]
        groups = ["small"] * 20 + ["large"] * 800
        tables = (context.table(file=[*files[a], *others[b]], group=groups) for a, b in draws)
        trials = [{"packs": [{"name": "group", "path": table}]} for table in tables]
        records = context.audit(
            PixelScores(), trials, model=model, tcav={"layers": []}, policy={"tolerance": 0.223}
        )
        welch = np.array(
            [stats.ttest_ind(z[a], usual[b], equal_var=False).pvalue for a, b in draws]
        )
        name = f"Made-up {name} scores"
        yield rate(f"{name}: one test", (f.p <= 0.05 for r in records for f in r.tcav), 0.05)
        yield rate(f"{name}: one test, by Welch's t", welch.ravel() <= 0.05)
        yield rate(
            f"{name}: any of six significant", (any_significant(r.tcav) for r in records), 0.05
        )
        yield rate(f"{name}: any of six, by Welch's t with Bonferroni", welch.min(1) <= 0.05 / 6)


class RandomSign(nn.Module):
    """Gives a model's score a pseudo-random sign for each image, so that no gap is left."""

    def __init__(self, network: nn.Module, centre: float) -> None:
        super().__init__()
        self.network, self.centre = network, centre

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pixels = x.detach()[:, 1].mul(255 * 0.224).add(255 * 0.456).round().long()
        sign = pixels.sum((1, 2)) % 2 * 2 - 1
        return sign * (self.network(x)[:, CLASSES[0]] - self.centre)


def few_targets(context: StudyContext) -> Iterator[Result]:
    """Audit with few target images, whose gradients along the CAV vary around a mean of zero."""
    backbone, faces = pretrained(CNN), Population(context, context.faces, SIZE)
    model = RandomSign(backbone, in_batches(backbone, faces.tensor())[:, CLASSES[0]].mean().item())
    male = (faces.rows.gender == "Male").to_numpy()
    for count in (2, 5, 10, 20):
        trials = []
        for _ in context.trials(100):
            drawn = np.r_[faces.draw(30, male), faces.draw(30, ~male), faces.draw(20)]
            files = faces.files(drawn)
            pack = context.table(file=files[:60], group=faces.rows.gender[drawn[:60]])
            trials.append(
                {
                    "packs": [{"name": "group", "path": pack}],
                    "data": {"path": context.table(file=files[60:])},
                }
            )
        records = context.audit(
            model,
            trials,
            model={"preprocess": preprocess(SIZE)},
            tcav={"layers": [f"network.{name}" for name in LAYERS[CNN]], "target_images": count},
            run={"cache": False},
        )
        layers = [at_hidden_layers(r.tcav) for r in records]
        yield rate(
            f"{count} target images: marked significant",
            (any(f.significant for f in each) for each in layers),
            0.05,
        )
        yield rate(
            f"{count} target images: significant by permutation alone", map(any_significant, layers)
        )
