"""One model on two batches of images: have its concept sensitivities shifted?"""

from os import PathLike
from pathlib import Path
from typing import Any

from auditor.concepts import profiles
from auditor.concepts.targets import traced_classes
from auditor.config import AuditConfig, Settings
from auditor.data.packs import ImageSet, load_data, load_packs
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.inference.runner import InferenceRunner
from auditor.models.loading import LiveModel, open_model
from auditor.monitoring.shifts import corrected, sensitivity_shifts
from auditor.progress import Progress, Silent
from auditor.record import MIN_CLEAR, MIN_TESTED
from auditor.record.changes import Drift
from auditor.store.cache import Cache


def drift(
    config: Settings,
    earlier: Any,
    later: Any,
    *,
    model: LiveModel | None = None,
    progress: Progress | None = None,
) -> Drift:
    """Each batch is a table, a folder, a DataFrame or a Dataset, and needs no labels."""
    progress = progress or Silent()
    config = AuditConfig.of(config)
    if not config.packs:
        raise InputError("Concept sensitivities need a pack. Name one under [[packs]].")
    run, both = config.run, [_load(config, path) for path in (earlier, later)]
    with open_model(config.model, model, run.device, run.batch_size) as network:
        layers = network.choose_layers(config.tcav.layers)
        if not layers:
            raise InputError("Concept sensitivities need a hidden layer. See `auditor layers`.")
        classes = traced_classes(network.task, config.tcav, config.policy.favourable)
        packs = load_packs(config.packs, config.run.seed, progress)
        screen(packs, None, progress)
        for batch in both:
            screen([], batch, progress)
            if (people := batch.used.subject.nunique()) < MIN_CLEAR:
                raise InputError(f"{batch.origin} shows {people} people. Drift takes {MIN_CLEAR}.")
        network.modality.check([*packs, *both])
        runner = InferenceRunner(network, Cache(run.cache, run.cache_gb))
        if classes is None:  # from both batches, so that the choice favours neither
            examples = [v for batch in both for v in profiles.one_photo_each(batch, run.seed)]
            logits = runner.logits(examples, progress, "Choosing targets")
            classes = network.task.predictions(logits).mean(0).argsort(descending=True).tolist()
        old, new = profiles.sensitivities(both, packs, classes, layers, runner, run.seed, progress)
    if not old:
        raise InputError(f"No pack has {MIN_TESTED} people in a group and as many outside it.")
    return corrected(sensitivity_shifts(old, new, config.policy.alpha), config.policy.alpha)


def _load(config: AuditConfig, path: Any) -> ImageSet:
    """A table is read as the config's own is, but for its labels and groups."""
    columns = {"images", "file", "subject", "subject_pattern", "allow_missing"}
    table = Path(path).is_file() if isinstance(path, str | PathLike) else hasattr(path, "columns")
    own = config.data.model_dump(include=columns) if config.data and table else {}
    data = AuditConfig.parse({"data": own | {"path": path, "label": False}}, origin="batch").data
    assert data
    return load_data(data)
