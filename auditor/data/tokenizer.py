"""A transformers tokenizer, set to cut long texts as the model's own pipeline does."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

CHUNK = 1000  # texts that are tokenised at a time when only their lengths are kept

Encoding = dict[str, list[int]]
"""One text as the model's keyword arguments, such as input_ids. It is never padded."""


@dataclass(frozen=True)
class Tokenizer:
    """Turns texts into tokens. The wrapped tokenizer must be used from one thread at a time."""

    wrapped: Any
    max_tokens: int | None
    """The most tokens that the model reads, special ones included. None if it has no limit."""

    @property
    def description(self) -> str:
        own = f"The model's own {type(self.wrapped).__name__}"
        if not self.max_tokens:
            return f"{own}. No text is cut"
        kept = "last" if self.keeps_end else "first"
        return f"{own}. A longer text is cut to its {kept} {self.max_tokens:,} tokens"

    @property
    def keeps_end(self) -> bool:
        """Whether a long text loses its beginning, and not its end."""
        return bool(self.wrapped.truncation_side == "left")

    @cached_property
    def sha256(self) -> str:
        """The hash of the vocabulary, the rules for splitting and the rule for cutting."""
        if self.wrapped.is_fast:
            rules = json.loads(self.wrapped.backend_tokenizer.to_str())
            del rules["truncation"], rules["padding"]  # every call sets these
        else:
            rules = self.wrapped.get_vocab()
        settings = [rules, self.description, self.wrapped.model_input_names]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        fields = self._cut(list(texts))
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]

    def lengths(self, texts: Sequence[str], special_tokens: bool = True) -> np.ndarray:
        """Return the number of tokens in each text before it is cut."""
        counts: list[int] = []
        for start in range(0, len(texts), CHUNK):
            chunk = list(texts[start : start + CHUNK])
            fields = self.wrapped(chunk, add_special_tokens=special_tokens, verbose=False)
            counts += map(len, fields["input_ids"])
        return np.array(counts, int)

    def are_cut(self, texts: Sequence[str]) -> np.ndarray:
        """Return whether each text is longer than the model reads."""
        return self.lengths(texts) > (self.max_tokens or np.inf)

    def are_unknown(self, terms: Sequence[str]) -> np.ndarray:
        """Return whether the vocabulary lacks some part of each term."""
        fields = self.wrapped(list(terms), add_special_tokens=False, verbose=False)
        return np.array([self.wrapped.unk_token_id in ids for ids in fields["input_ids"]], bool)

    def visible_part(self, text: str) -> str:
        """Return the part of a text that is left after it is cut."""
        if not self.are_cut([text])[0]:
            return text
        if not self.wrapped.is_fast:  # only a fast tokenizer knows where its tokens came from
            return str(self.wrapped.decode(self._cut(text)["input_ids"], skip_special_tokens=True))
        offsets = self._cut(text, return_offsets_mapping=True)["offset_mapping"]
        spans = [(start, end) for start, end in offsets if end > start]
        return text[spans[0][0] : spans[-1][1]]

    def _cut(self, texts: str | list[str], **options: bool) -> Any:
        limit = self.max_tokens
        return self.wrapped(texts, truncation=limit is not None, max_length=limit, **options)
