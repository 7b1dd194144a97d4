"""Scenes with coloured cues, and models whose explanations are known."""

from collections import OrderedDict

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import nn

import auditor
from auditor.explain import explain
from support import settings, write_table


def tiny_vit(outputs=2):
    torch.manual_seed(0)
    return VisionTransformer(16, 4, num_classes=outputs, embed_dim=16, depth=3, num_heads=2).eval()


SIDE = 24


MODEL = {"preprocess": {"size": SIDE, "mean": [0.5] * 3, "std": [0.25] * 3}}


CUES = {"magenta": (230, 20, 220), "green": (20, 200, 40), "blue": (20, 40, 230)}


def scene(rng, **cues):
    """A grey disc on a tinted ground, with a small square in a corner for each cue that is on."""
    pixels = rng.uniform(95, 160) + rng.normal(0, 6, 3) + rng.normal(0, 4, (SIDE, SIDE, 3))
    rows, columns = np.indices((SIDE, SIDE)) - rng.uniform(10, 13, (2, 1, 1))
    pixels[np.hypot(rows, columns) < 6] += rng.uniform(25, 60)
    for (name, colour), corner in zip(CUES.items(), rng.permutation(4), strict=False):
        y, x = np.array(divmod(corner, 2)) * 16 + rng.integers(0, 4, 2)
        if cues.get(name):
            pixels[y : y + 5, x : x + 5] = colour
    return pixels.clip(0, 255).astype(np.uint8)


def draw(rng, count, **chances):
    """Each cue's chance is given for the groups a and b."""
    group = np.arange(count) % 2
    cues = {name: rng.random(count) < np.array(pair)[group] for name, pair in chances.items()}
    images = np.array([scene(rng, **{n: on[i] for n, on in cues.items()}) for i in range(count)])
    return images, {"tone": np.array(["a", "b"])[group], **cues}


def write(folder, images, columns):
    folder.mkdir(parents=True)
    rows = []
    for i, image in enumerate(images):
        Image.fromarray(image).save(folder / f"scene{i}.png")
        rows.append({"file": f"scene{i}.png"} | {name: each[i] for name, each in columns.items()})
    return write_table(folder / "labels.csv", rows)


def inputs(images):
    return (torch.from_numpy(images).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25


def trained(images, labels, seed=0, steps=150):
    torch.manual_seed(seed)

    def block(before, after):
        return nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())

    layers = OrderedDict(early=block(3, 12), late=block(12, 16), pool=nn.AdaptiveMaxPool2d(1))
    model = nn.Sequential(OrderedDict(**layers, flatten=nn.Flatten(), head=nn.Linear(16, 1)))
    x, y = inputs(images), torch.tensor(labels).float()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps)
    for batch in torch.randint(len(x), (steps, 64)):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x[batch])[:, 0], y[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def explained(model, table, **sections):
    config = auditor.AuditConfig.parse(settings(table, model=MODEL, **sections))
    return explain(config, model=model)


def cue_of(concept):
    """The planted cue that has this concept's colour, if any."""
    colour = np.array([int(concept.colour[i : i + 2], 16) for i in (1, 3, 5)])
    return next((name for name, own in CUES.items() if np.abs(colour - own).max() < 60), None)


def shortcut(folder, seed, lean=0.35):
    """The model is taught to use magenta and blue. Magenta and green follow the group."""
    rng = np.random.default_rng(seed)
    images, cues = draw(rng, 800, magenta=(0.5, 0.5), green=(0.5, 0.5), blue=(0.5, 0.5))
    chance = 1 / (1 + np.exp(2.5 - 3.0 * cues["magenta"] - 2.0 * cues["blue"]))
    follows = (0.5 - lean, 0.5 + lean)
    pack = draw(rng, 240, magenta=follows, green=follows, blue=(0.5, 0.5))
    return explained(trained(images, chance, seed), write(folder, *pack))


def known_rule(folder, seed, named):
    """The model is taught to select on magenta without blue."""
    rng = np.random.default_rng(seed)
    chances = {"magenta": (0.5, 0.8), "green": (0.5, 0.5), "blue": (0.35, 0.35)}
    images, cues = draw(rng, 800, **chances)
    model = trained(images, cues["magenta"] & ~cues["blue"], seed)
    table = write(folder, *draw(rng, 300, **chances))
    concepts = [{"name": name, "path": str(table)} for name in CUES if named]
    return explained(model, table, explain={"concepts": concepts})


RULE = {("magenta", True), ("blue", False)}


def cues_in(found, conditions):
    names = {c.name: cue_of(c) for c in found.concepts.discovered}
    return {(names.get(each.concept, each.concept), each.span[0] > 0) for each in conditions}


def has_the_rule(found):
    rules = found.rules.results[0].tree.rules
    return [cues_in(found, rule.conditions) for rule in rules if rule.selects] == [RULE]


class Noise(nn.Module):
    """Its layer holds every cue, but its score is a hash of the pixels."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.features = nn.Conv2d(3, 8, 3, 2, 1)
        self.register_buffer("mix", torch.randn(8 * 12 * 12))

    def forward(self, x):
        return torch.sin((self.features(x).flatten(1).double() * self.mix).sum(1) * 20).float()


def noise(folder, seed, count=200):
    rng = np.random.default_rng(seed)
    pack = draw(rng, count, magenta=(0.5, 0.5), green=(0.15, 0.85), blue=(0.5, 0.5))
    return explained(Noise(seed), write(folder, *pack), tcav={"layers": []})


def rules_of(explanation):
    surrogates = (s for r in explanation.rules.results for s in (r.tree, r.rulefit, r.decision_set))
    local = [case.rule for case in explanation.annex.local if case.rule]
    return [*(rule for surrogate in surrogates for rule in surrogate.rules), *local]


def retraining(folder, seed):
    """The gap after retraining the whole model: on all, without the top, and without random."""
    rng = np.random.default_rng(seed)
    images, cues = draw(rng, 600, green=(0, 1), blue=(0.5, 0.5))
    # Blue should decide, but some of group b were accepted without it.
    labels = cues["blue"] | (cues["green"] & (rng.random(600) < 0.25))
    table = write(folder / "training", images, {"tone": cues["tone"], "label": labels * 1})
    pack = draw(rng, 400, green=(0, 1), blue=(0.3, 0.3))
    model = trained(images, labels, seed)
    found = explained(
        model,
        write(folder / "pack", pack[0], pack[1]),
        pack={"match": ["blue"]},
        explain={"training": {"path": str(table)}},
    )
    fresh, fresh_cues = draw(rng, 400, green=(0, 1), blue=(0, 0))

    def gap(dropped):
        kept = ~np.isin(np.arange(600), dropped)
        # Rounding alone sends one training elsewhere, so the gap is the mean of several.
        models = [trained(images[kept], labels[kept], seed + 100 * i) for i in range(4)]
        chance = torch.cat([each(inputs(fresh)) for each in models], 1).sigmoid().mean(1).detach()
        return float(chance[fresh_cues["green"]].mean() - chance[~fresh_cues["green"]].mean())

    files = [file for each in found.annex.influential for file in each.files]
    top = [int(file.removeprefix("scene").removesuffix(".png")) for file in files]
    return found, gap([]), gap(top), [gap(rng.permutation(600)[: len(top)]) for _ in range(3)]
