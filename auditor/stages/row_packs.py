"""Adds the packs that a tabular model's own rows give."""

from collections.abc import Sequence

from auditor.concepts import privacy
from auditor.config import DataConfig, PackConfig
from auditor.data import row_packs
from auditor.data.image_sets import ImageSet, Pack


def complete_row_packs(
    configs: Sequence[PackConfig],
    loaded: Sequence[Pack],
    data_config: DataConfig | None,
    data: ImageSet | None,
    seed: int,
) -> list[Pack]:
    """Return a pack for each attribute, followed by its switched rows if the model reads it.

    `loaded` are the packs that have a table of their own. They and `data` have been screened.
    """
    by_name = {pack.name: pack for pack in loaded}
    configs = row_packs.with_data_groups(configs, data_config, data)
    real = [by_name.get(each.name) or row_packs.pack_of_data(each, data, seed) for each in configs]
    privacy.leave_out_singled(real)  # first, or the switched rows would give those people away
    return [
        each
        for pack, config in zip(real, configs, strict=True)
        for each in (pack, row_packs.switched_pack(pack, config, seed))
        if each
    ]
