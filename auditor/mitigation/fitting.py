"""The half of a fix that sees only the fitting people: from the split to the chosen remedy."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from auditor.concepts import checks
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.targets import named_classes
from auditor.config import AuditConfig
from auditor.data.fitting_people import FittingPeople
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.screening import screen
from auditor.errors import InputError, quoted
from auditor.inference.last_layer import read_last_layer
from auditor.mitigation.folds import Folds
from auditor.mitigation.gaps import Gaps, LogitValues
from auditor.mitigation.head import Head
from auditor.mitigation.sample import Sample
from auditor.mitigation.search import Search, search
from auditor.mitigation.split import split_people
from auditor.nouns import IMAGE
from auditor.progress import Progress
from auditor.record import MIN_CLEAR
from auditor.stages.fixed_models import FittedOn
from auditor.stages.inputs import Inputs, load_inputs
from auditor.stages.session import Session
from auditor.tasks.training_set import TrainingSet
from auditor.tasks.true_labels import TrueLabels

log = logging.getLogger("auditor")

MOST_VALUES = 200_000_000  # held at once: inputs of the last layer, and ten sets of its outputs


@dataclass(frozen=True)
class Fitting:
    """What the fitting people gave."""

    people: FittingPeople
    count: int
    unlike_inputs: list[str]
    flagged_attributes: list[str]
    labelled: bool
    limit: float
    search: Search


def fit(
    config: AuditConfig, head: Head, settings: ConceptSettings, session: Session, progress: Progress
) -> Fitting:
    """Split the people, and search for a remedy without running the model on the held-out ones."""
    if session.fitted_on.unknown:
        raise InputError(
            "This model was fixed before, and the list of the people who fitted it is missing. "
            "Fix the original model, or set model.fitted_on."
        )
    task, favourable, seed = settings.task, settings.rule.favourable, settings.seed
    training = None
    if taught := config.explain.training:
        if settings.noun != IMAGE:
            raise InputError("explain.training takes only images. Remove it.")
        training = TrainingSet(taught, TrueLabels(task, favourable, taught), seed)

    def load(without: FittingPeople, edits_faces: bool) -> Inputs:
        others = replace(session, fitted_on=FittedOn(without))
        sets = config.packs, config.data
        with without_warnings():  # the audit of the held-out people gives them
            return load_inputs(
                *sets, config.policy, seed, others, progress, edits_faces=edits_faces
            )

    # Faces are edited only after the split, so that no donor lends one to both sides.
    earlier = session.fitted_on.people or FittingPeople()
    chosen, held_out = split_people(load(earlier, edits_faces=False).datasets, seed)
    inputs = load(held_out, edits_faces=True)
    packs, unlike = _packs_like_inputs(inputs, settings, session, progress)
    trained_on = _screened(training.images, held_out, session, progress) if training else None
    sample = Sample(packs, inputs.data, inputs.evaluation.attributes, trained_on)
    _check_size(sample, head)
    attributes = list(sample.attributes(by_selection_rate=config.policy.favourable is not None))
    if not any(each.is_large for attribute in attributes for each in attribute.comparisons):
        raise InputError(
            f"A fix needs at least {2 * MIN_CLEAR} people in each of two groups, since half of "
            "them are held out. Several hundred in each give a far better one."
        )

    features, logits = read_last_layer(session.runner, head.layer, sample.examples, progress)
    labels = None
    if inputs.evaluation.labels:
        labels = sample.labels(inputs.data, TrueLabels(task, favourable, config.data))
    limit = config.fix.max_accuracy_loss if labels else config.fix.max_changed
    named = named_classes(task, config.tcav, config.policy.favourable)
    gaps, found = Gaps(attributes, logits, named, settings), Search([], None)
    if gaps.flagged:
        advance = progress.stage("Trying remedies", 1)
        folds = Folds(features, sample.fold_units, head.has_bias, settings.rng("fix"))
        costs = sample.costs(LogitValues(logits, task, settings.rule), labels)
        training_labels = sample.labels(trained_on, training.labels) if training else None
        found = search(folds, logits, gaps, costs, limit, labels, training_labels)
        advance(1)
    return Fitting(
        people=earlier.joined(chosen).joined(FittingPeople.of(sample.sets)),
        count=sample.count_people(),
        unlike_inputs=unlike,
        flagged_attributes=list(dict.fromkeys(gap.attribute.pack.name for gap in gaps.flagged)),
        labelled=labels is not None,
        limit=limit,
        search=found,
    )


@contextmanager
def without_warnings() -> Iterator[None]:
    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING

    log.addFilter(is_error)
    try:
        yield
    finally:
        log.removeFilter(is_error)


def _packs_like_inputs(
    inputs: Inputs, settings: ConceptSettings, session: Session, progress: Progress
) -> tuple[list[Pack], list[str]]:
    """Return the packs to fit on, and the names of those that are unlike the model's inputs.

    Edited copies of the evaluation photos stand in for the latter, where they can be made.
    """
    packs, unlike, reasons = [], [], []
    for pack in inputs.packs:
        share = None
        if not pack.within:
            share = checks.coverage(pack, inputs.data, session.runner, settings.seed, progress)
        blockers = checks.check_coverage(pack, share, settings.policy.min_coverage, settings.noun)
        if pack.within or not any(blockers):
            packs.append(pack)
            continue
        unlike.append(pack.name)
        with without_warnings():
            instead = inputs.fallback(pack) if inputs.fallback and share is not None else ""
        if isinstance(instead, Pack):
            packs.append(instead)
        elif instead:
            reasons.append(instead)
    if not packs and not inputs.evaluation.attributes:
        advice = (
            "Give a pack of the model's own inputs, or name their groups under [data]."
            if inputs.data
            else "Give some of those inputs under [data], or declare representative = true."
        )
        raise InputError(
            f"No fix is fitted on {quoted(unlike)}, which is not known to be like the model's "
            "inputs. Closing a gap there could open one in use. "
            + " ".join([advice, *dict.fromkeys(reasons)])
        )
    return packs, unlike


def _screened(
    training: ImageSet, held_out: FittingPeople, session: Session, progress: Progress
) -> ImageSet:
    """Screen the training examples, and leave out any of the people who will test the fix."""
    screen([], training, progress, scans=session.scans)
    training.exclude(held_out.found_in(training), "held out")
    return training


def _check_size(sample: Sample, head: Head) -> None:
    most = MOST_VALUES // (head.inputs + 10 * head.model.task.width)
    if len(sample) > most:
        raise InputError(
            f"With a last layer this large, a fix can be fitted on {most:,} examples, and there "
            f"are {len(sample):,}. Set a limit on the packs and on explain.training, or give "
            "fewer under [data]."
        )
