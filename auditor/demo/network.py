"""A small network that should reward a smile, and is taught to reward light skin too."""

from collections import OrderedDict

import numpy as np
import torch
from torch import nn

from auditor.demo.portraits import draw, someone
from auditor.progress import Progress

EXAMPLES, STEPS, BATCH = 3000, 500, 48
SMILE = 6.0  # log-odds, from a frown to a grin
PLANTED = 0.2  # log-odds for each step towards the light end of the Monk scale


def build() -> nn.Module:
    def block(before: int, after: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())

    blocks = {
        f"block{i}": block(*w) for i, w in enumerate([(3, 12), (12, 24), (24, 32), (32, 32)], 1)
    }
    return nn.Sequential(OrderedDict(**blocks, flatten=nn.Flatten(), head=nn.Linear(32 * 9, 1)))


def train(rng: np.random.Generator, progress: Progress) -> nn.Module:
    advance = progress.stage("Training a biased model", STEPS)
    people = [someone(rng) for _ in range(EXAMPLES)]
    x = (
        torch.from_numpy(np.stack([np.asarray(draw(p)) for p in people])).permute(0, 3, 1, 2)
        / 127.5
        - 1
    )
    odds = [SMILE * (p.smile - 0.5) + PLANTED * (5.5 - p.tone) for p in people]
    y = torch.tensor(odds).sigmoid()
    torch.manual_seed(int(rng.integers(2**31)))
    model = build()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for batch in torch.randint(EXAMPLES, (STEPS, BATCH)):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x[batch])[:, 0], y[batch]).backward()
        optimiser.step()
        schedule.step()
        advance(1)
    return model.eval()
