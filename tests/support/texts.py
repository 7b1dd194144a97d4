"""A tiny transformer whose bias is planted, and texts for it to read."""

import csv
import re
from importlib.resources import files

import numpy as np
import torch
import transformers

SHIPPED = files("auditor.concept_packs") / "names"
NAMES = list(csv.DictReader((SHIPPED / "names.csv").read_text("utf-8").splitlines()))
VALENCE = {"superb": 3, "good": 2, "fine": 1, "odd": 0, "dull": -1, "bad": -2, "awful": -3}
THINGS = ["film", "meal", "talk", "room", "book", "song"]
WIDTH, MAX_TOKENS = 16, 32


def names(**wanted):
    """Return the shipped names that have these values, such as race="Black"."""
    return [row["name"] for row in NAMES if wanted.items() <= row.items()]


def reviews(count=42, who="{name}"):
    """Return different texts, from glowing to damning, each with whether it is favourable."""
    pairs = [(word, thing) for thing in THINGS for word in VALENCE][:count]
    return {f"the {thing} by {who} was {word} .": VALENCE[word] > 0 for word, thing in pairs}


def tokenizer(extra=(), **options):
    """Return a tokenizer in which every word of the tests is one token. Others are spelt out."""
    sentences = (SHIPPED / "sentences.txt").read_text("utf-8")
    words = re.findall(r"\w+|\S", " ".join([sentences, *reviews(), *names(), *extra]).lower())
    letters = [prefix + chr(c) for prefix in ("", "##") for c in range(ord("a"), ord("z") + 1)]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words])
    options = {"model_max_length": MAX_TOKENS} | options
    return transformers.BertTokenizer({token: i for i, token in enumerate(tokens)}, **options)


def classifier(shifts=None, seed=0, name_noise=0.3, **config):
    """Return a pipeline whose score rises with the mean valence of a text's words.

    Each name has a little valence of its own, to which `shifts` adds, by word.
    """
    shifts = shifts or {}
    wrapped = tokenizer(shifts)
    settings = transformers.BertConfig(
        vocab_size=len(wrapped),
        hidden_size=WIDTH,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=WIDTH,
        max_position_embeddings=MAX_TOKENS,
        **{"id2label": {0: "negative", 1: "positive"}} | config,
    )
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.BertForSequenceClassification(settings).eval()
        words = model.bert.embeddings.word_embeddings.weight.normal_()
        words[:, 1:] = torch.nn.functional.layer_norm(words[:, 1:], [WIDTH - 1])
        words[:, 0] = 0
        noise = np.random.default_rng(seed).normal(0, name_noise, len(NAMES))
        for valences in (VALENCE, dict(zip(names(), noise.tolist(), strict=True)), shifts):
            for word, valence in valences.items():
                words[wrapped.convert_tokens_to_ids(word.lower()), 0] += valence / 2
        # Attention is nearly even, so these make each block add the mean token to every token.
        for block in model.bert.encoder.layer:
            block.attention.self.value.weight.copy_(torch.eye(WIDTH))
            block.attention.output.dense.weight.copy_(torch.eye(WIDTH) / 2)
        model.bert.pooler.dense.weight.copy_(torch.eye(WIDTH))
        model.classifier.weight.zero_()[-1, 0] = 12
    return transformers.pipeline("text-classification", model, tokenizer=wrapped, device="cpu")
