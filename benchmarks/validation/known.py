"""Experiments whose answers are published: captions, digits and depth."""

from collections import OrderedDict
from collections.abc import Callable, Iterator

import numpy as np
import torch
from context import CNN, Population, StudyContext, pretrained
from PIL import Image, ImageDraw
from results import Result
from scipy import stats
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SIDE = 32


def grey_model_config(size: int) -> dict:
    return {"preprocess": {"size": size, "mean": [0], "std": [1]}}


def train(model: nn.Module, loss: Callable[[Tensor], Tensor], examples: int, steps: int) -> None:
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for batch in torch.randint(examples, (steps, 64)):
        optimiser.zero_grad()
        loss(batch).backward()
        optimiser.step()
    model.eval()


def pack(context: StudyContext, name: str, pixels: np.ndarray, groups: np.ndarray) -> dict:
    images = (Image.fromarray((each * 255).round().astype(np.uint8)) for each in pixels)
    return {"name": name, "path": context.table(file=context.save(images), **{name: groups})}


def captions(context: StudyContext) -> Iterator[Result]:
    """Repeat section 4.3 of Kim et al. on noisy digits, whose captions are sometimes replaced."""
    digits, rng = load_digits(), context.rng
    order = rng.permutation(len(digits.target))
    pictures, labels = digits.images[order].repeat(2, 1).repeat(2, 2) / 16, digits.target[order]
    words = np.zeros((11, SIDE, SIDE))  # the last is no caption
    for k, word in enumerate(WORDS):
        ImageDraw.Draw(canvas := Image.new("L", (SIDE, SIDE))).text((2, 19), word, 255)
        words[k] = np.asarray(canvas) / 255

    def compose(which: np.ndarray, captions: np.ndarray) -> np.ndarray:
        pixels = words[captions]
        pixels[:, 1:17, 8:24] = pictures[which] * 0.4 + rng.random((len(which), 16, 16)) * 0.6
        return pixels

    def batch(pixels: np.ndarray) -> Tensor:
        return torch.from_numpy(pixels).float()[:, None]

    seen, unseen, target = np.arange(1000), np.arange(1000, len(labels)), 3
    named = rng.integers(10, size=len(unseen))
    pixels = compose(unseen, named)  # picture and word are independent here
    packs = [
        pack(context, name, pixels, np.where(each == target, "yes", "no"))
        for name, each in (("picture", labels[unseen]), ("word", named))
    ]
    chances, accuracy, shares = (0, 0.1, 0.3, 0.6, 1), [], []
    for chance in chances:
        torch.manual_seed(0)
        model = nn.Sequential(
            *(nn.Conv2d(1, 12, 3, 2, 1), nn.ReLU(), nn.Conv2d(12, 24, 3, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(24 * 64, 48), nn.ReLU(), nn.Linear(48, 10)),
        )

        def loss(rows: Tensor, model: nn.Module = model, chance: float = chance) -> Tensor:
            true = labels[seen[rows]]
            written = np.where(
                rng.random(len(true)) < chance, rng.integers(10, size=len(true)), true
            )
            return functional.cross_entropy(
                model(batch(compose(seen[rows], written))), torch.tensor(true)
            )

        train(model, loss, len(seen), 600)
        guesses = model(batch(compose(unseen, np.full(len(unseen), 10)))).argmax(1).numpy()
        accuracy.append((guesses == labels[unseen]).mean())
        tcav = {"targets": [target], "layers": ["3"]}
        [record] = context.audit(
            model, [{"packs": packs}], model=grey_model_config(SIDE), tcav=tcav
        )
        picture, word = (abs(f.effect) for f in record.tcav if f.layer == "3")
        shares.append(picture / (picture + word))
    rows = zip(chances, accuracy, shares, strict=True)
    yield Result(
        "Captions: accuracy without words, and the picture's share of the two effects",
        "; ".join(f"p = {p}: {a:.0%}, {s:.0%}" for p, a, s in rows),
        bool(stats.pearsonr(accuracy, shares).statistic >= 0.9 and shares[0] < 0.5 < shares[-1]),
    )


def digits(context: StudyContext) -> Iterator[Result]:
    """Audit a classifier of an autoencoder's reconstructions, in the 16 latent dimensions."""
    data = load_digits()
    order = context.rng.permutation(len(data.target))
    pixels, labels = data.images[order] / 16, data.target[order]
    x, y = torch.from_numpy(pixels).float()[:, None], torch.from_numpy(labels)
    torch.manual_seed(0)
    model = nn.Sequential(
        OrderedDict(
            latent=nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 16)),
            decoder=nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.Sigmoid()),
            classifier=nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)),
        )
    )
    train(model[:2], lambda i: functional.mse_loss(model[:2](x[i]), x[i].flatten(1)), 1000, 2000)
    train(model[2], lambda i: functional.cross_entropy(model(x[i]), y[i]), 1000, 1000)
    trial = {"packs": [pack(context, "digit", pixels[1000:], labels[1000:])]}
    tcav = {"targets": list(range(10)), "layers": ["latent"]}
    [record] = context.audit(model, [trial], model=grey_model_config(8), tcav=tcav)
    findings = np.array([f for f in record.tcav if f.layer == "latent"], object).reshape(10, 10)
    n_significant = sum(f.significant and f.effect > 0 for f in findings.diagonal())
    n_largest = sum(np.argmax([f.effect for f in findings[:, k]]) == k for k in range(10))
    text = f"{n_significant} of 10 significant in raising it; the largest effect for {n_largest}"
    yield Result(
        "Digits: a digit's own CAV on its own logit", text, n_significant == n_largest == 10
    )

    with torch.no_grad():  # the record holds no CAV, so take the same difference of means here
        latent, y, flips = model.latent(x[1000:]), y[1000:], []
        for k in range(10):
            cav = latent[y == k].mean(0) - latent[y != k].mean(0)
            shifts = (
                model[1:](latent[y != k] + step * cav).argmax(1) == k for step in (0, 1, 2, 3)
            )
            flips.append([each.float().mean().item() for each in shifts])
    shares = np.mean(flips, 0)
    name = "Digits: other digits that take a CAV's label after 0, 1, 2 and 3 of its lengths"
    yield Result(name, ", ".join(f"{share:.0%}" for share in shares), bool(shares[-1] > 0.9))


def depth(context: StudyContext) -> Iterator[Result]:
    """Repeat figure 5 of Kim et al.: how well each layer separates a colour, and gender."""
    faces = Population(context, context.faces[:300], 224)
    layers = ["maxpool", "layer1", "layer2", "layer3", "layer4"]
    warm = context.rng.random(len(faces)) < 0.5
    tints = np.where(warm[:, None], [1, 0.8, 0.6], [0.6, 0.8, 1])
    tinted = (
        Image.fromarray((np.asarray(i) * t).astype(np.uint8))
        for i, t in zip(faces.images, tints, strict=True)
    )
    packs = [
        {
            "name": "colour",
            "path": context.table(file=context.save(tinted), colour=np.where(warm, "warm", "cold")),
        },
        {
            "name": "gender",
            "path": context.table(file=context.faces.file, gender=context.faces.gender),
        },
    ]
    tcav = {"targets": [0], "layers": layers, "target_images": 2}
    [record] = context.audit(pretrained(CNN), [{"packs": packs}], tcav=tcav)
    colour, gender = np.reshape([f.cav_auc for f in record.tcav], (2, -1))[:, :-1]
    for name, aucs, holds in (
        ("colour", colour, min(colour) > 0.85),
        ("gender", gender, gender[-1] > gender[0] + 0.1),
    ):
        yield Result(
            f"Depth: held-out AUC of {name}, maxpool to layer4",
            ", ".join(f"{a:.2f}" for a in aucs),
            bool(holds),
        )
