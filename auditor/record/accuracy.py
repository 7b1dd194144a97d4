"""Which outcome rows measure a model's accuracy, and which of them are pooled over groups."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from auditor.record.base import finding_id
from auditor.record.outcomes import EVERYONE, Outcome
from auditor.text import CROSS

# The published rows of one measure, by attribute and then by group.
RowsByAttribute = dict[str, dict[str, Outcome]]


def accuracy_rows(
    rows: Sequence[Outcome], favourable: str | None
) -> dict[tuple[str, str | None], RowsByAttribute]:
    """Return the published rows that measure accuracy, by their metric and their class."""
    with_recall = {row.target for row in rows if row.metric == "recall"}
    measures: dict[tuple[str, str | None], RowsByAttribute] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        # A model with one decision has its two classes' recalls under other names.
        if (
            row.metric in ("accuracy", "mae", "recall")
            or (row.metric == "tpr" and favourable not in with_recall)
            or (row.metric == "fpr" and not row.target and not with_recall)
        ):
            table = measures[row.metric, row.target][row.attribute]
            if row.value is not None and row.ci:
                table[row.group] = row
    return measures


def fullest_attribute(tables: Iterable[list[Outcome]]) -> list[Outcome]:
    """Return the rows that cover the most examples, out of one list for each attribute."""
    ordered = sorted(
        filter(None, tables), key=lambda rows: (CROSS in rows[0].attribute, rows[0].attribute)
    )
    # Examples are counted and not people, since one person can be in several groups.
    return max(ordered, key=lambda rows: sum(row.n for row in rows), default=[])


def pooled_id(row: Outcome) -> str:
    """Return the key of the replicates of a row's metric over all its attribute's groups."""
    return finding_id("O", row.attribute, EVERYONE, row.metric, row.target or "")
