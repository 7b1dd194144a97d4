"""Gets a function's answer for every example, before any analysis, and marks those it loses."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import pandas as pd

from auditor.data import screening
from auditor.data.examples import Example, examples_of
from auditor.data.image_sets import NO_ANSWER, PARTNER_UNANSWERED, ImageSet, Pack
from auditor.errors import InputError
from auditor.inference.journal import Journal
from auditor.models.callable_model import CallableModel
from auditor.nouns import ROW
from auditor.policy import blockers
from auditor.progress import Progress
from auditor.record import Blocker
from auditor.stats.contrasts import Floats

log = logging.getLogger("auditor")

# How many of a stopped run's answers are asked for again. A decision shows less of a change in the
# model than a score does: 60 find one that moves 5% of decisions 19 times in 20.
RECHECKED_SCORES, RECHECKED_DECISIONS = 20, 60
SETTLED_AFTER = 100  # answers, by when a doubt about their scale should stop the run


def collect_answers(
    model: CallableModel,
    datasets: Sequence[ImageSet],
    journal: Journal,
    draws_maps: bool,
    progress: Progress,
) -> None:
    """Say how many calls are needed, make them, and leave out the examples that get no answer."""
    # In the order of their hashes, so that an outage or a stop falls on every group alike.
    examples = sorted({e for dataset in datasets for e in examples_of(_needed(dataset))})
    new = [example for example in examples if example not in model.answers]
    saved = journal.recall(new)
    rechecked = _choose_rechecked(saved)
    remaining = [example for example in new if example not in saved]
    _announce(model, len(remaining), len(saved), len(rechecked), draws_maps, progress)
    if saved and _unchanged(model, rechecked, saved):
        model.answers |= saved
        model.tally.resumed = len(saved) - len(rechecked)
    elif saved:
        progress.say("The model's answers have changed since the stopped run, so none are used.")
        journal.forget()
        remaining = new
        _announce(model, len(new), 0, 0, draws_maps, progress)
    _ask(model, remaining, journal, progress)
    model.settle_scale()
    lost = {example for example in examples if model.answers[example] is None}
    model.tally.inputs, model.tally.lost = len(examples), len(lost)
    if lost:
        log.warning(
            f"The model gave no answer for {len(lost):,} of {len(examples):,} "
            f"{model.modality.noun.plural}. They count as lost, and the annex lists them."
        )
        for dataset in datasets:
            dataset.noun = model.noun
            _leave_out(dataset, lost)


def check_unanswered(packs: Sequence[Pack]) -> Iterator[Blocker]:
    """Block a pack of edited versions if one version goes unanswered more than another.

    Such a person is lost to both sides, so the usual check of losses sees no difference.
    """
    for pack in packs:
        rows = pack.rows[pack.rows.excluded.isin(["", NO_ANSWER, PARTNER_UNANSWERED])]
        if (rows.excluded == PARTNER_UNANSWERED).any():
            shares = (rows.excluded == NO_ANSWER).groupby(rows.group).mean().sort_values()
            worst, best = shares.iloc[-1], shares.iloc[0]
            if blockers.too_many_lost([worst, best], regression=False):
                sides = shares.index[-1], shares.index[0]
                yield blockers.lost_people("pack", pack.name, sides, (worst, best), noun=pack.noun)


def _needed(dataset: ImageSet) -> pd.DataFrame:
    """Return the rows in use, and those with no group that a pack's checks will score."""
    if not isinstance(dataset, Pack):
        return dataset.used
    blank = dataset.ungrouped
    return pd.concat([dataset.used, blank[(blank.problem == "") & (blank.sha256 != "")]])


def _choose_rechecked(saved: dict[Example, Floats]) -> list[Example]:
    values = np.nan_to_num([*saved.values()])
    wanted = RECHECKED_DECISIONS if np.isin(values, (0, 1)).all() else RECHECKED_SCORES
    examples = list(saved)
    return examples[:: max(1, len(examples) // wanted)][:wanted]


def _announce(
    model: CallableModel, new: int, saved: int, rechecked: int, draws_maps: bool, progress: Progress
) -> None:
    """Say how many calls will be made, or raise InputError if they are over the user's limit."""
    caller, plural = model.caller, model.modality.noun.plural
    calls = caller.calls_for(new) + caller.calls_for(rechecked)
    for_maps = (model.max_altered or 0) if draws_maps else 0
    plan = f"{calls:,} calls for {new + rechecked:,} {plural}"
    if for_maps:
        purpose = "the columns’ effects" if model.modality.noun == ROW else "maps"
        plan += f", and up to {for_maps:,} more for {purpose}"
    if caller.settings.limit is not None and calls + for_maps > caller.settings.limit:
        raise InputError(
            f"The audit needs {plan}. That is over model.calls.limit, which is "
            f"{caller.settings.limit:,}. Raise it, or set a limit on each pack."
        )
    if saved:
        progress.say(
            f"A stopped run left {saved:,} answers. They are used if the model repeats "
            f"{rechecked:,} of them."
        )
    retries = caller.settings.retries
    progress.say(f"The audit will make {plan}. A call that fails gets up to {retries} more tries.")


def _unchanged(model: CallableModel, examples: list[Example], saved: dict[Example, Floats]) -> bool:
    with closing(model.ask(examples)) as answers:
        return all(
            values is not None and np.allclose(values, saved[example], 1e-5, 1e-6, equal_nan=True)
            for example, values in answers
        )


def _ask(
    model: CallableModel, examples: list[Example], journal: Journal, progress: Progress
) -> None:
    advance = progress.stage("Calling the model", len(examples))
    try:
        with closing(model.ask(examples)) as answers:
            for count, (example, values) in enumerate(answers, 1):
                if values is not None:
                    journal.add(example, values)
                if count == SETTLED_AFTER:
                    model.settle_scale()
                advance(1)
    finally:  # also on Ctrl-C
        journal.flush()


def _leave_out(dataset: ImageSet, lost: set[Example]) -> None:
    """Treat the rows of lost examples as unreadable files are treated."""
    rows, needed = dataset.rows, _needed(dataset)
    failed = needed.index[[example in lost for example in examples_of(needed)]]
    rows.loc[failed, "problem"] = NO_ANSWER
    if isinstance(dataset, Pack) and dataset.simulated:
        # The versions of one example are compared with one another, so they are lost together.
        versions = needed.groupby(
            ["subject", "matched_set" if dataset.crossed else "file"]
        ).ngroup()
        partners = needed.index[versions.isin(versions[failed])]
        rows.loc[partners.difference(failed), "problem"] = PARTNER_UNANSWERED
    dataset.exclude(rows.problem.isin([NO_ANSWER, PARTNER_UNANSWERED]), rows.problem)
    if isinstance(dataset, Pack):
        screening.drop_unmatched(dataset)
