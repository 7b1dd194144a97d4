"""An audit of a table of scored pairs. It needs neither the model nor torch."""

import hashlib
import time
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from auditor.config import AuditConfig, DataConfig
from auditor.data import numbers
from auditor.data.loading import read_groups, read_joined
from auditor.data.tables import Table
from auditor.errors import InputError
from auditor.nouns import ROW
from auditor.progress import Progress
from auditor.record import GroupCount, ImageSummary, ModelSummary, Run
from auditor.record.annex import Annex, Exclusion
from auditor.report.audit_record import AuditRecord
from auditor.stages.provenance import Provenance, versions
from auditor.stats.contrasts import Floats, Ints
from auditor.store.manifest import file_sha256
from auditor.tasks.verification import FaceVerification
from auditor.text import YES_OR_NO, label_key
from auditor.verification import checks
from auditor.verification.attributes import build_attributes, usual_traits
from auditor.verification.pairs import Comparisons, Mask, Pairs, is_repeat
from auditor.verification.recording import Measurement, build_record
from auditor.verification.settings import Matching
from auditor.verification.sides import PHOTOS, find_sides, person_ids, shared_columns

NO_SCORE = "with no score"
MOST_LISTED = 10_000  # rows without a score, in the annex
ROUNDING = 1e-3  # as a share of the range of the scores


def audit_scored_pairs(config: AuditConfig, progress: Progress) -> AuditRecord:
    """Audit the pairs in the config's [data], each with its two people and its score."""
    started, matching, data = time.monotonic(), Matching.of(config), config.data
    assert data
    if not isinstance(data.score, str) or data.decision or data.pairs:
        raise InputError(
            "A table of scored pairs needs one column of scores, as data.score, and takes neither "
            "data.decision nor data.pairs."
        )
    progress.say("Reading the table")
    table = read_joined(data.path, data, "", ROW, [data.score])
    scores = matching.sign * _read_scores(table, data.score)
    files = [table.cells[column].astype(object) for column in find_sides(table, PHOTOS) or ()]
    ids = pd.concat(person_ids(table, files, data.subject or None), ignore_index=True)
    kept, left_out = _distinct_pairs(table, files, ids, scores, data.groups)
    table, scores, ids = _only(table, kept), scores[kept], ids[np.tile(kept, 2)]
    people, scored = pd.factorize(ids, sort=True)[0], np.isfinite(scores)
    mated = people[: len(scores)] == people[len(scores) :]
    _check_labels(table, data, mated)
    checks.check_direction(scores[scored & mated], scores[scored & ~mated])

    # A face is one side of one row, so the table's two sides are stacked.
    match = usual_traits(shared_columns(table)) if data.match is None else data.match
    sides = _stacked(table, [*data.groups, *match, *data.bands])
    groups, notes = read_groups(sides, data)
    by_name = dict(zip(data.groups, groups, strict=True))
    traits = {name: sides.labels(name) for name in match}
    faces, rows = np.flatnonzero(np.tile(scored, 2)), np.arange(scored.sum())
    pairs = Pairs(rows, rows + len(rows), scores[scored])
    comparisons = Comparisons(
        people[faces],
        build_attributes(by_name, traits, faces, ~np.tile(scored, 2)),
        mated=pairs[mated[scored]],
        non_mated=pairs[~mated[scored]],
        all_pairs=False,
    )
    measurement = Measurement.of([comparisons], matching, config.policy.alpha)

    design = pd.DataFrame({"person": people, **by_name})
    summary = ImageSummary(
        name="evaluation",
        origin=data.path.name,
        sha256=_hash(design),
        labelled_by=data.labelled_by,
        subject=data.subject or None,
        groups=_group_counts(groups[0], people, scored),
        notes=[
            f"Each row is one pair, and is counted here by {data.groups[0]}.",
            *left_out,
            *notes,
        ],
    )
    outputs_sha256 = _hash(design.assign(score=np.tile(scores, 2)))
    model = ModelSummary(
        name=config.model.name or data.path.name,
        input=ROW.kind,
        predictions_only=True,
        weights_sha256=file_sha256(table.path) if table.path.is_file() else outputs_sha256,
        outputs_sha256=outputs_sha256,
        code_sha256=None,
        untrained=False,
        parameters=0,
        task=FaceVerification.name,
        classes=1,
        input_shape=[],
        preprocessing="",
        mean=[],
        std=[],
    )
    run = Run(
        seed=config.run.seed,
        device="cpu",
        precision="float64",
        batch_size=0,
        seconds=round(time.monotonic() - started, 1),
        versions=versions(),
    )
    lost = [
        Exclusion("evaluation", table.files[row], groups[0][row], NO_SCORE)
        for row in np.flatnonzero(~scored)[:MOST_LISTED]
    ]
    provenance = Provenance.of(config, FaceVerification(["score"]), None)
    return build_record(measurement, provenance, model, summary, [], run, Annex(exclusions=lost))


def _read_scores(table: Table, name: str) -> Floats:
    """Return the scores, with NaN for a blank."""
    cells = table.categories(name)
    values = numbers.parse({*cells.categories} - {""}, f'The column "{name}"', table.decimal_comma)
    scores = np.array([values.get(text, np.nan) for text in cells.categories], float)[cells.codes]
    if not np.isfinite(scores).any():
        raise InputError(f'The column "{name}" has no scores.')
    return scores


def _distinct_pairs(
    table: Table, files: list[pd.Series], ids: pd.Series, scores: Floats, groups: list[str]
) -> tuple[Mask, list[str]]:
    """Mark the rows that compare two photos for the first time, and say what the others are."""
    if not files:
        return np.ones(len(scores), bool), []
    photos = pd.concat(files, ignore_index=True)
    faces = [ids, photos, *(side for _, side in _stacked(table, groups).cells.items())]
    first, second = photos.groupby(faces, dropna=False).ngroup().to_numpy().reshape(2, -1)
    named = (photos != "").to_numpy().reshape(2, -1).all(0)
    itself = named & (first == second) & np.isfinite(scores)
    # A selfie and a passport photo can share a name. Only a photo itself always scores best.
    best, worst = np.nanmax(scores), np.nanmin(scores)
    itself &= (scores[itself] >= best - ROUNDING * (best - worst)).all()
    repeats = named & ~itself & is_repeat(first, second, scores)
    reasons = {"compare a photo with itself": itself, "repeat an earlier pair": repeats}
    return ~itself & ~repeats, [
        f"Rows that {reason} are not counted. The table has {rows.sum():,}."
        for reason, rows in reasons.items()
        if rows.any()
    ]


def _only(table: Table, rows: Mask) -> Table:
    cells = table.cells[rows].reset_index(drop=True)
    return replace(table, files=list(compress(table.files, rows)), cells=cells, typed=None)


def _check_labels(table: Table, data: DataConfig, mated: Mask) -> None:
    """Raise InputError if a column that marks the mated pairs contradicts the people's ids."""
    column = table.column(data.label) if isinstance(data.label, str) else table.find("label")
    if data.label is False or column is None:
        return
    cells = table.cells[column].astype(object)
    marked = cells.map({cell: YES_OR_NO.get(label_key(cell), -1) for cell in cells.unique()})
    if (wrong := (marked >= 0) & (marked != mated)).any():
        raise InputError(
            f'In {wrong.sum():,} rows, such as {table.files[wrong.argmax()]}, "{column}" and '
            "the ids disagree on whether the pair shows one person. Each person needs an id of "
            "their own. To ignore the column, set label = false."
        )


def _stacked(table: Table, names: list[str]) -> Table:
    """Return these columns for the first side, then the second. One column may serve for both."""
    cells = {
        name: pd.concat(
            [
                table.cells[c].astype(object)
                for c in find_sides(table, [name]) or [table.column(name)] * 2
            ],
            ignore_index=True,
        )
        for name in names
    }
    return replace(table, files=table.files * 2, cells=pd.DataFrame(cells), typed=None)


def _group_counts(groups: pd.Series, people: Ints, scored: Mask) -> list[GroupCount]:
    """Count the rows by the group of their first face, and the people on either side."""
    first, both = groups[: len(scored)], np.tile(scored, 2)
    listed, used = first.value_counts(), first[scored].value_counts()
    subjects = pd.Series(people)[both].groupby(groups[both]).nunique()
    return [
        GroupCount(
            group=name or None,
            listed=listed[name],
            used=used.get(name, 0),
            subjects=subjects.get(name, 0),
            excluded={NO_SCORE: lost} if (lost := listed[name] - used.get(name, 0)) else {},
        )
        for name in sorted(listed.index)
    ]


def _hash(sides: pd.DataFrame) -> str:
    """Hash the pairs, whatever their order."""
    first, second = pd.util.hash_pandas_object(sides, index=False).to_numpy().reshape(2, -1)
    return hashlib.sha256(np.sort(first * second + first + second).tobytes()).hexdigest()
