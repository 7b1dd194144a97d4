"""Token attributions for the annex: how a text's score changes when each word is taken out."""

import re
from collections.abc import Sequence
from itertools import pairwise
from math import ceil

import pandas as pd
import torch

from auditor.attribution import topics
from auditor.attribution.concepts import Cavs
from auditor.attribution.failures import Notes, model_call
from auditor.attribution.sampling import Pick, choose_samples
from auditor.config import AttributionConfig
from auditor.data.examples import examples_of
from auditor.data.image_sets import Pack
from auditor.errors import InputError, quoted
from auditor.inference.runner import InferenceRunner
from auditor.modalities.text import Texts
from auditor.models.base import Model
from auditor.progress import Progress
from auditor.record import Finding, Outcome
from auditor.record.annex import TextSample
from auditor.record.attribution import Attribution
from auditor.tasks.evaluation_set import EvaluationSet

MAX_PARTS = 32  # each costs a pass, so a longer text is split into runs of words
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han have no spaces
WORD = re.compile(
    rf"[{UNSPACED}]|[^\W{UNSPACED}](?:[^\W{UNSPACED}]|['’](?=\w)|[\u0300-\u0dff])*|\S"
)


class TokenAttributor:
    """Chooses an audit's sample texts, and measures what each of their words contributes."""

    def __init__(self, model: Model, settings: AttributionConfig, seed: int) -> None:
        assert isinstance(model.modality, Texts)
        given = settings.model_dump(exclude_defaults=True, exclude={"samples"})
        if given.get("methods") == ["occlusion"]:
            del given["methods"]
        if given:
            raise InputError(
                "Texts are explained by occlusion, and only in the annex, so "
                f"{quoted(given)} would be ignored. Remove that from [attribution]."
            )
        self.model, self.modality, self.seed = model, model.modality, seed
        self.samples = 0 if model.decisions_only else settings.samples  # it has no score to share
        """The number of samples, less any that the model's budget of calls cannot pay for."""
        if model.max_altered is not None:
            self.samples = min(self.samples, model.max_altered // (MAX_PARTS + 1))

    def run(
        self,
        packs: Sequence[Pack],
        evaluation: EvaluationSet,
        outcomes: Sequence[Outcome],
        findings: Sequence[Finding],
        cavs: Cavs,
        runner: InferenceRunner,
        progress: Progress,
    ) -> tuple[Attribution | None, list[TextSample]]:
        """Return the record's entry, which holds no text, and the annex's samples."""
        if not self.samples:
            return None, []
        samples: list[TextSample] = []
        notes = Notes()
        with notes.on_failure("Some or all of the token attributions"):
            pools = [topics.pack_pool(pack, findings, self.seed) for pack in packs]
            pools += topics.evaluation_pools(evaluation, outcomes, runner, self.seed, progress)
            picks = choose_samples(topics.by_concern(pools), self.samples)
            advance = progress.stage("Attributing scores to words", len(picks))
            for pick in picks:
                samples.append(self._sample(pick))
                advance(1)
        attribution = Attribution(
            samples=len(samples),
            in_report=False,
            baseline="deletion",
            instead_of=None,
            path_steps=0,
            curve_points=0,
            methods=[],
            groups=[],
            concepts=[],
            notes=notes.sentences,
        )
        return attribution, samples

    def _sample(self, pick: Pick) -> TextSample:
        model, task = self.model, self.model.task
        [example] = examples_of(pd.DataFrame([pick.row]))
        whole, target = example.read().decode(), task.classes.index(pick.target)
        # Words are taken out of the cut text, or those beyond the cut would move up into view.
        tokenizer = self.modality.tokenizer
        parts = split_text(tokenizer.visible_part(whole) if tokenizer else whole)
        texts = ["".join(parts), *(without(parts, i) for i in range(len(parts)))]
        with model_call(model), torch.no_grad():
            logits = model.predict(self.modality.encode(texts).to(model.device)).cpu().double()
        scores = task.scores(logits, [target])[:, 0]
        return TextSample(
            pair=pick.pair,
            topic=pick.topic,
            group=pick.row.group,
            target=pick.target,
            prediction=float(task.predictions(logits)[0, target]),
            label=pick.row.label,
            wrong=bool(pick.row.wrong),
            parts=list(zip(parts, (scores[0] - scores[1:]).tolist(), strict=True)),
            cut=texts[0] != whole,
        )


def split_text(text: str) -> list[str]:
    """Split a text into words and marks, each with the space before it, and lose nothing."""
    ends = [match.end() for match in WORD.finditer(text)]
    run = max(ceil(len(ends) / MAX_PARTS), 1)
    return [text[a:b] for a, b in pairwise([0, *ends[run - 1 : -1 : run], len(text)])]


def without(parts: Sequence[str], index: int) -> str:
    """Return the text with one part taken out, and its neighbours still apart."""
    before, after = "".join(parts[:index]), "".join(parts[index + 1 :])
    if not before:
        return after.lstrip()
    joins_words = before[-1].isascii() and before[-1].isalnum() and after[:1].isalnum()
    return f"{before} {after}" if joins_words else before + after
