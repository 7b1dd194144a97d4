"""Running one model on two batches of examples, to test its concept sensitivities for drift."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from auditor.concepts import profiles
from auditor.concepts.targets import traced_classes
from auditor.config import AuditConfig, DataConfig
from auditor.data.image_sets import ImageSet
from auditor.data.loading import load_data
from auditor.data.packs import load_packs
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.faces.pairs import OwnPhotos
from auditor.inference.runner import InferenceRunner
from auditor.modalities.image import Images
from auditor.models.loading import LiveModel, open_model
from auditor.monitoring.shifts import correct_shifts, sensitivity_shifts
from auditor.nouns import TEXT
from auditor.progress import Progress
from auditor.record import MIN_CLEAR, MIN_TESTED
from auditor.record.changes import Drift
from auditor.store.cache import Cache

# The settings of [data] that also apply to a batch which is a table.
TABLE_SETTINGS = {"images", "file", "subject", "subject_pattern", "allow_missing"}


def probe_drift(
    config: AuditConfig, batch_sources: Sequence[Any], live: LiveModel | None, progress: Progress
) -> Drift:
    """Test whether a model's concept sensitivities differ between an earlier and a later batch.

    Each source is a table, a folder, a DataFrame or a Dataset, and needs no labels.
    """
    if not config.packs:
        raise InputError("Concept sensitivities need a pack. Name one under [[packs]].")
    config.check_within()
    run = config.run
    with open_model(
        config.model, live, run.device, run.batch_size, precision=run.precision
    ) as model:
        if model.task.pairwise:
            raise InputError("For a verification model, audit each batch and compare the audits.")
        if model.modality.noun == TEXT:
            raise InputError(
                "Drift between two batches is tested only for image models. For a text model, "
                "audit each batch and compare the audits."
            )
        batches = [_load_batch(source, config.data) for source in batch_sources]
        layers = model.choose_layers(config.tcav.layers)
        if not layers:
            raise InputError("Concept sensitivities need a hidden layer. See `auditor layers`.")
        classes = traced_classes(model.task, config.tcav, config.policy.favourable)
        packs = load_packs(config.packs, config.run.seed, progress)
        within = any(pack.within for pack in config.packs)
        data = load_data(config.data) if config.data and within else None
        screen(packs, data, progress)
        if data and config.data and isinstance(model.modality, Images):
            decoding = model.modality.preprocess.decoding
            photos = OwnPhotos(data, config.data, run.seed, progress, decoding=decoding)
            packs = photos.swap_in(config.packs, packs)
        for batch in batches:
            screen([], batch, progress)
            if (people := batch.used.subject.nunique()) < MIN_CLEAR:
                raise InputError(f"{batch.origin} shows {people} people. Drift takes {MIN_CLEAR}.")
        model.modality.check([*packs, *batches])
        runner = InferenceRunner(model, Cache(run.cache, run.cache_gb))
        if classes is None:  # from both batches, so that the choice favours neither
            examples = [
                e for batch in batches for e in profiles.one_example_per_person(batch, run.seed)
            ]
            logits = runner.logits(examples, progress, "Choosing targets")
            classes = model.task.predictions(logits).mean(0).argsort(descending=True).tolist()
        old, new = profiles.sensitivities(
            batches, packs, classes, layers, runner, run.seed, progress
        )
    if not old:
        raise InputError(f"No pack has {MIN_TESTED} people in a group and as many outside it.")
    return correct_shifts(sensitivity_shifts(old, new, config.policy.alpha), config.policy.alpha)


def _load_batch(source: Any, data: DataConfig | None) -> ImageSet:
    """Load a batch without labels or groups. A table is otherwise read as `data` says."""
    if isinstance(source, str | PathLike):
        is_table = Path(source).is_file()
    else:
        is_table = hasattr(source, "columns")
    settings = data.model_dump(include=TABLE_SETTINGS) if data and is_table else {}
    settings |= {"path": source, "label": False}
    batch = AuditConfig.parse({"data": settings}, origin="batch").data
    assert batch
    return load_data(batch)
