"""TCAV and attribution, with a photo's similarity to a mate as the score."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from auditor.attribution import averages, pictures, samples
from auditor.attribution.attributor import Attributor
from auditor.attribution.failures import Notes
from auditor.attribution.grids import choose_grids
from auditor.attribution.job import Job
from auditor.attribution.sampling import Pick
from auditor.config import AttributionConfig, AuditConfig
from auditor.data.examples import Example, examples_of
from auditor.data.ordering import draw_order
from auditor.inference.batches import feed
from auditor.models.base import DifferentiableModel, Model, differentiable
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.record import MIN_TESTED, REST
from auditor.record.annex import Sample
from auditor.record.attribution import Attribution, MethodScore, Topic
from auditor.record.verification import MateSensitivity
from auditor.stats.contrasts import Floats
from auditor.stats.corrections import holm
from auditor.tasks.verification import FaceVerification
from auditor.text import CROSS
from auditor.verification.face_sets import FaceSet
from auditor.verification.pairs import Comparisons, Mask
from auditor.verification.settings import Matching

MOST_IN_GROUP = 100  # people, from whom a group's direction is learned
SCORE = "score against a mate"


class Mates:
    """One photo of each person who has two, in a seeded order, with the embedding of the other."""

    def __init__(
        self,
        model: Model,
        faces: FaceSet,
        compared: Comparisons,
        values: Tensor,
        matching: Matching,
        seed: int,
    ) -> None:
        self.model, self.faces, self.matching, self.seed = model, faces, matching, seed
        mated = compared.mated
        mated = mated[np.unique(compared.people[mated.first], return_index=True)[1]]
        rows = faces.photos.used.iloc[mated.first].assign(mate=mated.second, score=mated.scores)
        self.rows = _shuffled(rows, seed)
        self._values, self._mate_of = (
            values,
            dict(zip(examples_of(rows), mated.second, strict=True)),
        )

    def model_for(self, examples: Sequence[Example]) -> Model:
        """Return the model whose score is the similarity to these examples' mates."""
        model, mates = copy.copy(self.model), [int(self._mate_of[each]) for each in examples]
        model.task = FaceVerification(
            model.task.classes, self._values[mates], self.matching.distance
        )
        return model

    def test_concepts(
        self,
        sets: Sequence[FaceSet],
        compared: Sequence[Comparisons],
        layers: list[Layer],
        config: AuditConfig,
        progress: Progress,
    ) -> list[MateSensitivity]:
        """Test each group's direction at each layer. Half the people at most serve as targets."""
        targets = self.rows.head(min(config.tcav.target_images, len(self.rows) // 2))
        if not layers or len(targets) < MIN_TESTED:
            return []
        progress.say("Tracing the groups through the layers")
        gradients, tests = self._gradients(examples_of(targets), layers), []
        for faces, each in zip(sets, compared, strict=True):
            used = faces.photos.used
            for column in (a.column for a in each.attributes if CROSS not in a.column.attribute):
                rows = used.assign(code=column.codes)
                rows = rows[(rows.code < len(column.names)) & ~rows.subject.isin(targets.subject)]
                rows = _shuffled(rows, self.seed).drop_duplicates(["subject", "code"])
                rows = rows.groupby("code").head(MOST_IN_GROUP)
                if sides := list(_sides(rows.code.to_numpy(), column.names)):
                    along = self._project(examples_of(rows), layers, gradients)
                    tests += [
                        _test(
                            column.attribute, group, layer.name, values, side, config.policy.alpha
                        )
                        for group, side in sides
                        for layer, values in zip(layers, along, strict=True)
                    ]
        adjusted = holm([test.p_adjusted for test in tests]).tolist()
        return [
            t.model_copy(update={"p_adjusted": p}) for t, p in zip(tests, adjusted, strict=True)
        ]

    def _gradients(self, targets: list[Example], layers: list[Layer]) -> list[Tensor]:
        """For each layer, (targets, features)."""

        def step(examples: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
            [found] = differentiable(self.model_for(examples)).forward(x, layers, [0]).gradients
            return {layer.name: each.float() for layer, each in zip(layers, found, strict=True)}

        results = [result for _, result in feed(self.model, targets, step, 1)]
        return [torch.cat([result[layer.name] for result in results]) for layer in layers]

    def _project(
        self, examples: list[Example], layers: list[Layer], gradients: list[Tensor]
    ) -> Floats:
        """Return (layers, examples, targets): each activation times each target's gradient."""

        def step(examples: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
            found = differentiable(self.model).forward(x, layers).activations
            along = [a.float() @ g.T for a, g in zip(found, gradients, strict=True)]
            return {"along": torch.stack(along, 1)}

        results = [result["along"] for _, result in feed(self.model, examples, step, 1)]
        return torch.cat(results).transpose(0, 1).cpu().numpy().astype(float)

    def draw_maps(
        self, layers: list[Layer], settings: AttributionConfig, progress: Progress
    ) -> tuple[Attribution | None, list[Sample]]:
        """Draw maps for the annex, of photos taken from each group in turn."""
        attributor = Attributor(self.model, layers, settings, None, self.seed)
        methods = [name for name in attributor.methods if name not in ("concept", "cam")]
        turns = self.rows.groupby("group").cumcount().sort_values(kind="stable")
        rows = self.rows.loc[turns.index[: attributor.samples]].assign(wrong=False)
        if rows.empty or not methods:
            return None, []
        notes, effort, drawn = Notes(), attributor.effort, []
        scores: list[MethodScore] = []
        first_output = self.model.task.classes[0]  # with a mate, every output gives the same score
        topic = Topic(
            finding="", flagged=False, attribute="", group="", versus=REST, target=first_output
        )
        picks = [Pick(i, topic, row, False) for i, (_, row) in enumerate(rows.iterrows(), 1)]
        with notes.on_failure("Some or all of the maps"):
            job = self._job(rows, layers, settings, effort.path_steps)
            scores, maps = samples.draw_maps(methods, job, picks, {}, effort.curve_points, progress)
            drawn = [
                Sample(
                    pair=pick.pair,
                    topic=topic,
                    group=pick.row.group,
                    simulated=False,
                    target=SCORE,
                    prediction=self.matching.sign * pick.row.score,
                    top=None,
                    label="",
                    wrong=False,
                    jpeg=pictures.jpeg(self.model.modality.preview(x)),
                    maps=by_method,
                )
                for pick, x, by_method in zip(picks, job.x.cpu(), maps, strict=True)
            ]
        attribution = Attribution(
            samples=len(drawn),
            in_report=False,
            baseline=settings.baseline,
            instead_of=None,
            path_steps=effort.path_steps,
            curve_points=effort.curve_points,
            methods=scores,
            groups=[],
            concepts=[],
            backdrops=[],
            notes=notes.sentences,
        )
        return attribution, drawn

    def _job(
        self, rows: pd.DataFrame, layers: list[Layer], settings: AttributionConfig, steps: int
    ) -> Job:
        x, model = averages.load_inputs(self.model, rows), self.model_for(examples_of(rows)[:1])
        job = Job(
            model=model,
            x=x,
            target=0,
            batch_size=model.batch_size,
            baseline_kind=settings.baseline,
            steps=steps,
            seed=(self.seed,),
            model_for=lambda example: self.model_for([example]).for_example(example),
        )
        if isinstance(model, DifferentiableModel):
            return replace(job, grid=choose_grids(model, layers, x[:1], 0)[0])
        return job


def _shuffled(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    return rows.iloc[np.argsort(draw_order(rows.subject, seed, "mates").to_numpy(), kind="stable")]


def _sides(codes: np.ndarray, names: list[str]) -> Iterator[tuple[str, Mask]]:
    """Yield each group that is large enough to test. Of two groups, one test covers both."""
    for code, name in enumerate(names[:1] if len(names) == 2 else names):
        if min((codes == code).sum(), (codes != code).sum()) >= MIN_TESTED:
            yield name, codes == code


def _test(
    attribute: str, group: str, layer: str, along: Floats, side: Mask, alpha: float
) -> MateSensitivity:
    """Test one direction by a t-test whose variance covers both sides and the targets."""
    sensitivities, means = along[side].mean(0) - along[~side].mean(0), along.mean(1)
    parts, effect = (means[side], means[~side], sensitivities), sensitivities.mean()
    error = max(np.sqrt(sum(part.var(ddof=1) / len(part) for part in parts)), 1e-30)
    df = min(map(len, parts)) - 1
    margin = special.stdtrit(df, 1 - alpha / 2) * error
    return MateSensitivity(
        attribute=attribute,
        group=group,
        layer=layer,
        people=len(sensitivities),
        score=(sensitivities > 0).mean(),
        effect=effect,
        ci=(effect - margin, effect + margin),
        p_adjusted=2 * special.stdtr(df, -abs(effect) / error),
    )
