"""Attribution for one audit, from top to bottom. No result of the audit depends on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from auditor.attribution import averages, report_maps, samples, topics
from auditor.attribution.backdrops import backdrops
from auditor.attribution.concepts import Cavs, choose_cavs
from auditor.attribution.failures import NotApplicableError, Notes, model_call
from auditor.attribution.grids import Grid, choose_grids
from auditor.attribution.job import Job
from auditor.attribution.methods import METHODS
from auditor.attribution.sampling import choose_samples
from auditor.attribution.topics import SamplePool
from auditor.config import AttributionConfig
from auditor.data.examples import examples_of
from auditor.data.image_sets import Pack
from auditor.errors import InputError
from auditor.inference.runner import InferenceRunner
from auditor.models.base import DifferentiableModel, Model
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.record import Finding, Outcome
from auditor.record.annex import Sample
from auditor.record.attribution import Attribution, Backdrop, ConceptMap, GroupMaps, MethodScore
from auditor.tasks.base import Task
from auditor.tasks.evaluation_set import EvaluationSet

DEFAULT_METHODS = ("grad_cam", "integrated_gradients", "concept")
MAX_MAPPED_CLASSES = 4  # with concept maps, unless `targets` names more; each costs a backward pass


@dataclass(frozen=True)
class MapEffort:
    """How much computation goes into each map."""

    path_steps: int
    """The fewest steps of Integrated Gradients."""
    curve_points: int
    """The points on each deletion or insertion curve."""


QUICK = MapEffort(path_steps=12, curve_points=3)  # holds the default methods to a time budget
THOROUGH = MapEffort(path_steps=48, curve_points=7)  # for methods that the user named


@dataclass
class _Drawn:
    """What has been drawn so far. It is kept if a later step fails."""

    scores: list[MethodScore] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    group_maps: list[GroupMaps] = field(default_factory=list)
    concept_maps: list[ConceptMap] = field(default_factory=list)
    backdrops: list[Backdrop] = field(default_factory=list)


class Attributor:
    """Draws an audit's maps: those of sample images, and averages over groups and concepts."""

    def __init__(
        self,
        model: Model,
        layers: list[Layer],
        settings: AttributionConfig,
        targets: Sequence[int] | None,
        seed: int,
    ) -> None:
        """Check the settings. `targets` are the classes that TCAV tests, if they are known yet."""
        self.model, self.layers, self.settings, self.seed = model, layers, settings, seed
        self.effort = THOROUGH if settings.methods else QUICK
        if settings.samples and model.max_altered and not self.samples:
            raise InputError(
                f"The maps of one image take up to {self._passes_per_sample:,} calls, but "
                f"model.calls.attribution allows {model.max_altered:,}."
            )
        self.instead_of = _contrast_class(model.task, settings.instead_of, targets)
        self.max_classes = max(MAX_MAPPED_CLASSES, len(targets or []))

    @property
    def methods(self) -> list[str]:
        """Those of the named methods that can run on this model, or else the defaults."""
        named: list[str] = list(dict.fromkeys(self.settings.methods or ()))
        if isinstance(self.model, DifferentiableModel):
            return named or [*DEFAULT_METHODS]
        # Occlusion hides too little to change most decisions, where LIME hides half the image.
        default = "lime" if self.model.decisions_only else "occlusion"
        return [name for name in named if METHODS[name].forward_passes] or [default]

    @property
    def samples(self) -> int:
        """The number of samples, less any that the model's budget of calls cannot pay for."""
        if self.model.max_altered is None:
            return self.settings.samples
        return min(self.settings.samples, self.model.max_altered // self._passes_per_sample)

    @property
    def _passes_per_sample(self) -> int:
        curves = 1 + 3 * self.effort.curve_points
        return sum((METHODS[name].forward_passes or 0) + curves for name in self.methods)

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
        """Return the record's entry, which notes any expected failure, and the annex's samples."""
        if not self.samples:
            return None, []
        drawn, notes = _Drawn(), Notes()
        if set(self.settings.methods or ()) - set(self.methods):
            notes.add(
                "Some of the methods that were asked for are left out, because they need to look "
                "inside the model."
            )
        if self.samples < self.settings.samples:
            notes.add(
                f"Maps are drawn for {self.samples} of the {self.settings.samples} images that "
                "were asked for, to keep within the number of calls that the settings allow."
            )
        with notes.on_failure("Some or all of the maps"):
            pools = [topics.pack_pool(pack, findings, self.seed) for pack in packs]
            with notes.on_failure("Samples of the evaluation images"):
                pools += topics.evaluation_pools(evaluation, outcomes, runner, self.seed, progress)
            self._draw(drawn, topics.by_concern(pools), findings, cavs, runner, notes, progress)
        return self._record(drawn, notes), drawn.samples

    def _draw(
        self,
        drawn: _Drawn,
        pools: list[SamplePool],
        findings: Sequence[Finding],
        cavs: Cavs,
        runner: InferenceRunner,
        notes: Notes,
        progress: Progress,
    ) -> None:
        """Fill in `drawn`, one step at a time."""
        picks = choose_samples(pools, self.samples)
        if not picks:
            raise NotApplicableError("there are no images to sample")
        rows = pd.DataFrame([pick.row for pick in picks])
        examples = examples_of(rows)
        # Every rank must make this call, so it comes before anything that could fail on one.
        with model_call(self.model):
            logits = runner.logits(examples, progress)
        job, grids = self._job(rows, picks[0].target, notes)
        concepts = choose_cavs(findings, cavs, pools, grids) if "concept" in self.methods else {}
        methods = self.methods
        if "concept" in methods and not any(pick.topic in concepts for pick in picks):
            methods = [name for name in methods if name != "concept"]
            if self.settings.methods:
                notes.add(
                    "Concept maps are left out, because no sample illustrates a finding that was "
                    "flagged on a pack."
                )
        drawn.scores, maps = samples.draw_maps(
            methods, job, picks, concepts, self.effort.curve_points, progress
        )
        drawn.samples = samples.annex_samples(job, picks, logits, maps)
        if not isinstance(self.model, DifferentiableModel):
            return  # averaging over many people would take thousands of passes
        drawn.group_maps = report_maps.by_group(job, pools, drawn.scores, notes, progress)
        drawn.concept_maps = report_maps.by_concept(
            job, pools, concepts, self.max_classes, notes, progress
        )
        mapped = {each.topic for each in drawn.group_maps + drawn.concept_maps}
        drawn.backdrops = backdrops(self.model, pools, mapped)

    def _job(self, rows: pd.DataFrame, class_name: str, notes: Notes) -> tuple[Job, list[Grid]]:
        """Return one job with every sample, and the audited layers that can hold a concept map."""
        x = averages.load_inputs(self.model, rows)
        if x.ndim != 4:
            raise NotApplicableError("the model’s inputs are not images")
        target = self.model.task.classes.index(class_name)
        cam_grid: Grid | None = None
        audited_grids: list[Grid] = []
        if isinstance(self.model, DifferentiableModel):
            with notes.on_failure("Maps of hidden layers"):
                cam_grid, audited_grids = choose_grids(self.model, self.layers, x[:1], target)
        job = Job(
            model=self.model,
            x=x,
            target=target,
            batch_size=self.model.batch_size,
            instead_of=self.instead_of,
            baseline_kind=self.settings.baseline,
            grid=cam_grid,
            steps=self.effort.path_steps,
            seed=(self.seed,),
        )
        return job, audited_grids

    def _record(self, drawn: _Drawn, notes: Notes) -> Attribution:
        classes = self.model.task.classes
        return Attribution(
            samples=len(drawn.samples),
            in_report=self.settings.in_report,
            baseline=self.settings.baseline,
            instead_of=None if self.instead_of is None else classes[self.instead_of],
            path_steps=self.effort.path_steps,
            curve_points=self.effort.curve_points,
            methods=drawn.scores,
            groups=drawn.group_maps,
            concepts=drawn.concept_maps,
            backdrops=drawn.backdrops,
            notes=notes.sentences,
        )


def _contrast_class(
    task: Task, name: int | str | None, targets: Sequence[int] | None
) -> int | None:
    """Return the index of the class that attribution.instead_of names, if it is set."""
    if name is None:
        return None
    try:
        index = task.index(name)
    except InputError as error:
        raise InputError(f"attribution.instead_of: {error}") from None
    if targets == [index]:
        raise InputError(
            f'attribution.instead_of is "{task.classes[index]}", the only target. '
            "Name another class to set it against."
        )
    return index
