"""Loads and screens the packs and the evaluation set, so that bad input fails before the pass."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from auditor.concepts import privacy
from auditor.config import DataConfig, PackConfig, PolicyConfig
from auditor.data.examples import Example, examples_of
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.loading import load_data
from auditor.data.packs import load_packs
from auditor.data.row_inputs import InputForm
from auditor.data.screening import screen
from auditor.data.text_packs import load_text_packs
from auditor.errors import InputError
from auditor.faces.pairs import OwnPhotos
from auditor.modalities.base import Modality
from auditor.modalities.image import Images
from auditor.modalities.rows import Rows
from auditor.modalities.text import Texts
from auditor.models.callable_model import CallableModel
from auditor.models.estimator_model import EstimatorModel
from auditor.nouns import TEXT
from auditor.outcomes.evaluation import OutcomeEvaluation
from auditor.progress import Progress
from auditor.served import reproduction
from auditor.served.columns import ServedResults
from auditor.stages import calls
from auditor.stages.own_photos import Fallback
from auditor.stages.row_packs import complete_row_packs
from auditor.stages.session import Session
from auditor.tasks.evaluation_set import EvaluationSet

log = logging.getLogger("auditor")


@dataclass(frozen=True)
class Inputs:
    packs: list[Pack]
    evaluation: EvaluationSet
    outcomes: OutcomeEvaluation
    served: ServedResults | None
    """The served model's results, if the evaluation table has them."""
    fallback: Fallback | None = None
    """What to test as well if a shipped pack proves unlike the evaluation photos."""
    may_have_fitted: bool = False
    """Whether some of these people may have fitted a fix of the model, whose list is missing."""

    @property
    def data(self) -> ImageSet | None:
        return self.evaluation.data

    @property
    def datasets(self) -> list[ImageSet]:
        return [*self.packs, self.data] if self.data else [*self.packs]

    @property
    def audited(self) -> list[Example]:
        """Every example on which a finding rests, each once."""
        datasets = self.datasets if self.evaluation.measurable else self.packs
        return sorted({example for each in datasets for example in examples_of(each.used)})


def load_inputs(
    pack_configs: Sequence[PackConfig],
    data_config: DataConfig | None,
    policy: PolicyConfig,
    seed: int,
    session: Session,
    progress: Progress,
    draws_maps: bool = False,
    edits_faces: bool = True,
) -> Inputs:
    """Read the tables and check them, then every file, then a sample of the served results.

    A function is called here, because an example that it fails on is lost like an unreadable one.
    Without `edits_faces`, a pack that is `within` the evaluation photos stays a list of its donors.
    """
    modality = session.model.modality
    is_table = isinstance(modality, Rows)
    trained = modality.trained if isinstance(modality, Rows) else None
    form = InputForm(modality.noun, modality.columns, trained)
    data = load_data(data_config, form) if data_config else None
    has_served = bool(data_config and (data_config.score or data_config.decision))
    if isinstance(modality, Texts) and modality.noun == TEXT:
        packs = load_text_packs(pack_configs, data, modality.tokenizer, seed, progress, has_served)
    else:
        _refuse_within(pack_configs, modality)
        with_files = [config for config in pack_configs if config.path or not is_table]
        packs = load_packs(with_files, seed, progress, form)
    evaluation = EvaluationSet(data, session.model.task, data_config, policy)
    outcomes, served = OutcomeEvaluation(evaluation, policy), None
    if data and data_config and has_served:
        served = ServedResults(data, data_config, evaluation)
    ranks, fallback = session.runner.process_group, None
    ranks.check_same("packs", [pack.rows.file.tolist() for pack in packs])
    screen(packs, data, progress, ranks, session.scans)
    if fitting := session.fitted_on.people:  # before any of them lends a face to another's photo
        fitting.leave_out([*packs, data] if data else packs)
    if is_table:
        packs = complete_row_packs(pack_configs, packs, data_config, data, seed)
    if edits_faces and isinstance(modality, Images) and data and data_config:
        decoding = modality.preprocess.decoding
        photos = OwnPhotos(data, data_config, seed, progress, session.runner.cache, decoding)
        packs = photos.swap_in(pack_configs, packs)
        fallback = Fallback(photos, pack_configs, data_config, session)
    inputs = Inputs(packs, evaluation, outcomes, served, fallback, session.fitted_on.unknown)
    if isinstance(session.model, CallableModel) and session.journal:
        session.model.modality.check(inputs.datasets)
        session.model.start_audit(evaluation.rule)
        alters = draws_maps or (is_table and bool(packs))
        calls.collect_answers(session.model, inputs.datasets, session.journal, alters, progress)
    elif isinstance(session.model, EstimatorModel):
        session.model.start_audit(evaluation.rule)
    privacy.leave_out_singled(packs)
    session.model.modality.check(inputs.datasets)
    for dataset in inputs.datasets:
        for note in dataset.notes:
            log.warning(note)
    if served:
        reproduction.check_sample(served, session.runner, progress)
    return inputs


def _refuse_within(configs: Sequence[PackConfig], modality: Modality) -> None:
    for config in configs:
        if config.within and not isinstance(modality, Images | Rows):
            raise InputError(
                f'Pack "{config.name}" has within = "data", which changes faces in photos or names '
                f"in texts. This model takes {modality.noun.plural}."
            )
