"""Loads a checkpoint's weights strictly, apart from those that inference never uses."""

import hashlib
import re
from collections import Counter

import torch
from torch import Tensor, nn

from auditor.errors import InputError, quoted
from auditor.models.checkpoints import Checkpoint, StateDict, with_prefix_removed

# Names that a training wrapper keeps beside the model.
TRAINING_ONLY = re.compile(
    r"criteri|loss|metric|(^|_)(acc|accuracy|f1|auc|auroc|precision|recall|n_averaged)($|_)"
    r"|(class|pos)_?weight|confusion"
)
# Names within the model: heads that only train, and what profilers and old releases left behind.
AUXILIARY = re.compile(r"(AuxLogits|aux[12])\.")
LEFT_BEHIND = ("total_ops", "total_params", "position_ids", "relative_position_index", "attn_mask")


def align_state(checkpoint: Checkpoint, module: nn.Module) -> StateDict:
    """Return the model's own entries, without the prefixes that training wrappers add."""
    expected = module.state_dict().keys()
    state = {k.replace("_orig_mod.", ""): value for k, value in checkpoint.state.items()}
    matches = Counter(
        name[:start]
        for name in state
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in expected
    )
    best = [prefix for prefix, count in matches.items() if count == max(matches.values())]
    if "" in best or not best:
        prefix = ""
    elif len(best) == 1 or max(matches.values()) < 0.9 * len(expected):
        prefix = best[0]
    else:
        raise InputError(
            f"{checkpoint.path} holds the model several times, under "
            f"{quoted(prefix[:-1] for prefix in best)}. Set model.weights_key to the deployed one."
        )
    outside = [
        name
        for name in state
        if not name.startswith(prefix) and not any(map(TRAINING_ONLY.search, name.split(".")[:2]))
    ]
    if outside and max(matches.values()) >= 0.9 * len(expected):
        raise InputError(
            f'{checkpoint.path} has weights beside those under "{prefix[:-1]}": '
            f"{quoted(outside[:3])}. If the served model uses them, build it with a python: "
            f'source. If not, set model.weights_key = "{prefix[:-1]}".'
        )
    return {
        k: v
        for k, v in with_prefix_removed(state, prefix).items()
        if k in expected or not is_training_only(k)
    }


def is_training_only(name: str) -> bool:
    """Return whether inference never uses the entry with this name."""
    wrapper = TRAINING_ONLY.search(name.partition(".")[0])
    return bool(wrapper or AUXILIARY.match(name) or name.endswith(LEFT_BEHIND))


def load_weights(module: nn.Module, checkpoint: Checkpoint) -> None:
    """Load the checkpoint into the module, or raise InputError if it does not fit."""
    # A missing auxiliary head is filled with NaN, so that the audit would stop if it did run.
    absent = {
        name: torch.full_like(value, torch.nan) if value.is_floating_point() else value
        for name, value in module.state_dict().items()
        if AUXILIARY.match(name)
    }
    try:
        module.load_state_dict(absent | align_state(checkpoint, module), strict=True)
    except RuntimeError as error:
        problems = [f"\n  {line.strip():.240}" for line in str(error).splitlines()[1:5]]
        raise InputError(
            f"{checkpoint.path} does not fit the model:{''.join(problems)}\nName the architecture "
            "that was trained or, if it was altered, build it with a python: source."
        ) from None


def hash_weights(module: nn.Module) -> str:
    """Hash the module's weights, alike whichever file or device they came from."""
    digest = hashlib.sha256()
    for name, value in sorted(module.state_dict().items()):
        if isinstance(value, Tensor):
            digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
            digest.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
