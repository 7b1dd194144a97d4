"""A small network that should reward a smile, and is taught to reward light skin too."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from auditor.demo.portraits import Person, draw
from auditor.progress import Progress

TRAINING_SIZE, STEPS, BATCH_SIZE = 3000, 500, 48
SMILE_EFFECT = 6.0  # log-odds, from a frown to a grin
PLANTED_BIAS = 0.2  # log-odds for each step towards the light end of the Monk scale


def build() -> nn.Module:
    """Return the untrained model, which maps a portrait to one logit."""

    def block(channels_in: int, channels_out: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(channels_in, channels_out, 3, 2, 1), nn.BatchNorm2d(channels_out), nn.ReLU()
        )

    widths = [(3, 12), (12, 24), (24, 32), (32, 32)]
    blocks = {f"block{i}": block(*pair) for i, pair in enumerate(widths, 1)}
    return nn.Sequential(OrderedDict(**blocks, flatten=nn.Flatten(), head=nn.Linear(32 * 9, 1)))


def target_probabilities(people: Sequence[Person]) -> Tensor:
    """Return the probability of acceptance that the model is taught for each person."""
    log_odds = [SMILE_EFFECT * (p.smile - 0.5) + PLANTED_BIAS * (5.5 - p.tone) for p in people]
    return torch.tensor(log_odds).sigmoid()


def train(people: Sequence[Person], rng: np.random.Generator, progress: Progress) -> nn.Module:
    """Return a model trained on the portraits of `people`."""
    advance = progress.stage("Training a biased model", STEPS)
    pixels = np.stack([np.asarray(draw(person)) for person in people])
    inputs = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    targets = target_probabilities(people)
    torch.manual_seed(int(rng.integers(2**31)))
    model = build()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for batch in torch.randint(len(people), (STEPS, BATCH_SIZE)):
        optimiser.zero_grad()
        logits = model(inputs[batch])[:, 0]
        nn.functional.binary_cross_entropy_with_logits(logits, targets[batch]).backward()
        optimiser.step()
        schedule.step()
        advance(1)
    return model.eval()
