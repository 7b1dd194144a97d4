"""Saves models as training code does, and opens them again."""

import torch
from PIL import Image

from auditor.config import AuditConfig
from auditor.models.loading import open_model


def opened(live=None, **settings):
    """Open a model with these [model] settings, and return it with one input and its logits."""
    config = AuditConfig.parse({"model": settings}).model
    with open_model(config, live, "cpu") as model:
        x = model.modality.preprocess(
            Image.effect_mandelbrot((60, 50), (-2, -1, 1, 1), 30).convert("RGB")
        )
        return model, x[None], model.predict(x[None]).detach()


def loads_as(module, **settings):
    """Assert that the settings open a model that gives the module's logits, and return it."""
    model, x, logits = opened(**settings)
    output = module.eval()(x)
    torch.testing.assert_close(logits, getattr(output, "logits", output), atol=1e-4, rtol=1e-4)
    return model


def saved(folder, contents, name="last.ckpt"):
    torch.save(contents, folder / name)
    return folder / name


def prefixed(prefix, module):
    """Return the module's weights as a training wrapper would name them."""
    return {f"{prefix}.{name}": value for name, value in module.state_dict().items()}
