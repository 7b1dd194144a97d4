"""Load concept packs, the user's own or shipped ones, from their configs. No photo is read yet."""

from collections.abc import Sequence

import pandas as pd

from auditor.config import PackConfig
from auditor.data import numbers, row_inputs, shipped
from auditor.data.columns import check_groups, cross, similar_group_notes
from auditor.data.image_sets import NO_GROUP, NOT_ADULT, NOT_CHOSEN, OVER_LIMIT, UNKNOWN, Pack
from auditor.data.layouts import read_listing
from auditor.data.loading import build_rows, read_joined
from auditor.data.ordering import draw_order, natural_sort_key
from auditor.data.row_inputs import IMAGE_FILES, InputForm
from auditor.data.tables import Table
from auditor.errors import InputError, quoted, suggest_names
from auditor.nouns import IMAGE
from auditor.progress import Progress
from auditor.text import label_key, name_key

POOL = "other images"  # the group of the photos given as `against`
MAX_DONORS = 4000  # photos from which the faces to put into the evaluation photos are chosen


def load_packs(
    configs: Sequence[PackConfig], seed: int, progress: Progress, form: InputForm = IMAGE_FILES
) -> list[Pack]:
    """Return a pack for each config, but for one that only recolours the evaluation photos."""
    # The shipped packs share a data set, so a local copy given for one serves the others.
    source = next((config.source for config in configs if config.source), None)
    configs = [
        config if config.path or config.source else config.model_copy(update={"source": source})
        for config in configs
    ]
    needed = [config for config in configs if form.noun != IMAGE or not recolours_data(config)]
    return [load_pack(config, seed, progress, form) for config in needed]


def recolours_data(config: PackConfig) -> bool:
    """Return whether a pack needs no photos of its own, since it changes the evaluation photos."""
    return bool(config.within) and not config.path and not shipped.find_manifest(config.name).column


def load_pack(
    config: PackConfig, seed: int, progress: Progress, form: InputForm = IMAGE_FILES
) -> Pack:
    """Return a pack, with each row's group, stratum and person."""
    if form.noun != IMAGE and (config.against or not config.path):
        raise InputError(
            f'Pack "{config.name}" needs a path to a table of {form.noun.plural}, with a column '
            "for their groups. Shipped packs and `against` are for images."
        )
    pack = _read_user_pack(config, form) if config.path else _read_shipped_pack(config, progress)
    pack.representative, pack.allow_missing = config.representative, config.allow_missing
    sort_into_groups(pack, config, seed)
    return pack


def sort_into_groups(pack: Pack, config: PackConfig, seed: int) -> None:
    """Apply the config's strata, groups, reference and limit to a pack that has just been read."""
    pack.rows["line"] = pack.rows.index
    pack.rows["stratum"] = _strata(pack)
    if pack.simulated:
        pack.groups = ["darker", "lighter"]
    else:
        pack.exclude(pack.rows.group == "", NO_GROUP)
        if config.groups:
            _merge_groups(pack, config.groups)
        pack.groups = _checked_groups(pack)
        pack.notes += similar_group_notes(pack.used.group)
    if config.reference:
        pack.reference = _group_named(config.reference, pack.groups, pack.name)
    if config.within and pack.noun == IMAGE:  # its `limit` counts evaluation photos
        _apply_limit(pack, MAX_DONORS, seed)
    elif limit := config.limit or (pack.manifest and pack.manifest.limit):
        _apply_limit(pack, limit, seed)


def _read_user_pack(config: PackConfig, form: InputForm) -> Pack:
    assert config.path
    columns, match = config.column or [config.name], config.match or []
    table = read_joined(config.path, config, columns[0], form.noun, columns)
    groups = [] if config.against else [table.labels(column) for column in columns]
    rows, people = build_rows(table, config, columns, groups, match)
    if form.noun != IMAGE:
        roles = ["label", people.column or ""]
        rows["photo"] = row_inputs.read_inputs(table, form, config.text or "text", roles)
    if config.against:
        pool = read_listing(config.against, config.file, columns[0])
        pool_rows, _ = build_rows(pool, config.model_copy(update={"images": None}))
        rows = pd.concat(
            [rows.assign(group=config.name), pool_rows.assign(group=POOL)], ignore_index=True
        )
        cells = pd.concat([table.cells, pool.cells], ignore_index=True).fillna("")
        table = Table(table.path, rows.file.tolist(), cells, decoded=table.decoded or pool.decoded)
    else:
        rows["group"] = cross(groups)
    return Pack(
        name=config.name,
        rows=rows,
        table=table,
        origin=config.path.name,
        subject=people.column,
        labelled_by=config.labelled_by,
        notes=people.notes,
        columns=columns,
        match=match,
        reference=POOL if config.against else None,
        noun=form.noun,
    )


def _read_shipped_pack(config: PackConfig, progress: Progress) -> Pack:
    manifest = shipped.find_manifest(config.name)
    path, origin = shipped.fetch(manifest.dataset, config.source, progress)
    # The hub's cache links to a file without a suffix, so the path must stay unresolved.
    table = read_listing(path, config.file, "")
    rows, people = build_rows(table, config)
    if manifest.column:
        rows["group"] = table.labels(manifest.column)
    pack = Pack(
        name=manifest.name,
        rows=rows,
        table=table,
        origin=origin,
        subject=people.column,
        labelled_by=config.labelled_by,
        columns=[manifest.column] if manifest.column else [],
        match=manifest.match if config.match is None else config.match,
        manifest=manifest,
    )
    adult = table.labels("age").map(name_key).isin(manifest.dataset.adult_ages)
    pack.exclude(~adult, NOT_ADULT)
    return pack


def _strata(pack: Pack) -> pd.Series | str:
    """Return each row's combination of values in the columns that the pack is matched on."""
    columns = [pack.table.labels(name) for name in pack.match]
    for name, values in zip(pack.match, columns, strict=True):
        if not values.any():
            raise InputError(
                f'Pack "{pack.name}" is matched on "{name}", which is blank in every row. Fill it '
                "in, or remove it from `match`."
            )
    if clash := {*map(name_key, pack.match)} & {*map(name_key, pack.columns)}:
        raise InputError(f'Pack "{pack.name}" cannot be matched on its own column {quoted(clash)}.')
    return cross(columns, unknown=UNKNOWN)


def _merge_groups(pack: Pack, groups: dict[str, list[str]]) -> None:
    """Replace each value with the group that lists it, and leave out the values that none does."""
    present = sorted(set(pack.used.group))
    group_of = numbers.assign_groups(present, groups, f'Pack "{pack.name}"')
    for group, entries in groups.items():
        for entry in entries:
            if not numbers.as_range(entry):
                _group_named(entry, present, pack.name)  # raises for a misspelt value
        if group not in group_of.values():
            raise InputError(f'Pack "{pack.name}" has no photos for its group "{group}".')
    pack.rows["group"] = pack.rows.group.map(lambda value: group_of.get(value, ""))
    pack.exclude(pack.rows.group == "", NOT_CHOSEN)


def _group_named(name: str, groups: list[str], pack_name: str) -> str:
    """Return the group that the user means by `name`, in the table's own spelling."""
    for group in groups:
        if label_key(group) == label_key(name):
            return group
    raise InputError(f'Pack "{pack_name}" has no group "{name}". {suggest_names(name, groups)}')


def _checked_groups(pack: Pack) -> list[str]:
    """Return the pack's groups in order, or raise InputError if they cannot be audited."""
    groups = sorted(set(pack.used.group), key=lambda name: (natural_sort_key(name), name))
    if len(groups) < 2:
        raise InputError(
            f'Pack "{pack.name}" needs two groups or more, and has {quoted(groups) or "none"}. '
            "Use a subfolder or a label for each group, or set `against` to a pool of other images."
        )
    check_groups(f'Pack "{pack.name}"', groups, len(pack.used), "groups = {")
    return groups


def _apply_limit(pack: Pack, limit: int, seed: int) -> None:
    """Keep a random `limit` photos, or a few more so that each person's photos stay together."""
    used = pack.used
    order = draw_order(used.subject.where(used.subject != "", used.file), seed, "limit")
    if len(order) > limit:
        pack.exclude(order > order.sort_values().iloc[limit - 1], OVER_LIMIT)
