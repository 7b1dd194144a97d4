"""Saving models as training code does, and opening them again."""

import torch
from PIL import Image

from auditor.config import AuditConfig
from auditor.models.loading import open_model


def opened(live=None, **model):
    config = AuditConfig.parse({"model": model}).model
    with open_model(config, live, "cpu") as network:
        x = network.modality.preprocess(
            Image.effect_mandelbrot((60, 50), (-2, -1, 1, 1), 30).convert("RGB")
        )
        return network, x[None], network.predict(x[None]).detach()


def loads_as(module, **model):
    network, x, logits = opened(**model)
    output = module.eval()(x)
    torch.testing.assert_close(logits, getattr(output, "logits", output), atol=1e-4, rtol=1e-4)
    return network


def saved(folder, contents, name="last.ckpt"):
    torch.save(contents, folder / name)
    return folder / name


def prefixed(prefix, module):
    return {f"{prefix}.{name}": value for name, value in module.state_dict().items()}
