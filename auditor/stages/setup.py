"""Checks the settings against the model before any data is read, and sets up each analysis."""

import logging
from dataclasses import dataclass

from auditor.attribution.attributor import Attributor
from auditor.attribution.tokens import TokenAttributor
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.study import StudyDesign
from auditor.concepts.targets import traced_classes
from auditor.config import AuditConfig
from auditor.errors import InputError
from auditor.models.base import DifferentiableModel
from auditor.nouns import IMAGE, TEXT
from auditor.progress import Progress
from auditor.stages.provenance import Provenance
from auditor.stages.session import Session
from auditor.store.secret import pairing_secret
from auditor.tasks.base import DecisionRule
from auditor.tasks.evaluation_set import favourable_class

log = logging.getLogger("auditor")

UNTRAINED = "The model is built with random weights, so it cannot be cleared. Set model.weights."


@dataclass(frozen=True)
class Setup:
    provenance: Provenance
    design: StudyDesign
    attributor: Attributor | TokenAttributor | None
    """None for a model that has no gradients and takes neither images nor texts."""


def set_up(config: AuditConfig, session: Session, progress: Progress) -> Setup:
    """Split the config into the part that each analysis needs."""
    model, task, seed = session.model, session.model.task, config.run.seed
    if task.pairwise:
        raise InputError("A verification model can be audited, but not explained or fixed.")
    config.check_not_verification()
    if config.model.input not in (None, model.modality.noun.kind):
        raise InputError(
            f'model.input is "{config.model.input}", but the model takes '
            f"{model.modality.noun.plural}. Correct it, or remove it."
        )
    layers = model.choose_layers([] if config.tcav.all_targets else config.tcav.layers)
    provenance = Provenance.of(config, task, session.live_type)
    targets = traced_classes(task, config.tcav, config.policy.favourable)
    rule = DecisionRule(favourable_class(task, config.policy), config.policy.threshold)
    settings = ConceptSettings(
        task,
        rule,
        provenance.policy,
        config.tcav.permutations,
        seed,
        model.device,
        model.noun,
        session.runner.process_group,
    )
    design = StudyDesign(layers, config.tcav, config.attribution.concept_maps, settings)
    attributor: Attributor | TokenAttributor | None = None
    if model.modality.noun == TEXT:
        attributor = TokenAttributor(model, config.attribution, seed)
    elif isinstance(model, DifferentiableModel) or model.modality.noun == IMAGE:
        attributor = Attributor(model, layers, config.attribution, targets, seed)
    pairing_secret()  # so that a guessable secret is refused now, and not after the long pass
    if model.untrained:
        log.warning(UNTRAINED)
    if session.runner.uncacheable and model.why_uncached:
        progress.say(f"The cache is not used: {model.why_uncached}.")
    session.runner.process_group.check_same(
        "model and settings", (model.weights_sha256, provenance.settings)
    )
    return Setup(provenance, design, attributor)
