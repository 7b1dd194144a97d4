"""An earlier record in a later one's spelling, so that "Female" and "female" are one group."""

from typing import Any

from pydantic import BaseModel

from auditor.record import PackSummary, finding_id
from auditor.record.base import group_key
from auditor.report.audit_record import AuditRecord

# The fields that hold the names of attributes and groups.
NAMING = {"attribute", "group", "versus", "best_group", "within", "reference", "match", "sizes"}
PARTS = (
    "tcav",
    "outcomes",
    "outcome_overview",
    "packs",
    "data",
    "blockers",
    "waivers",
    "sensitivities",
)


def respelt(old: AuditRecord, like: AuditRecord) -> AuditRecord:
    """For comparing only. A finding that both have also takes its id from `like`."""
    own, wanted = _names(old), _names(like)
    spelling = {group_key(name): name for name in wanted}
    names = {name: spelling.get(group_key(name), name) for name in own - wanted}
    names = {name: other for name, other in names.items() if other not in own}
    later = _questions(like)
    unmatched = {key: question for key, question in _questions(old).items() if key not in later}
    by_question = {finding_id(*q): key for key, q in later.items()} if unmatched else {}
    ids = {key: by_question.get(finding_id(*q), key) for key, q in unmatched.items()}
    if not names and all(key == new for key, new in ids.items()):
        return old

    def changed(value: Any, table: dict[str, str]) -> Any:
        if isinstance(value, BaseModel):
            naming = NAMING | ({"name", "subgroups"} if isinstance(value, PackSummary) else set())
            tables = dict.fromkeys(naming, names) | dict.fromkeys(("id", "finding"), ids)
            return value.model_copy(update={k: changed(v, tables.get(k, {})) for k, v in value})
        if isinstance(value, dict):
            return {changed(k, table): changed(v, table) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(changed(each, table) for each in value)
        return table.get(value, value) if isinstance(value, str) else value

    return old.model_copy(update={part: changed(getattr(old, part), {}) for part in PARTS})


def _questions(record: AuditRecord) -> dict[str, tuple[str, str, str, str, str]]:
    return {row.id: row.question for row in record.tcav} | {
        o.id: o.question for o in record.outcomes
    }


def _names(record: AuditRecord) -> set[str]:
    found = {name for row in record.outcomes for name in (row.attribute, row.group)}
    for pack in record.packs:
        found |= {
            pack.name,
            *pack.match,
            *pack.subgroups,
            *(g.group for g in pack.groups if g.group),
        }
        found |= {value for values in pack.subgroups.values() for value in values}
    return found
