"""An earlier record in a later one's spelling, so that "Female" and "female" are one group."""

from typing import Any, TypeVar

from pydantic import BaseModel

from auditor.monitoring import format_1
from auditor.record import PackSummary, Record
from auditor.record.base import group_key

# The fields that hold the names of attributes and groups, and those that hold ids.
NAME_FIELDS = {
    "attribute",
    "group",
    "versus",
    "best_group",
    "within",
    "reference",
    "match",
    "sizes",
}
PACK_NAME_FIELDS = NAME_FIELDS | {"name", "subgroups"}
ID_FIELDS = {"id", "finding"}
# The parts of a record in which such fields occur.
SECTIONS = (
    "tcav",
    "outcomes",
    "outcome_overview",
    "packs",
    "data",
    "blockers",
    "waivers",
    "sensitivities",
)


RecordT = TypeVar("RecordT", bound=Record)


def respell(old: RecordT, like: Record) -> RecordT:
    """Return `old` with the names and ids that `like` uses. The copy is only for comparing."""
    names, ids = _changed_names(old, like), format_1.changed_ids(old, like)
    if not names and not ids:
        return old

    def rewrite(value: Any, replacements: dict[str, str]) -> Any:
        if isinstance(value, BaseModel):
            name_fields = PACK_NAME_FIELDS if isinstance(value, PackSummary) else NAME_FIELDS
            by_field = dict.fromkeys(name_fields, names) | dict.fromkeys(ID_FIELDS, ids)
            update = {field: rewrite(item, by_field.get(field, {})) for field, item in value}
            return value.model_copy(update=update)
        if isinstance(value, dict):
            return {rewrite(k, replacements): rewrite(v, replacements) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(rewrite(item, replacements) for item in value)
        return replacements.get(value, value) if isinstance(value, str) else value

    return old.model_copy(update={name: rewrite(getattr(old, name), {}) for name in SECTIONS})


def _changed_names(old: Record, new: Record) -> dict[str, str]:
    """Map each name that `new` spells differently to that spelling, unless `old` has both."""
    old_names, new_names = _names(old), _names(new)
    spellings = {group_key(name): name for name in new_names}
    respelt = {name: spellings.get(group_key(name), name) for name in old_names - new_names}
    return {name: spelling for name, spelling in respelt.items() if spelling not in old_names}


def _names(record: Record) -> set[str]:
    """Return the names of all the attributes and groups in a record."""
    names = {name for row in record.outcomes for name in (row.attribute, row.group)}
    for pack in record.packs:
        names |= {pack.name, *pack.match, *pack.subgroups}
        names |= {count.group for count in pack.groups if count.group}
        names |= {group for groups in pack.subgroups.values() for group in groups}
    return names
