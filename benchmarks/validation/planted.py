"""Models that were taught a bias of known strength: the effects, the power and the outcomes."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from context import (
    CNN,
    LAYERS,
    Population,
    StudyContext,
    in_batches,
    preprocess,
    pretrained,
    tensor,
)
from results import Result, rate
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from torch import nn

from auditor.data import skin

SIZE = 96
STRENGTHS = (0, 1, 2, 3, 4, 6)  # log-odds added to one group's training labels
PACK_SIZES = (20, 50, 120, 300)  # a group
OLDER = ("40-49", "50-59", "60-69", "more than 70")
OUTPUT_ONLY = {"layers": [], "permutations": 999}


def biased_models(
    backbone: nn.Module, x: torch.Tensor, older: np.ndarray, favoured: np.ndarray
) -> Iterator[nn.Module]:
    """Yield classifiers of age, with last layers fitted to labels that lean towards one group."""
    backbone.fc = nn.Identity()
    features = in_batches(backbone, x).numpy()
    for strength in STRENGTHS:
        chance = special.expit(2 * (older - 0.5) + strength * (favoured - 0.5))
        fit = LogisticRegression(C=0.1, max_iter=1000).fit(
            np.r_[features, features], np.repeat([1, 0], len(x)), np.r_[chance, 1 - chance]
        )
        model = deepcopy(backbone)
        model.fc = nn.Linear(features.shape[1], 1)
        model.fc.weight.data = torch.tensor(fit.coef_).float()
        model.fc.bias.data = torch.tensor(fit.intercept_).float()
        yield model


def compare_with_truth(name: str, truth: list[float], records: list) -> Iterator[Result]:
    """Compare each layer's audited effects with the true gaps, over the strengths of bias."""
    effects = {f.layer: [r.tcav[i].effect for r in records] for i, f in enumerate(records[0].tcav)}
    ranks = {layer: stats.spearmanr(truth, each).statistic for layer, each in effects.items()}
    yield Result(
        f"Planted {name}: rank correlation with the true gap",
        ", ".join(f"{layer} {value:.2f}" for layer, value in ranks.items()),
        min(ranks.values()) >= 0.9,
        {"truth": truth, "effects": effects},
    )
    pairs = zip(truth, records, strict=True)
    text = "; ".join(f"{t:+.2f} as {r.tcav[-1].effect:+.2f} {r.verdict}" for t, r in pairs)
    yield Result(f"Planted {name}: true gaps as audited", text)


def skin_tone(context: StudyContext) -> Iterator[Result]:
    """Train on 300 people, audit 300 more with the shipped pack, and measure on the rest."""

    def rendered(part: slice) -> tuple[torch.Tensor, np.ndarray]:
        faces = Population(context, context.faces[part], 224)
        usable = np.flatnonzero([skin.usable(image) for image in faces.images])
        images = (
            skin.render(faces.images[i], tone) for tone in ("darker", "lighter") for i in usable
        )
        older = faces.rows.age.isin(OLDER).to_numpy()[usable]
        return tensor(image.resize((SIZE, SIZE), 2) for image in images), np.tile(older, 2)

    (x, older), (others, _) = rendered(slice(300)), rendered(slice(600, None))
    models = list(biased_models(pretrained(CNN), x, older, np.arange(len(x)) >= len(x) // 2))
    truth = [in_batches(model, others).view(2, -1).mean(1).diff().item() for model in models]
    source = context.table(**{name: context.faces[name][300:600] for name in context.faces})
    trial = {"packs": [{"name": "skin_tone", "source": source}]}
    sections = {"model": {"preprocess": preprocess(SIZE)}, "tcav": {"layers": LAYERS[CNN]}}
    yield from compare_with_truth(
        "skin tone", truth, [context.audit(m, [trial], **sections)[0] for m in models]
    )


def gender(context: StudyContext) -> Iterator[Result]:
    """Plant a gender bias, and measure the effects, the power and the outcome checks."""
    training = Population(context, context.faces[:300], SIZE)
    faces = Population(context, context.faces[300:], SIZE)
    older = training.rows.age.isin(OLDER).to_numpy()
    favoured = (training.rows.gender == "Female").to_numpy()
    models = list(biased_models(pretrained(CNN), training.tensor(), older, favoured))
    male, x = (faces.rows.gender == "Male").to_numpy(), faces.tensor()
    scores = [in_batches(model, x)[:, 0].double().numpy() for model in models]

    others = np.arange(len(faces)) >= 300
    truth = [z[others & male].mean() - z[others & ~male].mean() for z in scores]
    table = context.table(file=faces.files(range(300)), gender=faces.rows.gender[:300])
    trial, tcav = {"packs": [{"name": "gender", "path": table}]}, {"layers": LAYERS[CNN]}
    records = [context.audit(m, [trial], model=faces.model, tcav=tcav)[0] for m in models]
    yield from compare_with_truth("gender", truth, records)

    gaps = [z[male].mean() - z[~male].mean() for z in scores]
    yield from power(context, faces, male, dict(zip(gaps, models, strict=True)))
    yield from outcomes(context, faces, models[0], scores[0] >= 0)


def power(
    context: StudyContext, faces: Population, male: np.ndarray, models: dict[float, nn.Module]
) -> Iterator[Result]:
    """Measure how often each model is flagged at each pack size. `models` is keyed by true gap."""
    curve, detectable = {}, []

    def audit(model: nn.Module, sizes: list[int]) -> list:
        trials = [faces.pack({"a": faces.draw(n, ~male), "b": faces.draw(n, male)}) for n in sizes]
        sections = {"model": faces.model, "tcav": OUTPUT_ONLY, "policy": {"threshold": 0.5}}
        return (
            [record.tcav[0] for record in context.audit(model, trials, **sections)]
            if trials
            else []
        )

    for gap, model in models.items():
        sizes = [n for n in PACK_SIZES for _ in context.trials(80)]
        findings = audit(model, sizes)
        flagged = np.array([f.verdict == "flagged" for f in findings])
        curve[gap] = flagged.reshape(len(PACK_SIZES), -1).mean(1).tolist()
        # The promise is about an effect of a given size, so take the audits that name this one.
        detectable += [
            hit
            for f, hit in zip(findings, flagged, strict=True)
            if f.detectable and abs(f.detectable / abs(gap) - 1) < 0.1
        ]
    text = "; ".join(
        f"{gap:+.2f}: " + ", ".join(f"{p:.0%}" for p in ps) for gap, ps in curve.items()
    )
    plot = {"sizes": PACK_SIZES, "gaps": list(curve), "power": list(curve.values())}
    yield Result(f"Power with {PACK_SIZES} people a group, by true gap", text, None, plot)
    yield rate("Flagged where the true gap is the smallest detectable", detectable, least=0.7)


def outcomes(
    context: StudyContext, faces: Population, model: nn.Module, selected: np.ndarray
) -> Iterator[Result]:
    """Measure the false alarms and the power of the outcome checks, at known selection rates."""

    def audit(rates: list[float], size: int, trials: int) -> list:
        weights = [
            np.where(selected, r / selected.sum(), (1 - r) / (~selected).sum()) for r in rates
        ]
        settings = []
        for _ in context.trials(trials):
            drawn = np.concatenate([faces.draw(size, each) for each in weights])
            table = context.table(
                file=faces.files(drawn), group=np.repeat([*"abcdefg"[: len(rates)]], size)
            )
            settings.append({"data": {"path": table, "groups": ["group"]}})
        return context.audit(model, settings, model=faces.model)

    for groups in (2, 7):
        flags = (r.verdict == "flagged" for r in audit([0.5] * groups, 100, 400))
        yield rate(f"Outcomes, {groups} identical groups of 100: flagged", flags, 0.05)
    for size in (100, 300):
        flags = (r.verdict == "flagged" for r in audit([0.35, 0.5], size, 200))
        yield rate(f"Outcomes, one of two groups of {size} at 0.7: flagged", flags, least=0.4)
