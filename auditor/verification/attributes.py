"""Builds the attributes of a set of faces: their groups, their losses, and the traits to match."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from auditor.data.numbers import as_number
from auditor.errors import InputError
from auditor.outcomes.groups import encode_groups
from auditor.stats.contrasts import Ints
from auditor.text import CROSS, name_key
from auditor.verification.pairs import Attribute, Mask

MOST_TRAITS, MOST_PROFILES = 3, 500
MOST_UNBANDED = 12  # distinct numbers in a column to match on. More are put into tens.


def usual_traits(columns: Iterable[str]) -> list[str]:
    """Return the first column that is named for gender or sex, and the first named for age."""
    words = {column: {*re.findall("[a-z]+", name_key(column))} for column in columns}
    found = (
        next((column for column in words if words[column] & names), None)
        for names in ({"gender", "sex"}, {"age"})
    )
    return [column for column in found if column]


def build_attributes(
    groups: Mapping[str, pd.Series], traits: Mapping[str, pd.Series], faces: Ints, lost: Mask
) -> list[Attribute]:
    """Return each attribute, and then their intersection.

    The columns and `lost` have an entry for everything that was listed. `faces` picks the entry of
    each face that is compared.
    """
    codes = {name: _trait_codes(values)[faces] for name, values in traits.items()}
    codes = {name: values for name, values in codes.items() if np.ptp(values)}
    _check_traits([*codes.values()])
    arrays = {name: values.to_numpy(object) for name, values in groups.items()}
    attributes = []
    for column in encode_groups(arrays, len(lost), {}):
        own, size = {*map(name_key, column.attribute.split(CROSS))}, len(column.names) + 1
        used = replace(column, codes=column.codes[faces])
        attributes.append(
            Attribute(
                used,
                listed=np.bincount(column.codes, minlength=size),
                lost=np.bincount(column.codes[lost], minlength=size),
                traits={name: each for name, each in codes.items() if name_key(name) not in own},
            )
        )
    return attributes


def _trait_codes(values: pd.Series) -> Ints:
    codes, names = pd.factorize(values)
    numbers = [as_number(name) for name in names]
    if sum(number is not None for number in numbers) > MOST_UNBANDED:
        return np.array([-1 if number is None else int(number // 10) for number in numbers])[codes]
    return np.asarray(codes)


def _check_traits(traits: Sequence[Ints]) -> None:
    profiles = np.unique(np.stack(traits), axis=1).shape[1] if traits else 1
    if len(traits) > MOST_TRAITS or profiles > MOST_PROFILES:
        raise InputError(
            f"Pairs can be matched on {MOST_TRAITS} columns, with {MOST_PROFILES} combinations of "
            f"values. These are {len(traits)}, with {profiles:,}. List fewer in `match`."
        )
