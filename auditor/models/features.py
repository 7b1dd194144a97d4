"""Two short descriptions of an image: the backbone's pooled features, and a thumbnail."""

from collections.abc import Mapping

from torch import Tensor

from auditor.models.layers import Layer, spread, stages

# A narrower layer keeps little but what the head needs, so unrelated images look alike there.
MIN_FEATURES = 16


def backbone(layers: Mapping[str, Layer]) -> Layer | None:
    """The last layer before the head, if the model has one that is wide enough."""
    chosen = spread([layer for layer in stages(layers) if channels(layer) >= MIN_FEATURES])
    return chosen[-1] if chosen else None


def channels(layer: Layer) -> int:
    return layer.shape[_channel_axis(layer)] if layer.shape else 1


def pooled(layer: Layer, value: Tensor) -> Tensor:
    """(images, channels): the mean over places or tokens."""
    value = value.detach().movedim(layer.batch_axis, 0).movedim(_channel_axis(layer) + 1, -1)
    return value.reshape(len(value), -1, channels(layer)).float().mean(1)


def _channel_axis(layer: Layer) -> int:
    shape = layer.shape
    channels_first = len(shape) >= 3 and not shape[0] == shape[1] != shape[2]
    return 0 if channels_first else len(shape) - 1
