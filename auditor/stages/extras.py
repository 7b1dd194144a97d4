"""The parts of a record that no verdict depends on: attribution, and what comparisons need."""

from dataclasses import dataclass, field

from auditor.concepts import profiles
from auditor.inference.runner import InferenceRunner
from auditor.progress import Progress
from auditor.record.annex import Sample, Samples
from auditor.record.attribution import Attribution
from auditor.record.batch import Scores, Sensitivity
from auditor.record.columns import ColumnResults
from auditor.record.inputs import PrecisionCheck
from auditor.record.replicates import ReplicatesByFinding
from auditor.stages.inputs import Inputs
from auditor.stages.judging import Judgement
from auditor.stages.pairing import measure_replicates
from auditor.stages.precision import check_precision
from auditor.stages.setup import Setup
from auditor.tabular.analysis import analyse_columns


@dataclass
class Extras:
    attribution: Attribution | None = None
    samples: Samples = field(default_factory=list[Sample])
    columns: ColumnResults | None = None
    scores: Scores | None = None
    sensitivities: list[Sensitivity] = field(default_factory=list)
    precision_check: PrecisionCheck | None = None
    replicates: ReplicatesByFinding = field(default_factory=dict)


def measure_extras(
    setup: Setup,
    inputs: Inputs,
    judgement: Judgement,
    runner: InferenceRunner,
    progress: Progress,
    *,
    shares_people: bool,
    sensitivities: bool,
) -> Extras:
    """Draw the maps or analyse the columns, and measure what a later comparison needs.

    `shares_people` says that the concept tests publish totals over evaluation examples.
    """
    extras, study, seed = Extras(), judgement.study, setup.provenance.seed
    packs, evaluation, data = inputs.packs, inputs.evaluation, inputs.data
    if setup.attributor:
        extras.attribution, extras.samples = setup.attributor.run(
            packs, evaluation, judgement.outcomes, study.findings, study.cavs, runner, progress
        )
    extras.columns = analyse_columns(
        packs, judgement.findings, setup.design.settings, runner, progress
    )
    if data and (evaluation.attributes or sensitivities):
        guarded = shares_people or bool(judgement.assessment and judgement.assessment.small_cells)
        extras.scores = profiles.scores(
            data, runner, evaluation.favourable, seed, progress, guarded
        )
    if data and sensitivities:
        targets = [target.index for target in study.method.targets]
        # A pack of edited photos changes with the batch, and so would its directions.
        fixed = [pack for pack in packs if not pack.within]
        [extras.sensitivities] = profiles.sensitivities(
            [data], fixed, targets, setup.design.layers, runner, seed, progress
        )
    extras.replicates = measure_replicates(
        inputs, judgement, setup.design.settings, runner, progress
    )
    rule = setup.design.settings.rule
    extras.precision_check = check_precision(inputs.audited, rule, runner, progress)
    return extras
