"""Attribution for one audit, from top to bottom. No result of the audit depends on it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pandas as pd
from torch import Tensor

from auditor.attribution import averages, pictures, topics, trial
from auditor.attribution.grids import Grid, survey
from auditor.attribution.job import Concept, Job, reason
from auditor.attribution.sampling import Pick, choose
from auditor.attribution.topics import Source
from auditor.config import AttributionConfig
from auditor.data.examples import examples_of
from auditor.data.packs import Pack
from auditor.errors import InputError
from auditor.inference.runner import InferenceRunner
from auditor.models.base import DifferentiableModel
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.record import Finding, Outcome
from auditor.record.annex import Map, Sample
from auditor.record.attribution import Attribution, ConceptMap, GroupMaps, MethodScore, Topic
from auditor.tasks.evaluation_set import EvaluationSet

Cavs = Mapping[tuple[str, str, str], Tensor]  # by attribute, group and layer

DEFAULT_METHODS = ("grad_cam", "integrated_gradients", "concept")
AVERAGED_METHODS = ("grad_cam", "cam", "gradient")  # those that take one pass an image
# Steps of Integrated Gradients, and points on a curve. The defaults are held to a time budget.
QUICK, THOROUGH = (12, 3), (48, 7)
MAX_GROUP_MAPS, MAX_CONCEPT_MAPS = 8, 48
MAX_MAPPED_CLASSES = 4  # each costs a backward pass, unless `targets` names more


class Attributor:
    def __init__(
        self,
        network: DifferentiableModel,
        layers: list[Layer],
        settings: AttributionConfig,
        targets: Sequence[int] | None,
        seed: int,
    ) -> None:
        """`targets` are the classes that TCAV follows through `layers`, if they are known yet."""
        self.network, self.layers, self.settings, self.seed = network, layers, settings, seed
        self.methods = list(dict.fromkeys(settings.methods or DEFAULT_METHODS))
        self.steps, self.points = THOROUGH if settings.methods else QUICK
        self.instead_of = _rival(network, settings.instead_of, targets)
        self.mapped_classes = max(MAX_MAPPED_CLASSES, len(targets or []))
        self.notes: list[str] = []

    def run(
        self,
        packs: Sequence[Pack],
        evaluation: EvaluationSet,
        outcomes: Sequence[Outcome],
        findings: Sequence[Finding],
        cavs: Cavs,
        runner: InferenceRunner,
        progress: Progress,
    ) -> tuple[Attribution | None, list[Sample]]:
        if not self.settings.samples:
            return None, []
        self.notes = []
        samples: list[Sample] = []
        scores: list[MethodScore] = []
        groups: list[GroupMaps] = []
        concept_maps: list[ConceptMap] = []
        with self._disclosed("Attribution"):
            sources = [topics.from_pack(pack, findings, self.seed) for pack in packs]
            with self._disclosed("Samples of the evaluation images"):
                sources += topics.from_evaluation(evaluation, outcomes, runner, self.seed, progress)
            sources = [source for source in sources if source.topics]
            sources.sort(key=lambda s: (not s.rows.wrong.any(), not s.topics[0].flagged))
            picks = choose(sources, self.settings.samples)
            rows = pd.DataFrame([pick.row for pick in picks])
            # Every rank must make this call, so it comes before anything that could fail on one.
            logits = runner.logits(examples_of(rows), progress)
            job, grids = self._job(rows, picks[0].target)
            concepts = (
                _concepts(findings, cavs, sources, grids) if "concept" in self.methods else {}
            )
            scores, maps = self._try_methods(job, picks, concepts, progress)
            samples = self._samples(job, picks, logits, maps)
            groups = self._group_maps(job, sources, scores, progress)
            concept_maps = self._concept_maps(job, sources, concepts, progress)
        classes = self.network.task.classes
        record = Attribution(
            samples=len(samples),
            in_report=self.settings.in_report,
            baseline=self.settings.baseline,
            instead_of=None if self.instead_of is None else classes[self.instead_of],
            path_steps=self.steps,
            curve_points=self.points,
            methods=scores,
            groups=groups,
            concepts=concept_maps,
            notes=self.notes,
        )
        return record, samples

    @contextmanager
    def _disclosed(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # an illustration must not cost the audit
            self.notes.append(f"{what}. {reason(error)}")

    def _job(self, rows: pd.DataFrame, name: str) -> tuple[Job, list[Grid]]:
        """Every sample in one job, and the audited layers that can hold a concept map."""
        network = self.network
        x = averages.inputs(network, rows)
        target, grid = network.task.classes.index(name), None
        grids: list[Grid] = []
        with self._disclosed("Maps of hidden layers"):
            grid, grids = survey(network, self.layers, x[:1], target)
        job = Job(
            *(network, x, target, network.batch_size, self.instead_of, self.settings.baseline),
            grid=grid,
            steps=self.steps,
            seed=(self.seed,),
        )
        return job, grids

    def _try_methods(
        self, job: Job, picks: list[Pick], concepts: dict[Topic, Concept | None], progress: Progress
    ) -> tuple[list[MethodScore], list[dict[str, Map]]]:
        scores: list[MethodScore] = []
        maps: list[dict[str, Map]] = [{} for _ in picks]
        for name in self.methods:
            chosen = [i for i, p in enumerate(picks) if name != "concept" or p.topic in concepts]
            if not chosen:
                if self.settings.methods:
                    self.notes.append("Concept maps. No sample is of a flagged concept test.")
                continue
            trials = []
            for i in chosen:
                own = replace(
                    job,
                    x=job.x[i : i + 1],
                    target=self.network.task.classes.index(picks[i].target),
                    concept=concepts[picks[i].topic] if name == "concept" else None,
                    seed=(self.seed, i),
                )
                trials.append(trial.Trial(own, picks[i].row.subject))
            advance = progress.stage(f"Drawing maps: {name}", len(trials))
            trial.run(name, trials, self.points, advance)
            scores.append(trial.summary(name, trials, self.seed))
            for i, drawn in zip(chosen, trial.maps(name, trials), strict=True):
                maps[i][name] = drawn
        return scores, maps

    def _samples(
        self, job: Job, picks: list[Pick], logits: Tensor, maps: list[dict[str, Map]]
    ) -> list[Sample]:
        task = self.network.task
        predictions = task.predictions(logits)
        many = task.exclusive and len(task.classes) > 2
        return [
            Sample(
                pair=pick.pair,
                topic=pick.topic,
                group=pick.row.group,
                simulated=pick.simulated,
                target=pick.target,
                prediction=float(values[task.classes.index(pick.target)]),
                top=task.classes[int(values.argmax())] if many else None,
                label=pick.row.label,
                wrong=bool(pick.row.wrong),
                jpeg=pictures.jpeg(self.network.modality.preview(x)),
                maps=own,
            )
            for pick, x, values, own in zip(picks, job.x.cpu(), predictions, maps, strict=True)
        ]

    def _group_maps(
        self, job: Job, sources: list[Source], scores: list[MethodScore], progress: Progress
    ) -> list[GroupMaps]:
        drawn = {score.method for score in scores if score.people}
        method = next((name for name in AVERAGED_METHODS if name in drawn), None)
        if method is None:
            self.notes.append("Maps by group need a map from grad_cam, cam or gradient.")
            return []
        sources = [source for source in sources if source.rows.group.nunique() > 1]
        if sources[MAX_GROUP_MAPS:]:
            self.notes.append(f"Maps by group are drawn for {MAX_GROUP_MAPS} attributes at most.")
        if not sources:
            return []
        found, sources = [], sources[:MAX_GROUP_MAPS]
        advance = progress.stage("Averaging maps by group", len(sources))
        for source in sources:
            with self._disclosed(f"Maps by group for {source.topics[0].attribute}"):
                found.append(averages.group_maps(job, source, method))
            advance(1)
        return found

    def _concept_maps(
        self,
        job: Job,
        sources: list[Source],
        concepts: dict[Topic, Concept | None],
        progress: Progress,
    ) -> list[ConceptMap]:
        usable = [(topic, concept) for topic, concept in concepts.items() if concept]
        classes = list(dict.fromkeys(topic.target for topic, _ in usable))[: self.mapped_classes]
        chosen = dict([each for each in usable if each[0].target in classes][:MAX_CONCEPT_MAPS])
        if len(chosen) < len(usable):
            self.notes.append(
                f"Concept maps are drawn for {len(chosen)} of {len(usable):,} flagged findings."
            )
        packs = [source for source in sources if not chosen.keys().isdisjoint(source.topics)]
        found = []
        if packs:
            advance = progress.stage("Averaging concept maps", 1)
            with self._disclosed("Concept maps"):
                found = job.retry_on_oom(
                    partial(averages.concept_maps, packs=packs, concepts=chosen)
                )
            advance(1)
        return found


def _rival(
    network: DifferentiableModel, name: int | str | None, targets: Sequence[int] | None
) -> int | None:
    if name is None:
        return None
    try:
        rival = network.task.index(name)
    except InputError as error:
        raise InputError(f"attribution.instead_of: {error}") from None
    if targets == [rival]:
        raise InputError(
            f'attribution.instead_of is "{network.task.classes[rival]}", the only target. '
            "Name another class to set it against."
        )
    return rival


def _concepts(
    findings: Sequence[Finding], cavs: Cavs, sources: list[Source], grids: list[Grid]
) -> dict[Topic, Concept | None]:
    """Each flagged finding's CAV, at the deepest of `grids` that is significant, or the deepest."""
    significant = {(f.id, f.layer) for f in findings if f.significant}
    concepts: dict[Topic, Concept | None] = {}
    for topic in (topic for source in sources for topic in source.topics):
        if topic.flagged and topic.finding and topic.finding.startswith("T"):
            concepts[topic] = None
            for grid in sorted(grids, key=lambda g: (topic.finding, g.layer.name) in significant)[
                -1:
            ]:
                cav = cavs.get((topic.attribute, topic.group, grid.layer.name))
                concepts[topic] = None if cav is None else Concept(grid, cav)
    return concepts
