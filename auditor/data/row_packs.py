"""The packs of a tabular model: groups of evaluation rows, and rows whose group is switched."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from auditor.config import DataConfig, PackConfig
from auditor.data import row_inputs, screening
from auditor.data.columns import cross
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.images import Scan
from auditor.data.ordering import draw_order
from auditor.data.packs import sort_into_groups
from auditor.errors import InputError
from auditor.record import MIN_TESTED
from auditor.record.columns import Switch
from auditor.text import CROSS, name_key

MAX_SWITCHED = 10_000  # rows in a switched pack, counting every version, unless a limit is set
MIN_SWITCHED_PEOPLE = 1000  # who are used if there are as many, however many the groups


def with_data_groups(
    configs: Sequence[PackConfig], config: DataConfig | None, data: ImageSet | None
) -> list[PackConfig]:
    """Add a pack for each column of the evaluation groups that has none, if it has two groups."""
    taken = {name_key(name) for each in configs for name in (each.name, CROSS.join(each.column))}
    names = {
        name_key(name): name
        for name in (config.groups if config else [])
        if data and len({*data.table.categories(name).unique()} - {""}) > 1
    }
    return [*configs, *(PackConfig(name=name) for key, name in names.items() if key not in taken)]


def pack_of_data(config: PackConfig, data: ImageSet | None, seed: int) -> Pack:
    """Return the screened evaluation rows as a pack, grouped by the column that it is named for."""
    if data is None:
        raise InputError(
            f'Pack "{config.name}" needs rows. Give the pack a path to a table, or give one as '
            "path under [data]."
        )
    pack = Pack(
        name=config.name,
        rows=data.rows.assign(group=cross([data.table.labels(config.name)]), label=""),
        table=data.table,
        origin=data.origin,
        subject=data.subject,
        labelled_by=config.labelled_by or data.labelled_by,
        columns=[config.name],
        match=config.match or [],
        noun=data.noun,
        from_data=True,
    )
    sort_into_groups(pack, config, seed)
    # The rows keep their identities, so that the guards on privacy see who is in several totals.
    scans = map(Scan, data.rows.problem, data.rows.sha256, data.rows.identity)
    screening.apply_exclusions(pack, list(scans))
    return pack


def protected_features(pack: Pack, frame: pd.DataFrame, labels: pd.Series) -> list[str]:
    """Return the model's columns that hold the pack's attribute. `labels` are the rows' groups.

    Beside those that the pack names, they are any that only recode its groups, such as "sex_male".
    """
    named = {*map(name_key, pack.columns)}
    groups = pd.factorize(labels)[0]
    first_of_group = np.unique(groups, return_index=True)[1][groups]

    def recodes(column: pd.Series) -> bool:
        codes = row_inputs.codes_of(column)
        return bool(codes.any() and (codes == codes[first_of_group]).all())

    return [name for name in frame if name_key(name) in named or recodes(frame[name])]


def switched_pack(pack: Pack, config: PackConfig, seed: int) -> Pack | None:
    """Return a sample of the pack's rows, each with every group's value of the attribute.

    It is None if the model reads no column that holds the attribute, which is noted on `pack`, if
    people are too few, or if the config turns it off.
    """
    if (used := pack.used).empty:
        return None
    frame = row_inputs.frame_of(used.photo.tolist())
    columns = protected_features(pack, frame, used.group)
    pack.read_by_model = bool(columns)
    sizes = used.groupby("group").subject.nunique()
    groups = [group for group in pack.groups if sizes.get(group, 0) >= MIN_TESTED]
    if not columns or len(groups) < 2 or config.within is False:
        return None
    rows = used.reset_index(drop=True)
    rows = rows.loc[draw_order(rows.identity, seed, "switch").sort_values().index]
    count = config.limit or max(MAX_SWITCHED // len(groups), MIN_SWITCHED_PEOPLE)
    chosen = rows[rows.group.isin(groups)].drop_duplicates("subject").head(count)
    rng, donors = np.random.default_rng([seed, zlib.crc32(pack.name.encode())]), []
    for group in groups:  # a group such as "young" has many values, so each row draws one
        drawn = rng.choice(rows.index[rows.group == group], len(chosen))
        donors.append(np.where(chosen.group == group, chosen.index, drawn))
    own, given = np.tile(chosen.index, len(groups)), np.concatenate(donors)
    versions = row_inputs.mix(frame, {name: given if name in columns else own for name in frame})
    switched = replace(
        pack,
        name=f"{pack.name} (switched)",
        rows=rows.loc[own].reset_index(drop=True),
        groups=groups,
        match=[],
        reference=pack.reference if pack.reference in groups else None,
        notes=[],
        within=True,
        switch=Switch(attribute=pack.name, columns=columns),
    )
    switched.rows["photo"] = row_inputs.row_sources(versions, switched.rows.file)
    switched.rows["group"] = pd.Series(np.repeat(groups, len(chosen)), dtype=object)
    switched.rows["stratum"] = ""
    screening.apply_exclusions(switched, row_inputs.scan_rows(switched.rows))
    return switched
