"""Work out who is in each photo, from a column of the table or from the files' paths.

Counting one person's photos as several people overstates the evidence, and so raises false alarms.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditor.config import ImagesConfig
from auditor.data.protected import PROTECTED
from auditor.data.spelling import TEXT
from auditor.data.tables import IMAGE_NAME, Table
from auditor.errors import InputError
from auditor.nouns import IMAGE, Noun
from auditor.text import name_key

PATH = "(path)"  # stands in for a column's name where the paths identify people

ID_SUFFIX = r"( ?(id|uid|no|nr|num|number|code|key|name|#))"
# Column names that always mean a person.
CERTAIN_COLUMN = re.compile(
    rf"(de ?)?(subj(ect)?|person|identity|individual|participant|patient|celeb(rity)?){ID_SUFFIX}?"
    r"|mrn|pid|pat ?id"
)
# Names that mean a person if the table has none of those above.
LIKELY_COLUMN = re.compile(
    r"(face|case|user|candidate|applicant|customer|client|employee|student|member|speaker|actor"
    rf"|worker|donor|driver|lesion|study){ID_SUFFIX}"
)
# Names that mean a person only if the column's values behave like people.
POSSIBLE_COLUMN = re.compile(
    r"(full )?name|id|actor|speaker|user|candidate|applicant|customer|client|uid|email"
)
IDS_IN_PATH = (
    r"(?<![a-z])(?:patient|subject|subj|sub|person|participant|identity|user|case|id)[-_ ]?\d+",
    r"[^/]+(?=\.rf\.[0-9a-f]{32})",  # Roboflow's versions of one photo
)
# Numbered folders that divide a data set into parts, and not into people.
BATCH_FOLDER = re.compile(
    r"(batch|part|shard|chunk|fold|set|split|site|day|class|images?)[-_ ]?\d+/?$"
)
# The end of a file's name that tells one person's photos apart.
VIEW_SUFFIX = r"\(?\d{1,4}\)?|left|right|front(al)?|back|side|lateral"

PLACEHOLDER = re.compile(r"anon(ym\w+)?|none|missing|redacted|tbd")
POSSIBLE_PLACEHOLDER = re.compile(r"-?0+|-1|-?9{2,}|x+|na")
ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+")
SUSPECT_ID = "(?:{})".format(
    "|".join(p.pattern for p in (PLACEHOLDER, POSSIBLE_PLACEHOLDER, ROUNDED_ID))
)

MIN_PEOPLE = 10
MIN_GUESSED_IDS = 12  # different values, before they are taken for people on their behaviour alone
MAX_USUAL_PHOTOS = 30  # of one person
MAX_SEARCHED = 100_000  # rows, for columns to suggest
MAX_BLANK_SHARE = 0.1  # of the photos. With more that name no person, the report has a note.


@dataclass(frozen=True)
class People:
    """Who is in each photo of a table."""

    ids: pd.Series
    """Each row's person, or "" if that is unknown."""
    column: str | None
    """The column that the ids came from, `PATH` for the files' paths, or None for neither."""
    notes: list[str]
    """Signs that people may be miscounted."""


def identify_people(
    table: Table,
    config: ImagesConfig,
    in_use: Sequence[str],
    groups: Sequence[pd.Series],
    never_suggest: Sequence[str],
) -> People:
    """Return each row's person, as the config says or else as the table suggests.

    The columns `in_use` have another role, so they are never taken for people. No note suggests
    them, or those in `never_suggest`. `groups` has each attribute's labels, against which a guess
    is checked.
    """
    files = pd.Series(table.files, table.cells.index, dtype=object)
    nobody = pd.Series("", files.index, dtype=object)
    column: str | None
    if config.subject_pattern:
        ids, column = _extract(files, config.subject_pattern), PATH
        if not ids.any():
            raise InputError(
                f'subject_pattern matches none of the paths. One of them is "{table.files[0]}".'
            )
    elif config.subject:
        ids, column = _read_ids(table, config.subject), config.subject
    elif config.subject is False:
        ids, column = nobody, None
    else:
        ids, column = _detect(table, files, in_use, groups) or (nobody, None)
    if column is None:
        return People(ids, None, _suggest_columns(table, groups, [*in_use, *never_suggest]))
    return People(
        ids, column, _id_notes(ids, column == PATH and not config.subject_pattern, table.noun)
    )


def _detect(
    table: Table, files: pd.Series, in_use: Sequence[str], groups: Sequence[pd.Series]
) -> tuple[pd.Series, str] | None:
    """Return the ids that most probably identify people, and their column."""
    names = [_column_words(column) for column in table.cells]
    available = {
        column: name
        for column, name in zip(table.cells, names, strict=True)
        if name_key(column) not in map(name_key, in_use) and names.count(name) == 1
    }

    def matching(pattern: re.Pattern[str]) -> dict[str, pd.Series]:
        return {c: _read_ids(table, c) for c, name in available.items() if pattern.fullmatch(name)}

    certain, likely = matching(CERTAIN_COLUMN), matching(LIKELY_COLUMN)
    possible = {
        column: ids
        for column, ids in matching(POSSIBLE_COLUMN).items()
        if _behaves_like_people(ids, groups)
    }
    path_ids = next(_ids_in_paths(files, groups), None) if table.noun == IMAGE else None
    paths = {} if path_ids is None else {PATH: path_ids}
    doubtful = None
    for candidates in (certain, likely | paths, possible):
        # Prefer ids that keep to one group, as a face does and an album does not. Of those,
        # prefer the column with the fewest values.
        repeating = [(column, ids) for column, ids in candidates.items() if _has_repeats(ids)]
        if len(repeating) > 1:
            repeating.sort(
                key=lambda item: (not _keeps_to_one_group(item[1], groups), item[1].nunique())
            )
        for column, ids in repeating:
            if not _has_too_few_values(ids):
                _refuse_catch_all_id(ids, column, table.noun)
                return ids, column
            doubtful = doubtful or column
    for column, ids in (certain | likely).items():
        if (ids != "").any() and not _has_repeats(ids):
            return ids, column
    if doubtful:
        raise InputError(
            f'The column "{doubtful}" of {table.path} has very few values. If it names the people, '
            f'set subject = "{doubtful}". If not, name the one that does, or set subject = false.'
        )
    return None


def _id_notes(ids: pd.Series, guessed_from_paths: bool, noun: Noun) -> list[str]:
    """Return a note if many ids are blank, or if they were guessed from the paths."""
    if (blank := (ids == "").mean()) > MAX_BLANK_SHARE:
        return [
            f"{blank:.0%} of the {noun.plural} do not say {_who(noun)}, so each counts as a "
            f"separate person. If some {'show' if noun == IMAGE else 'belong to'} the same person, "
            "the results look more certain than they are."
        ]
    if guessed_from_paths:
        return [
            f"The audit guessed from file and folder names that the images show "
            f"{ids[ids != ''].nunique():,} people. If that is wrong, the model’s team should "
            "correct it (set subject = false, or subject_pattern)."
        ]
    return []


def _suggest_columns(table: Table, groups: Sequence[pd.Series], skip: Sequence[str]) -> list[str]:
    """Return notes on up to three columns whose values behave like people."""
    if not groups:
        return []
    first = slice(MAX_SEARCHED)
    columns = [
        column
        for column in table.cells.columns.drop_duplicates(keep=False)
        if not PROTECTED.search(name_key(column))
        and name_key(column) not in map(name_key, skip)
        and _behaves_like_people(table.cells[column][first], [labels[first] for labels in groups])
    ]
    return [
        f'The column "{column}" repeats within groups, so it may say {_who(table.noun)}. If it '
        "does, the results look more certain than they are, and the model’s team should count "
        "people by it (the subject setting)."
        for column in columns[:3]
    ]


def _who(noun: Noun) -> str:
    return "who is pictured" if noun == IMAGE else "which person is meant"


def _read_ids(table: Table, column: str) -> pd.Series:
    """Return a column of ids, with placeholders blank and "007" merged into "7"."""
    ids = pd.Series(table.categories(column), table.cells.index)
    sizes = _photo_counts(ids)
    # Only these few can need a change, and a table may have a million ids.
    names = pd.Series(ids.cat.categories.take(sizes.index.codes), dtype=TEXT)
    suspects = sizes[names.str.fullmatch(SUSPECT_ID, case=False).to_numpy(bool)]
    if rounded := [name for name in suspects.index[suspects > 1] if ROUNDED_ID.fullmatch(name)]:
        raise InputError(
            f'The column "{column}" has ids such as {rounded[0]}, which a spreadsheet has rounded, '
            "so that different people share one. Export it again as text."
        )
    # 0 or 999 may be someone's id, unless it has far more photos than anyone else.
    usual = sizes.quantile(0.9, interpolation="lower") if len(sizes) > 2 else np.inf
    replacements = {
        name: ""
        for name, size in suspects.items()
        if PLACEHOLDER.fullmatch(name_key(name))
        or (POSSIBLE_PLACEHOLDER.fullmatch(name_key(name)) and size > max(3 * usual, MIN_PEOPLE))
    }
    padded = names[names.str.fullmatch(r"0\d+")]
    bare = padded.str.lstrip("0")
    also_bare = bare.isin(names[names.str.fullmatch(r"[1-9]\d*")]) if len(padded) else []
    replacements |= dict(zip(padded[also_bare], bare[also_bare], strict=True))
    if not replacements:
        return ids
    return ids.map(lambda name: replacements.get(name, name)).astype("category")


def _photo_counts(ids: pd.Series) -> pd.Series:
    """Return the number of photos under each id, largest first."""
    sizes = ids[ids != ""].value_counts()
    return sizes[sizes > 0]  # a categorical counts its unused values too


def _has_repeats(ids: pd.Series) -> bool:
    return bool(ids[ids != ""].duplicated().any())


def _has_too_few_values(ids: pd.Series) -> bool:
    sizes = _photo_counts(ids)
    return len(sizes) < MIN_PEOPLE and sizes.mean() > MAX_USUAL_PHOTOS


def _refuse_catch_all_id(ids: pd.Series, column: str, noun: Noun) -> None:
    """Raise InputError if one id has far more photos than any other.

    Many people under one id would count as one, and a gap among them would vanish.
    """
    sizes = _photo_counts(ids)
    if len(sizes) > 1 and sizes.iloc[0] > max(MAX_USUAL_PHOTOS, 10 * sizes.iloc[1]):
        setting = "subject_pattern" if column == PATH else f'subject = "{column}"'
        raise InputError(
            f'"{sizes.index[0]}" has {sizes.iloc[0]:,} {noun.plural}, far more than anyone else. '
            "If it stands for unknown people, blank those cells. If it is one person, say so by "
            f"setting {setting}."
        )


def _column_words(column: str) -> str:
    """Return a column's name as lower-case words, such as "patient id" for "PatientID"."""
    return name_key(re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", " ", column))


def _extract(files: pd.Series, pattern: str) -> pd.Series:
    """Return the pattern's first group in each path, or its whole match if it has no group."""
    regex = re.compile(pattern, re.IGNORECASE)
    group = 1 if regex.groups else 0
    ids = [(match[group] or "").casefold() if match else "" for match in map(regex.search, files)]
    return pd.Series(ids, files.index, dtype=object)


def _ids_in_paths(files: pd.Series, groups: Sequence[pd.Series]) -> Iterator[pd.Series]:
    """Yield each plausible way of reading people from the paths, the most reliable first."""
    prefix_length = os.path.commonprefix(files.tolist()).rfind("/") + 1  # noqa: RUF071
    files = pd.Series([file[prefix_length:] for file in files], files.index, dtype=object)
    for pattern in IDS_IN_PATH:
        ids = _extract(files, pattern)
        if groups and _has_repeats(ids) and not _keeps_to_one_group(ids, groups):
            # Each group's folder may count its people from 1.
            ids = _extract(files, f".*?{pattern}")
        if _has_repeats(ids) and ids.nunique() >= MIN_PEOPLE:
            yield ids
    depth = max(file.count("/") for file in files)
    folders = (rf"^(?:[^/]*/){{{level + 1}}}" for level in range(depth))  # the outermost first
    before_view = rf"^.+(?=[-_ ](?:{VIEW_SUFFIX})(?:{IMAGE_NAME.pattern}|$))"
    file_name = "[^/]+$"  # which may repeat from folder to folder
    for pattern in (*folders, before_view, file_name):
        ids = _extract(files, f"({pattern})")
        if _behaves_like_people(ids, groups) and not BATCH_FOLDER.search(ids.max()):
            yield ids


def _behaves_like_people(ids: pd.Series, groups: Sequence[pd.Series]) -> bool:
    """Return whether there are many ids, each in one group, and numbered or with few photos."""
    sizes = _photo_counts(ids)
    if len(sizes) < MIN_GUESSED_IDS or (sizes > 1).sum() < MIN_PEOPLE:
        return False
    numbered = np.mean([bool(re.search(r"\d[^/]*/?$", name)) for name in sizes.index]) > 0.9
    return (numbered or sizes.median() <= MAX_USUAL_PHOTOS) and _keeps_to_one_group(ids, groups)


def _keeps_to_one_group(ids: pd.Series, groups: Sequence[pd.Series]) -> bool:
    """Return whether an id's photos share a group of some attribute far more than by chance."""
    for labels in groups:
        known = (ids != "") & (labels != "")
        per_id = labels[known].groupby(ids[known], observed=True).agg(["size", "nunique"])
        per_id = per_id[per_id["size"] > 1]
        if per_id.empty:
            continue
        shares = labels[known].value_counts(normalize=True).to_numpy()[:20]
        chance = (shares ** per_id["size"].to_numpy()[:, None]).sum(1).mean()
        if chance < 1 and (per_id["nunique"] == 1).mean() >= max(0.9, (1 + chance) / 2):
            return True
    return False
