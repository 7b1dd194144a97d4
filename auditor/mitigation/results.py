"""Sets the two audits of the held-out people side by side, and guards the accuracies."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from auditor.data.columns import cross
from auditor.mitigation.costs import Costs
from auditor.mitigation.refitting import Labels
from auditor.mitigation.sample import Sample
from auditor.models.layers import OUTPUT
from auditor.record import Finding, Outcome, Record
from auditor.record.base import MIN_SHOWN, Entry
from auditor.record.fix import AuditReference, GapChange, GapReading, OutcomeChange, OutcomeReading
from auditor.stats.disclosure import Disclosure
from auditor.store.manifest import sha256
from auditor.text import CROSS

Row = TypeVar("Row", Finding, Outcome)
Part = TypeVar("Part", bound=Entry)


def reference(record: Record) -> AuditReference:
    return AuditReference(
        verdict=record.verdict,
        status=record.status,
        sha256=sha256(record.dump()),
        weights_sha256=record.model.weights_sha256,
    )


def gap_changes(before: Record, after: Record | None) -> list[GapChange]:
    """Return each concept finding that has a verdict in either audit."""
    old, new = (
        [row for row in record.tcav if row.layer == OUTPUT] if record else []
        for record in (before, after)
    )
    return [
        GapChange(**_names(row, GapChange), before=_read(a, GapReading), after=_read(b, GapReading))
        for row, a, b in _paired(old, new)
    ]


def outcome_changes(before: Record, after: Record | None) -> list[OutcomeChange]:
    """Return each outcome that has a verdict in either audit."""
    return [
        OutcomeChange(
            **_names(row, OutcomeChange),
            before=_read(a, OutcomeReading),
            after=_read(b, OutcomeReading),
        )
        for row, a, b in _paired(before.outcomes, after.outcomes if after else [])
    ]


def _paired(old: Sequence[Row], new: Sequence[Row]) -> Iterator[tuple[Row, Row | None, Row | None]]:
    before, after = ({row.id: row for row in rows} for rows in (old, new))
    for row in {row.id: row for rows in (old, new) for row in rows if row.verdict}.values():
        yield row, before.get(row.id), after.get(row.id)


def _names(row: Entry, kind: type[Entry]) -> dict[str, str]:
    return row.model_dump(include=kind.model_fields.keys() & type(row).model_fields.keys())


def _read(row: Entry | None, kind: type[Part]) -> Part | None:
    return kind(**_names(row, kind)) if row else None


def publishable(
    costs: Costs, sample: Sample, labels: Labels | None, audits: Sequence[Record]
) -> list[bool]:
    """Return which parts' accuracies can be shown beside the audits' own figures.

    One is left out if subtracting the others from it would reveal the results of a few people.
    """
    shown = [np.isin(np.arange(len(sample)), part.rows) for part in costs.parts]
    known = list(_audited_totals(sample, labels, audits, costs.task.classes)) if labels else []
    cell = np.zeros(len(sample), int)
    for mask in (*known, *shown):
        cell = pd.factorize(2 * cell + mask)[0]
    disclosure = Disclosure(MIN_SHOWN)
    for each, people in pd.Series(sample.people).groupby(cell).nunique().items():
        disclosure.add(each, people)

    def total(mask: np.ndarray) -> dict[int, int]:
        return dict.fromkeys(np.unique(cell[mask]).tolist(), 1)

    for mask in known:
        disclosure.assume(total(mask))
    return [disclosure.publish(total(mask)) for mask in shown]


def _audited_totals(
    sample: Sample, labels: Labels, audits: Sequence[Record], names: list[str]
) -> Iterator[np.ndarray]:
    """Yield the labelled rows of each group, and of each class in it, whose results are public."""
    columns = [pd.Series(sample.groups[name]) for name in sample.group_columns]
    groups = dict(sample.groups)
    if len(columns) > 1:
        groups[CROSS.join(sample.group_columns)] = np.asarray(cross(columns))
    public = {
        (row.attribute, row.group, row.metric, row.target or overview.favourable)
        for record in audits
        if (overview := record.outcome_overview)
        for row in record.outcomes
        if row.value is not None
    }
    for attribute, group, metric, target in sorted(public, key=str):
        rows = labels.rows & (groups[attribute] == group if attribute in groups else True)
        if metric in ("accuracy", "error_rate"):
            yield rows
        elif target in names and names.index(target) in labels.classes:
            of_class = labels.truth[:, labels.classes.index(names.index(target))]
            if metric in ("recall", "tpr", "fnr"):
                yield rows & of_class
            elif metric == "fpr" and len(names) == 2:
                yield rows & ~of_class
