"""Reads a transformers text classifier as its own pipeline would: its tokenizer and its task."""

from copy import deepcopy
from typing import Any

import transformers

from auditor.config import TaskName
from auditor.data.tokenizer import Tokenizer
from auditor.errors import InputError
from auditor.models.huggingface import NO_REMOTE_CODE, PROBLEM_TYPES

NO_LIMIT = 10**9  # a tokenizer that does not know its model's limit gives a larger number
FUNCTIONS: dict[str, TaskName] = {"sigmoid": "multilabel", "softmax": "multiclass"}
HOW_TO_PASS = (
    'Save the tokenizer beside the model, or pass transformers.pipeline("text-classification", '
    "model=model, tokenizer=tokenizer) as the model."
)


def is_text_classifier(module: Any) -> bool:
    """Return whether a transformers model classifies whole texts."""
    names = [base.__name__ for base in type(module).__mro__]
    classifies = any(name.endswith("ForSequenceClassification") for name in names)
    return classifies and module.main_input_name == "input_ids"


def own_tokenizer(module: Any, name: str) -> Tokenizer:
    """Load the tokenizer that is kept in the repository or folder `name`."""
    if not name:
        raise InputError(f"The model does not say where its tokenizer is. {HOW_TO_PASS}")
    try:
        wrapped = transformers.AutoTokenizer.from_pretrained(name, **NO_REMOTE_CODE)
    except (OSError, ValueError) as error:
        raise InputError(f"No tokenizer could be loaded from {name}. {HOW_TO_PASS}") from error
    # With no files to read, transformers builds a tokenizer that knows only its special tokens.
    if len(wrapped) <= len(wrapped.all_special_tokens) + 2:
        raise InputError(f"{name} holds no tokenizer. {HOW_TO_PASS}")
    return Tokenizer(wrapped, _limit(module, wrapped))


def pipeline_tokenizer(pipeline: Any) -> Tokenizer:
    """Return a copy of a pipeline's tokenizer, with any max_length that the pipeline was given."""
    given = pipeline._preprocess_params.get("max_length")
    return Tokenizer(
        deepcopy(pipeline.tokenizer), given or _limit(pipeline.model, pipeline.tokenizer)
    )


def task_of(module: Any, pipeline: Any = None) -> TaskName:
    """Return the task that the function which a pipeline applies to the logits stands for."""
    config = module.config
    function = pipeline and pipeline._postprocess_params.get("function_to_apply")
    task = FUNCTIONS.get(function.value) if function else None
    task = task or PROBLEM_TYPES.get(config.problem_type, "multiclass")
    return "binary" if config.num_labels == 1 and task != "regression" else task


def _limit(module: Any, wrapped: Any) -> int | None:
    """Return the tokenizer's limit or, if the model has fewer positions, the number of those."""
    limits = [wrapped.model_max_length]
    if (positions := getattr(module.config, "max_position_embeddings", None) or 0) > 0:
        # RoBERTa and its relatives number their positions from after the padding token's id.
        table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        limits.append(positions if padding is None else positions - padding - 1)
    return min(limits) if min(limits) < NO_LIMIT else None
