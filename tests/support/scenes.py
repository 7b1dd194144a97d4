"""Scenes with coloured cues, and models whose explanations are known."""

from collections import OrderedDict

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from auditor.explain import explain
from support import settings, write_table


def tiny_vit(outputs=2):
    torch.manual_seed(0)
    return VisionTransformer(16, 4, num_classes=outputs, embed_dim=16, depth=3, num_heads=2).eval()


SIDE = 24


MODEL = {"preprocess": {"size": SIDE, "mean": [0.5] * 3, "std": [0.25] * 3}}


CUES = {"magenta": (230, 20, 220), "green": (20, 200, 40), "blue": (20, 40, 230)}


def scene(rng, **cues):
    """Draw a grey disc on a tinted ground, with a square in a corner for each cue that is on."""
    pixels = rng.uniform(95, 160) + rng.normal(0, 6, 3) + rng.normal(0, 4, (SIDE, SIDE, 3))
    rows, columns = np.indices((SIDE, SIDE)) - rng.uniform(10, 13, (2, 1, 1))
    pixels[np.hypot(rows, columns) < 6] += rng.uniform(25, 60)
    for (name, colour), corner in zip(CUES.items(), rng.permutation(4), strict=False):
        y, x = np.array(divmod(corner, 2)) * 16 + rng.integers(0, 4, 2)
        if cues.get(name):
            pixels[y : y + 5, x : x + 5] = colour
    return pixels.clip(0, 255).astype(np.uint8)


def draw_scenes(rng, count, **chances):
    """Return images and their table's columns. Each cue has a chance in group a, and one in b."""
    group = np.arange(count) % 2
    cues = {name: rng.random(count) < np.array(pair)[group] for name, pair in chances.items()}
    images = np.array([scene(rng, **{n: on[i] for n, on in cues.items()}) for i in range(count)])
    return images, {"tone": np.array(["a", "b"])[group], **cues}


def write_scenes(folder, images, columns):
    folder.mkdir(parents=True)
    rows = []
    for i, image in enumerate(images):
        Image.fromarray(image).save(folder / f"scene{i}.png")
        rows.append({"file": f"scene{i}.png"} | {name: cells[i] for name, cells in columns.items()})
    return write_table(folder / "labels.csv", rows)


def as_batch(images):
    return (torch.from_numpy(images).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25


def train_model(images, labels, seed=0, steps=150):
    torch.manual_seed(seed)

    def block(before, after):
        return nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())

    layers = OrderedDict(early=block(3, 12), late=block(12, 16), pool=nn.AdaptiveMaxPool2d(1))
    model = nn.Sequential(OrderedDict(**layers, flatten=nn.Flatten(), head=nn.Linear(16, 1)))
    x, y = as_batch(images), torch.tensor(labels).float()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps)
    for batch in torch.randint(len(x), (steps, 64)):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x[batch])[:, 0], y[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def explain_scenes(model, table, **sections):
    return explain(settings(table, model=MODEL, **sections), model=model)


def cue_of(concept):
    """Return the planted cue that has this concept's colour, if any."""
    colour = np.array([int(concept.colour[i : i + 2], 16) for i in (1, 3, 5)])
    return next((name for name, rgb in CUES.items() if np.abs(colour - rgb).max() < 60), None)


def explain_shortcut(folder, seed, lean=0.35):
    """Explain a model taught to use magenta and blue, where magenta and green follow the group."""
    rng = np.random.default_rng(seed)
    images, cues = draw_scenes(rng, 800, magenta=(0.5, 0.5), green=(0.5, 0.5), blue=(0.5, 0.5))
    chance = 1 / (1 + np.exp(2.5 - 3.0 * cues["magenta"] - 2.0 * cues["blue"]))
    follows = (0.5 - lean, 0.5 + lean)
    pack = draw_scenes(rng, 240, magenta=follows, green=follows, blue=(0.5, 0.5))
    return explain_scenes(train_model(images, chance, seed), write_scenes(folder, *pack))


def explain_known_rule(folder, seed, named):
    """Explain a model that is taught to select on magenta without blue."""
    rng = np.random.default_rng(seed)
    chances = {"magenta": (0.5, 0.8), "green": (0.5, 0.5), "blue": (0.35, 0.35)}
    images, cues = draw_scenes(rng, 800, **chances)
    model = train_model(images, cues["magenta"] & ~cues["blue"], seed)
    table = write_scenes(folder, *draw_scenes(rng, 300, **chances))
    concepts = [{"name": name, "path": str(table)} for name in CUES if named]
    return explain_scenes(model, table, explain={"concepts": concepts})


RULE = {("magenta", True), ("blue", False)}


def cues_in(explanation, conditions):
    """Return a rule's conditions as pairs of a cue and whether it must be present."""
    names = {c.name: cue_of(c) for c in explanation.concepts.discovered}
    return {(names.get(c.concept, c.concept), c.span[0] > 0) for c in conditions}


def has_the_rule(explanation):
    rules = explanation.rules.results[0].tree.rules
    return [cues_in(explanation, rule.conditions) for rule in rules if rule.selects] == [RULE]


class Noise(nn.Module):
    """Its layer holds every cue, but its score is a hash of the pixels."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.features = nn.Conv2d(3, 8, 3, 2, 1)
        self.register_buffer("mix", torch.randn(8 * 12 * 12))

    def forward(self, x):
        return torch.sin((self.features(x).flatten(1).double() * self.mix).sum(1) * 20).float()


def explain_noise(folder, seed, count=200):
    rng = np.random.default_rng(seed)
    pack = draw_scenes(rng, count, magenta=(0.5, 0.5), green=(0.15, 0.85), blue=(0.5, 0.5))
    return explain_scenes(Noise(seed), write_scenes(folder, *pack), tcav={"layers": []})


def rules_of(explanation):
    """Return every rule that the report or the annex shows."""
    surrogates = (s for r in explanation.rules.results for s in (r.tree, r.rulefit, r.decision_set))
    local = [case.rule for case in explanation.annex.local if case.rule]
    return [*(rule for surrogate in surrogates for rule in surrogate.rules), *local]


def explain_and_retrain(folder, seed):
    """Explain a model taught with biased labels, and then retrain it.

    Return the explanation, and the gaps after retraining on all the images, without the most
    influential, and without each of three random sets of the same size.
    """
    rng = np.random.default_rng(seed)
    images, cues = draw_scenes(rng, 600, green=(0, 1), blue=(0.5, 0.5))
    # Blue should decide, but some of group b were accepted without it.
    labels = cues["blue"] | (cues["green"] & (rng.random(600) < 0.25))
    table = write_scenes(
        folder / "training", images, {"tone": cues["tone"], "label": labels.astype(int)}
    )
    pack = draw_scenes(rng, 400, green=(0, 1), blue=(0.3, 0.3))
    model = train_model(images, labels, seed)
    explanation = explain_scenes(
        model,
        write_scenes(folder / "pack", *pack),
        pack={"match": ["blue"]},
        explain={"training": {"path": str(table)}},
    )
    fresh, fresh_cues = draw_scenes(rng, 400, green=(0, 1), blue=(0, 0))

    def gap(dropped):
        kept = ~np.isin(np.arange(600), dropped)
        # Rounding alone sends one training elsewhere, so the gap is the mean of several.
        models = [train_model(images[kept], labels[kept], seed + 100 * i) for i in range(4)]
        chance = (
            torch.cat([retrained(as_batch(fresh)) for retrained in models], 1)
            .sigmoid()
            .mean(1)
            .detach()
        )
        return float(chance[fresh_cues["green"]].mean() - chance[~fresh_cues["green"]].mean())

    files = [file for listed in explanation.annex.influential for file in listed.files]
    top = [int(file.removeprefix("scene").removesuffix(".png")) for file in files]
    return explanation, gap([]), gap(top), [gap(rng.permutation(600)[: len(top)]) for _ in range(3)]
