"""Loads classifiers of images or text, and CLIP-style zero-shot ones, from transformers."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from auditor.config import TaskName
from auditor.errors import InputError, quoted
from auditor.modalities.base import Keys
from auditor.modalities.preprocess import Preprocess
from auditor.models import imagenet
from auditor.models.checkpoints import Checkpoint, with_prefix_removed
from auditor.models.training_settings import class_names
from auditor.models.weights import is_training_only

PROBLEM_TYPES: dict[str | None, TaskName] = {
    "single_label_classification": "multiclass",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
# Each key is a pattern that is searched for in the architecture's name.
UNSUPPORTED_KINDS = {
    "ObjectDetection": "an object detector",
    "Segmentation": "a segmentation model",
    "DepthEstimation": "a depth estimator",
    "Video": "a video model",
    "Audio|CTC|Whisper": "an audio model",
    "Generation|CausalLM|LMHead|EncoderDecoder": "a model that generates text",
    "TokenClassification|QuestionAnswering": "a model that marks parts of a text",
    "MaskedLM": "a language model with no classifier",
}
HEAD_BIAS = r"(classifier(\.\d+|\.out_proj)?|timm_model\.(head|fc|head\.fc))\.bias$"
TRAINER_FILES = ("training_args.bin", "trainer_state.json")
RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "area", 5: "hamming"}
# A model's repository never gets to run code here.
NO_REMOTE_CODE: dict[str, Any] = {"trust_remote_code": False}


class ZeroShot(nn.Module):
    """Scores an image against prompts that were embedded once."""

    prompts: Tensor

    def __init__(self, clip: Any, tokens: Any) -> None:
        super().__init__()
        self.clip = clip.eval()
        with torch.no_grad():
            text = nn.functional.normalize(clip.get_text_features(**tokens).pooler_output)
        self.register_buffer("prompts", text)

    def forward(self, x: Tensor) -> Tensor:
        clip = self.clip
        image = nn.functional.normalize(clip.get_image_features(x).pooler_output)
        # ALIGN divides by a temperature, where the others multiply by a scale.
        scale = clip.logit_scale.exp() if hasattr(clip, "logit_scale") else 1 / clip.temperature
        return image @ self.prompts.T * scale + getattr(clip, "logit_bias", 0)


def zero_shot(name: str, prompts: list[str]) -> tuple[nn.Module, TaskName]:
    """Return a CLIP-style model as a classifier of the prompts, and the task that reads it."""
    config = _config(name)
    if not (hasattr(config, "text_config") and hasattr(config, "vision_config")):
        raise InputError(f"{name} is not a CLIP-style model, so it takes no prompts.")
    clip = _pretrained(transformers.AutoModel, name)
    tokenise = transformers.AutoTokenizer.from_pretrained(name, **NO_REMOTE_CODE)
    # SigLIP is trained with a sigmoid for each prompt, and has a bias for it. It reads the last
    # position, so it needs the full length that it was trained with.
    siglip = hasattr(clip, "logit_bias")
    length = config.text_config.max_position_embeddings
    padding = {"padding": "max_length", "max_length": length} if siglip else {"padding": True}
    tokens = tokenise(prompts, **padding, return_tensors="pt")
    if tokens["input_ids"].shape[1] > length:
        raise InputError(f"A prompt is longer than the {length} tokens that {name} reads.")
    try:
        module, side = ZeroShot(clip, tokens), config.vision_config.image_size
        x = torch.linspace(-1, 1, 3 * side * side).view(1, 3, side, side)
        with torch.no_grad():
            matches_model = module(x).allclose(
                clip(**tokens, pixel_values=x).logits_per_image, atol=1e-2
            )
    except (AttributeError, TypeError):
        matches_model = False
    if not matches_model:
        raise InputError(
            f"{name} is a {type(clip).__name__}, whose way of scoring prompts is not supported. "
            "Wrap it in a python: source that returns the logits."
        )
    return module, "multilabel" if siglip else "multiclass"


def classifier(name: str, checkpoint: Checkpoint | None) -> nn.Module:
    """Load a classifier of images or text, with the checkpoint's weights if there is one."""
    config = _config(name, tuned=checkpoint is not None)
    auto = _auto_class(config, name, tuned=checkpoint is not None)
    if checkpoint is None:
        return _pretrained(auto, name)
    state = _without_wrapper(checkpoint)
    heads = [v for k, v in state.items() if re.search(HEAD_BIAS, k)]
    if heads and len(heads[-1]) != config.num_labels:
        config.id2label = {i: f"LABEL_{i}" for i in range(len(heads[-1]))}
        config.problem_type = None
    if checkpoint.folder:
        config = _config(str(checkpoint.folder))
    # transformers renames keys as it saves and as it loads, so it must do the loading.
    with torch.device("meta"):
        model_class = type(auto.from_config(config, **NO_REMOTE_CODE))
    module, info = model_class.from_pretrained(
        None, config=config, state_dict=state, output_loading_info=True, dtype=torch.float32
    )
    for what, names in (("lacks", info["missing_keys"]), ("has more:", info["unexpected_keys"])):
        if names:
            raise InputError(
                f"{checkpoint.path} does not fit {name}. It {what} {quoted(sorted(names)[:3])}. "
                "Name the model that was trained or, if it was altered, use a python: source."
            )
    return module


def _auto_class(config: Any, name: str, tuned: bool) -> Any:
    """Return the transformers class that loads this model as a classifier."""
    of_images = transformers.AutoModelForImageClassification
    of_text = transformers.AutoModelForSequenceClassification
    says_text = any("SequenceClassification" in each for each in config.architectures or [])
    if type(config) in of_images._model_mapping and not says_text:
        return of_images
    if type(config) in of_text._model_mapping and (says_text or tuned):
        return of_text
    raise InputError(
        f"{name} is a {config.model_type} model, which has no classifier. Name a fine-tuned "
        "classifier of images or text, or give a CLIP-style model its model.prompts."
    )


def _without_wrapper(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Return the weights without the prefixes that a training wrapper added.

    A classifier has a backbone and a head, so a prefix that all keys share is a wrapper's.
    """
    state = {k.replace("_orig_mod.", ""): value for k, value in checkpoint.state.items()}
    while True:
        state = {name: value for name, value in state.items() if not is_training_only(name)}
        prefixes = Counter(name.partition(".")[0] for name in state)
        if len(prefixes) != 1 or "." not in min(state):
            return state
        state = with_prefix_removed(state, f"{min(prefixes)}.")


def classes_and_task(
    module: Any, origin: str | None = None, published: bool = False
) -> tuple[list[str] | None, TaskName | None]:
    """Return the class names and the task in a model's config.

    ImageNet's names outlive fine-tuning, so they are kept only if the weights are `published`, or
    the head is that of the repository `origin`.
    """
    config = module.config
    _refuse_unsupported([type(module).__name__], "The model")
    classes = class_names(config.id2label)
    if classes and imagenet.are_its_names(classes) and not published:
        repository = origin or config.name_or_path
        named = bool(re.fullmatch(r"[\w.-]+/[\w.-]+", repository))
        head = getattr(module, "classifier", module)
        classes = classes if named and imagenet.has_published_head(head, repository) else None
    return classes, PROBLEM_TYPES.get(config.problem_type)


def _config(name: str, tuned: bool = False) -> Any:
    """Load a model's config. `tuned` says that a checkpoint brings the classifier's weights."""
    transformers.utils.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name, **NO_REMOTE_CODE)
    # A text classifier is tuned from a language model, whose own head is then dropped.
    text_models = transformers.AutoModelForSequenceClassification._model_mapping
    if not (tuned and type(config) in text_models):
        _refuse_unsupported(config.architectures or [], name)
    return config


def _refuse_unsupported(architectures: list[str], name: str) -> None:
    for architecture in architectures:
        for pattern, kind in UNSUPPORTED_KINDS.items():
            if re.search(pattern, architecture):
                raise InputError(
                    f"{name} is {kind} ({architecture}). Only classifiers and regressions can be "
                    "audited."
                )


def _pretrained(auto: Any, name: str) -> Any:
    module, info = auto.from_pretrained(
        name, output_loading_info=True, dtype=torch.float32, **NO_REMOTE_CODE
    )
    if missing := sorted(info["missing_keys"]):
        raise InputError(
            f"{name} has no weights for {quoted(missing[:3])}, so its scores would be random. "
            "Name a fine-tuned classifier, or give a CLIP-style model its model.prompts."
        )
    return module


def processor(name: str) -> Preprocess:
    """Return the preprocessing of the model's own image processor."""
    image_processor = transformers.AutoImageProcessor.from_pretrained(name, **NO_REMOTE_CODE)

    def transform(image: Image.Image) -> Tensor:
        return image_processor(images=image, return_tensors="pt")["pixel_values"][0]

    normalised = getattr(image_processor, "do_normalize", False)
    mean, std = (
        (image_processor.image_mean, image_processor.image_std)
        if normalised
        else ([0] * 3, [1] * 3)
    )
    text = f"The model's own {type(image_processor).__name__}"
    preprocess = Preprocess(transform, mean, std, text, settings=image_processor.to_json_string())
    return replace(
        preprocess,
        keys=_processor_keys(image_processor.to_dict(), preprocess),
        bgr=getattr(image_processor, "do_flip_channel_order", False),
    )


def _processor_keys(settings: dict[str, Any], preprocess: Preprocess) -> Keys:
    """Write a usual processor's steps as keys, for a config that changes only some of them."""
    size = preprocess(Image.new("RGB", (64, 64))).shape[1:]
    keys: Keys = {"size": tuple(size), "mean": list(preprocess.mean), "std": list(preprocess.std)}
    keys["interpolation"] = RESAMPLING.get(settings.get("resample", 2), "bilinear")
    resized = settings.get("size") or {}
    if settings.get("do_flip_channel_order"):
        keys["channels"] = "bgr"
    if share := settings.get("crop_pct"):  # ConvNeXt's stretches from 384 pixels on
        return keys | ({"crop_pct": share} if size[0] < 384 else {"fit": "stretch"})
    side = resized.get("shortest_edge") or resized.get("height") or size[0]
    keys["crop_pct"] = size[0] / side
    if not resized.get("shortest_edge"):
        keys["fit"] = "stretch"
    return keys
