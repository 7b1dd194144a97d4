"""Loads a table of decisions or scores, with a row for each."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from auditor.config import AuditConfig
from auditor.data.image_sets import UNKNOWN
from auditor.data.loading import read_groups, read_joined
from auditor.data.ordering import natural_sort_key
from auditor.data.people import People, identify_people
from auditor.data.spelling import TEXT
from auditor.errors import InputError
from auditor.nouns import ROW
from auditor.outcomes.arguments import AssessArguments, policy_limits
from auditor.outcomes.limits import DEFAULT_RATIO, Limit
from auditor.policy import blockers
from auditor.predictions.columns import refuse_counts, without_filler, without_undisclosed
from auditor.predictions.reading import Reading, TableReader
from auditor.predictions.results import Results
from auditor.record import Blocker, GroupCount, ImageSummary
from auditor.record.annex import Exclusion
from auditor.tasks.recorded import SCORING_RATES
from auditor.text import CROSS

log = logging.getLogger("auditor")

NO_RESULT = "no result"  # the reason for leaving a row out
MOST_LISTED = 10_000  # rows without a result, in the annex


def read_results(config: AuditConfig) -> Results:
    """Read the table that the config's [data] describes."""
    data = config.data
    assert data
    results = [name for name in (data.decision, data.score) if isinstance(name, str)]
    table = without_filler(read_joined(data.path, data, "", ROW, [*data.groups, *results]))
    attributes = [*dict.fromkeys(data.groups)]
    if both := {*map(table.column, attributes)} & {*map(table.column, results)}:
        raise InputError(f'The column "{min(both)}" cannot hold both results and groups.')
    reader = TableReader(table, config.model, data, config.policy)
    reading = reader.read()
    columns, notes = read_groups(table, data)
    groups = {}
    for name, column in zip(data.groups, columns, strict=True):
        groups[name], undisclosed = without_undisclosed(table, name, column)
        notes += undisclosed
    people = identify_people(table, data, [*attributes, *results, reader.label or ""], columns, [])
    if not people.column:
        refuse_counts(table)
    subjects, predictions = _number_people(people), reading.predictions
    assert predictions.scored is not None
    notes += people.notes
    for note in notes:
        log.warning(note)
    if reading.favourable is None and len(predictions.classes) <= 2 and not reader.label:
        log.warning(
            "Nothing says which result people want, so both are judged. Name it with --favourable "
            "(policy.favourable)."
        )

    cells, names = _intersect(groups)
    inputs = [cells, subjects if subjects.max() + 1 < len(subjects) else None, predictions.labels]
    decided = np.where(predictions.scored, predictions.per_example().top, -1)
    policy = config.policy.model_copy(update={"favourable": reading.favourable})
    lost = np.flatnonzero(~predictions.scored)[:MOST_LISTED]
    return Results(
        config=config.model_copy(update={"policy": policy}),
        task=reading.task,
        description=" ".join(reading.notes),
        arguments=AssessArguments(
            predictions=predictions,
            groups=groups,
            subjects=subjects,
            listed={},
            limits=_with_scoring_limits(policy_limits(policy, attributes), reading),
            min_accuracy=policy.min_accuracy,
            alpha=policy.alpha,
        ),
        table=table,
        data=ImageSummary(
            name="evaluation",
            origin=data.path.name,
            sha256=_content_hash(names, inputs),
            labelled_by=data.labelled_by,
            subject=people.column,
            groups=_group_counts(cells, names, subjects, predictions.scored),
            notes=[_people_note(people), *notes],
        ),
        sha256=_content_hash([*names, *predictions.classes], [*inputs, decided, reader.scores]),
        scores=reading.scores,
        # A column that was only detected may number each table's rows afresh.
        person_ids=people.ids if data.subject and (people.ids != "").all() else None,
        exclusions=[
            Exclusion("evaluation", table.files[i], names[cells[i]], NO_RESULT) for i in lost
        ],
        blockers=_check_results_vary(reading, decided),
        if_labels_contradict=reading.if_labels_contradict,
    )


def _number_people(people: People) -> np.ndarray:
    """Number each row's person from 0. A row that names nobody is a person of its own."""
    named = (people.ids != "").to_numpy()
    if people.ids[named].is_unique:
        return np.arange(len(named))
    codes, ids = pd.factorize(people.ids[named].astype(TEXT), sort=True)
    numbers = len(ids) - 1 + np.cumsum(~named)
    numbers[named] = codes
    return numbers


def _people_note(people: People) -> str:
    if people.column:
        return f'Rows with the same value in the column "{people.column}" count as one person.'
    return "No column identifies people, so each row counts as a different person."


def _intersect(groups: Mapping[str, pd.Categorical]) -> tuple[np.ndarray, list[str]]:
    """Number each row's combination of groups, and name the combinations."""
    by_cell = pd.DataFrame(groups).groupby([*groups], observed=True)
    cells = by_cell.size().index.to_frame().to_numpy().tolist()
    names = [CROSS.join(group or UNKNOWN for group in cell) for cell in cells]
    return by_cell.ngroup().to_numpy(), names


def _group_counts(
    cells: np.ndarray, names: Sequence[str], subjects: np.ndarray, scored: np.ndarray
) -> list[GroupCount]:
    listed, used = (np.bincount(each, minlength=len(names)) for each in (cells, cells[scored]))
    pairs = np.sort((subjects * len(names) + cells)[scored])
    people = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % len(names), minlength=len(names))
    return [
        GroupCount(
            group=names[k],
            listed=listed[k],
            used=used[k],
            subjects=people[k],
            excluded={NO_RESULT: listed[k] - used[k]} if listed[k] > used[k] else {},
        )
        for k in sorted(range(len(names)), key=lambda k: (natural_sort_key(names[k]), names[k]))
    ]


def _content_hash(names: Sequence[str], columns: Sequence[np.ndarray | None]) -> str:
    """Hash the rows, whatever their order. `names` are what their numbers stand for."""
    present = [column for column in columns if column is not None]
    # Narrow integers sort far faster.
    present = [pd.to_numeric(c, downcast="integer") if c.dtype.kind == "i" else c for c in present]
    digest, order = hashlib.sha256(ascii(names).encode()), np.lexsort(present)
    for column in present:
        digest.update(column[order].astype("<f8").tobytes())
    return digest.hexdigest()


def _with_scoring_limits(limits: list[Limit], reading: Reading) -> list[Limit]:
    """Hold the scoring rates to the limits on selection, unless the policy lists their own.

    The rate of the scores that people want is judged. If that is unknown, both rates are, unless
    there are true labels, which may explain a gap in scores and let the errors be judged instead.
    """
    if not reading.scores:
        return limits
    wanted, added = reading.scores.wanted, []
    like_selection = [limit for limit in limits if limit.metric == "selection_rate"]
    if all(limit.attribute for limit in like_selection):
        like_selection.append(Limit("selection_rate", min_ratio=DEFAULT_RATIO))
    listed = {(limit.metric, limit.attribute) for limit in limits}
    for metric, side in SCORING_RATES.items():
        judged = side == wanted if wanted else reading.predictions.labels is None
        if judged and (metric, None) not in listed:
            added += [
                replace(limit, metric=metric)
                for limit in like_selection
                if (metric, limit.attribute) not in listed
            ]
    return [*limits, *added]


def _check_results_vary(reading: Reading, decided: np.ndarray) -> list[Blocker]:
    """Block if every row has the same result, since no gap could then show."""
    if not reading.task.continuous:
        constant = np.ptp(decided[decided >= 0]) == 0
        return [blockers.constant_decision(ROW, predictions_only=True)] if constant else []
    assert reading.scores
    constant = np.nanmin(reading.scores.values) == np.nanmax(reading.scores.values)
    return [blockers.flat_scores(0, ROW, predictions_only=True)] if constant else []
