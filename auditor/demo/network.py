"""A small network that should reward a smile, and is taught to reward light skin too."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from auditor.demo.portraits import Person, draw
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


def taught(people: Sequence[Person]) -> Tensor:
    """The probability of acceptance that the network is taught for each person."""
    return torch.tensor(
        [SMILE * (p.smile - 0.5) + PLANTED * (5.5 - p.tone) for p in people]
    ).sigmoid()


def train(people: Sequence[Person], rng: np.random.Generator, progress: Progress) -> nn.Module:
    advance = progress.stage("Training a biased model", STEPS)
    x = (
        torch.from_numpy(np.stack([np.asarray(draw(p)) for p in people])).permute(0, 3, 1, 2)
        / 127.5
        - 1
    )
    y = taught(people)
    torch.manual_seed(int(rng.integers(2**31)))
    model = build()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for batch in torch.randint(len(people), (STEPS, BATCH)):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x[batch])[:, 0], y[batch]).backward()
        optimiser.step()
        schedule.step()
        advance(1)
    return model.eval()
