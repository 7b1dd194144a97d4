"""The usual ways in which a server's image preprocessing differs from the audit's."""

from collections.abc import Iterator

from auditor.modalities.base import Keys
from auditor.modalities.preprocess import sides

USUAL_CROP = 0.875  # the share of the resized side that is kept, as in 224 of 256

# ImageNet's, Inception's, none, CLIP's, none from 0 to 255, and Caffe's.
NORMALISATIONS: list[Keys] = [
    {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    {"mean": [0.5] * 3, "std": [0.5] * 3},
    {"mean": [0] * 3, "std": [1] * 3},
    {"mean": [0.4815, 0.4578, 0.4082], "std": [0.2686, 0.2613, 0.2758]},
    {"mean": [0] * 3, "std": [1] * 3, "range": 255},
    {
        "mean": [103.939, 116.779, 123.68],
        "std": [1] * 3,
        "range": 255,
        "channels": "bgr",
    },
]


def variations(keys: Keys) -> Iterator[Keys]:
    """Yield each single change to `keys` that is worth trying."""
    size = list(sides(keys["size"]))
    resized = [round(side / USUAL_CROP) for side in size]
    options: list[Keys] = [
        *({"fit": fit, "resize": size} for fit in ("stretch", "crop", "pad")),
        *({"fit": fit, "resize": resized} for fit in ("crop", "stretch")),
        *({"channels": order} for order in ("bgr", "rgb")),
        *(NORMALISATIONS if len(keys["mean"]) == 3 else []),
        *(
            {"interpolation": method}
            for method in ("bilinear", "bicubic", "nearest", "area", "lanczos")
        ),
        {"interpolation": "bilinear", "antialias": False},
        {"exif_rotation": False},
        {"transparency": "ignore"},
        *({"fill": level} for level in (114, 128, 255) if keys.get("fit") == "pad"),
    ]
    defaults = {"channels": "rgb", "interpolation": "bilinear"}
    for option in options:
        if option.get("resize") == size and not keys.get("resize") and keys.get("crop_pct", 1) == 1:
            option = {"fit": option["fit"]}
        if any((defaults | keys).get(key) != value for key, value in option.items()):
            yield option
