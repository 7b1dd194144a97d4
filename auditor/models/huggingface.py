"""Image classifiers and CLIP-style zero-shot classifiers from transformers."""

from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from auditor.config import ModelConfig, Task
from auditor.errors import InputError, quoted
from auditor.models.preprocess import Preprocess
from auditor.models.sources import Source, with_head_of
from auditor.models.weights import State

TASKS: dict[str | None, Task] = {
    "single_label_classification": "multiclass",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
# A model's repository never gets to run code here.
SAFE: dict[str, Any] = {"trust_remote_code": False}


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
        image = nn.functional.normalize(self.clip.get_image_features(x).pooler_output)
        bias = getattr(self.clip, "logit_bias", 0)
        return image @ self.prompts.T * self.clip.logit_scale.exp() + bias


def load(name: str, config: ModelConfig, state: State | None) -> Source:
    transformers.utils.logging.disable_progress_bar()
    own = None if config.preprocess else _preprocess(name)
    if config.prompts:
        if state:
            raise InputError("model.weights does not apply to prompts. Name the tuned folder.")
        clip = _pretrained(transformers.AutoModel, name)
        if not hasattr(clip, "get_text_features"):
            raise InputError(f"{name} is not a CLIP-style model, so it takes no prompts.")
        tokenise = transformers.AutoTokenizer.from_pretrained(name, **SAFE)
        # SigLIP reads the last position, so it needs the full length that it was trained with.
        length = clip.config.text_config.max_position_embeddings
        tokens = tokenise(
            config.prompts, padding="max_length", max_length=length, return_tensors="pt"
        )
        # SigLIP is trained with a sigmoid for each prompt, and has a bias for it. CLIP has none.
        task: Task = "multilabel" if hasattr(clip, "logit_bias") else "multiclass"
        return Source(ZeroShot(clip, tokens), own, config.prompts, task)

    auto = transformers.AutoModelForImageClassification

    def untrained(num_classes: int | None = None) -> nn.Module:
        head = {"num_labels": num_classes} if num_classes else {}
        return auto.from_config(transformers.AutoConfig.from_pretrained(name, **head, **SAFE))

    module: Any = with_head_of(state, untrained) if state else _pretrained(auto, name)
    classes = [label for _, label in sorted(module.config.id2label.items())]
    # With no problem_type, transformers' own pipeline takes a softmax.
    return Source(
        module, own, classes, TASKS.get(module.config.problem_type, None if state else "multiclass")
    )


def _pretrained(auto: Any, name: str) -> Any:
    module, info = auto.from_pretrained(name, output_loading_info=True, dtype=torch.float32, **SAFE)
    if missing := sorted(info["missing_keys"]):
        raise InputError(
            f"{name} has no weights for {quoted(missing[:3])}, so its scores would be random. "
            "Name a fine-tuned classifier, or give a CLIP-style model its model.prompts."
        )
    return module


def _preprocess(name: str) -> Preprocess:
    processor = transformers.AutoImageProcessor.from_pretrained(name, **SAFE)

    def transform(image: Image.Image) -> Tensor:
        return processor(images=image, return_tensors="pt")["pixel_values"][0]

    normalised = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if normalised else ([0] * 3, [1] * 3)
    text = f"The model's own {type(processor).__name__}"
    return Preprocess(transform, mean, std, text, settings=processor.to_json_string())
