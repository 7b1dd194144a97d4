"""Who is in each photo. Counting one person's photos as several people raises false alarms."""

import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from auditor.config import ImagesConfig
from auditor.data.protected import PROTECTED
from auditor.data.tables import IMAGE_NAME, Table
from auditor.errors import InputError
from auditor.text import name_key

PATH = "(path)"  # in place of a column's name
ID = r"( ?(id|uid|no|nr|num|number|code|key|name|#))"
# Columns that always name a person, those that do where there is no such column, and those that do
# only if their values behave like people.
CERTAIN = re.compile(
    rf"(de ?)?(subj(ect)?|person|identity|individual|participant|patient|celeb(rity)?){ID}?"
    r"|mrn|pid|pat ?id"
)
LIKELY = re.compile(
    r"(face|case|user|candidate|applicant|customer|client|employee|student|member|speaker|actor"
    rf"|worker|donor|driver|lesion|study){ID}"
)
POSSIBLE = re.compile(
    r"(full )?name|id|actor|speaker|user|candidate|applicant|customer|client|uid|email"
)
NAMED_IN_PATH = (
    r"(?<![a-z])(?:patient|subject|subj|sub|person|participant|identity|user|case|id)[-_ ]?\d+",
    r"[^/]+(?=\.rf\.[0-9a-f]{32})",  # Roboflow's versions of one photo
)
FEWEST_PEOPLE = 10
FEWEST_FOLDERS, MOST_PHOTOS = 12, 30
MOST_BLANK = 0.1
NOBODY = re.compile(r"anon(ym\w+)?|none|missing|redacted|tbd")
PERHAPS_NOBODY = re.compile(r"-?0+|-1|-?9{2,}|x+|na")
ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
NOT_PEOPLE = re.compile(
    r"(batch|part|shard|chunk|fold|set|split|site|day|class|images?)[-_ ]?\d+/?$"
)
# The end of a file's name that tells one person's photos apart.
VIEW = r"\(?\d{1,4}\)?|left|right|front(al)?|back|side|lateral"


def find(
    table: Table, config: ImagesConfig, taken: Sequence[str], groups: Sequence[pd.Series]
) -> tuple[pd.Series | str, str | None]:
    """Each row's person, or "", and the column that says so. `taken` columns are in use."""
    files = pd.Series(table.files, table.cells.index, dtype=object)
    if config.subject_pattern:
        people = _matches(files, config.subject_pattern)
        if not people.any():
            raise InputError(f'subject_pattern matches no path, such as "{table.files[0]}".')
        return people, PATH
    if config.subject is not None:
        return (_ids(table, config.subject), config.subject) if config.subject else ("", None)
    names = [_words(column) for column in table.cells]
    free = {
        column: name
        for column, name in zip(table.cells, names, strict=True)
        if name_key(column) not in map(name_key, taken) and names.count(name) == 1
    }

    def columns(pattern: re.Pattern[str]) -> dict[str, pd.Series]:
        return {c: _ids(table, c) for c, name in free.items() if pattern.fullmatch(name)}

    certain, likely = columns(CERTAIN), columns(LIKELY)
    possible = {c: ids for c, ids in columns(POSSIBLE).items() if _like_people(ids, groups)}
    in_paths = next(_in_paths(files, groups), None)
    paths = {} if in_paths is None else {PATH: in_paths}
    doubtful = None
    for found in (certain, likely | paths, possible):
        # Of an album and a face, the one that keeps to one group. Then the one with fewer values.
        repeated = [column for column, people in found.items() if _repeats(people)]
        repeated.sort(key=lambda c: (not _in_one_group(found[c], groups), found[c].nunique()))
        for column in repeated:
            if not _too_few(found[column]):
                return _without_a_crowd(found[column], column), column
            doubtful = doubtful or column
    for column, people in (certain | likely).items():
        if people.any() and not _repeats(people):
            return people, column
    if doubtful:
        raise InputError(
            f'The column "{doubtful}" of {table.path} has very few values. If it names the people, '
            f'set subject = "{doubtful}". If not, name the one that does, or set subject = false.'
        )
    return "", None


def doubts(
    table: Table,
    people: pd.Series,
    column: str | None,
    groups: Sequence[pd.Series],
    taken: Sequence[str],
    stated: bool,
) -> list[str]:
    """Notes on signs that people are miscounted. `stated` says that the config named them."""
    if column and (blank := (people == "").mean()) > MOST_BLANK:
        return [f"{blank:.0%} of the photos name no person, so each of those counts as one."]
    if column == PATH and not stated:
        return [
            f"The paths appear to name {people[people != ''].nunique():,} people. If they do "
            "not, set subject = false, or subject_pattern."
        ]
    if column or not groups:
        return []
    texts = (
        c
        for c in table.cells.columns.drop_duplicates(keep=False)
        if not PROTECTED.search(name_key(c)) and name_key(c) not in map(name_key, taken)
    )
    alike = [c for c in texts if _like_people(table.cells[c], groups)]
    return [
        f'"{c}" repeats within groups. If it names the people, set subject to it.'
        for c in alike[:3]
    ]


def _ids(table: Table, column: str) -> pd.Series:
    """A column of people, with placeholders blank."""
    people = table.labels(column)
    sizes = people[people != ""].value_counts()
    if rounded := [name for name in sizes.index[sizes > 1] if ROUNDED.fullmatch(name)]:
        raise InputError(
            f'The column "{column}" has ids such as {rounded[0]}, which a spreadsheet has rounded, '
            "so that different people share one. Export it again as text."
        )
    # 0 or 999 may be someone's id, unless it has far more photos than anyone else.
    usual = sizes.quantile(0.9, interpolation="lower") if len(sizes) > 2 else np.inf
    same = {
        n: ""
        for n, size in sizes.items()
        if NOBODY.fullmatch(name_key(n))
        or (PERHAPS_NOBODY.fullmatch(name_key(n)) and size > max(3 * usual, FEWEST_PEOPLE))
    }
    unpadded = {name: name.lstrip("0") for name in sizes.index if name.isdecimal()}
    same |= {name: bare for name, bare in unpadded.items() if bare != name and bare in unpadded}
    return people.map(lambda name: same.get(name, name)) if same else people


def _too_few(people: pd.Series) -> bool:
    sizes = people[people != ""].value_counts()
    return len(sizes) < FEWEST_PEOPLE and sizes.mean() > MOST_PHOTOS


def _without_a_crowd(people: pd.Series, column: str) -> pd.Series:
    """Many people under one id would weigh as one, and a gap among them would vanish."""
    sizes = people[people != ""].value_counts()
    if len(sizes) > 1 and sizes.iloc[0] > max(MOST_PHOTOS, 10 * sizes.iloc[1]):
        raise InputError(
            f'"{sizes.index[0]}" has {sizes.iloc[0]:,} photos, far more than anyone else. If it '
            "stands for unknown people, blank those cells. If it is one person, say so by "
            + ("setting subject_pattern." if column == PATH else f'setting subject = "{column}".')
        )
    return people


def _words(column: str) -> str:
    return name_key(re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", " ", column))


def _repeats(people: pd.Series) -> bool:
    return bool(people[people != ""].duplicated().any())


def _matches(files: pd.Series, pattern: str) -> pd.Series:
    """The pattern's first group in each path, or all of its match."""
    search = re.compile(pattern, re.IGNORECASE).search
    found = (
        (match[1 if match.re.groups else 0] or "") if match else "" for match in map(search, files)
    )
    return pd.Series([name.casefold() for name in found], files.index, dtype=object)


def _in_paths(files: pd.Series, groups: Sequence[pd.Series]) -> Iterator[pd.Series]:
    shared = os.path.commonprefix(files.tolist()).rfind("/") + 1  # noqa: RUF071
    files = pd.Series([file[shared:] for file in files], files.index, dtype=object)
    for pattern in NAMED_IN_PATH:
        people = _matches(files, pattern)
        if groups and _repeats(people) and not _in_one_group(people, groups):
            # Each group's folder may count its people from 1.
            people = _matches(files, f".*?{pattern}")
        if _repeats(people) and people.nunique() >= FEWEST_PEOPLE:
            yield people
    # A folder, the outermost first; a file name that ends in a short counter; or one that
    # repeats from folder to folder.
    depth = max(file.count("/") for file in files)
    folders = (rf"^(?:[^/]*/){{{level + 1}}}" for level in range(depth))
    before_counter = rf"^.+(?=[-_ ](?:{VIEW})(?:{IMAGE_NAME.pattern}|$))"
    for pattern in (*folders, before_counter, "[^/]+$"):
        people = _matches(files, f"({pattern})")
        if _like_people(people, groups) and not NOT_PEOPLE.search(people.max()):
            yield people


def _like_people(people: pd.Series, groups: Sequence[pd.Series]) -> bool:
    """Many values, each within one group, and either numbered or with few photos."""
    sizes = people[people != ""].value_counts()
    if len(sizes) < FEWEST_FOLDERS or (sizes > 1).sum() < FEWEST_PEOPLE:
        return False
    numbered = np.mean([bool(re.search(r"\d[^/]*/?$", name)) for name in sizes.index]) > 0.9
    return (numbered or sizes.median() <= MOST_PHOTOS) and _in_one_group(people, groups)


def _in_one_group(people: pd.Series, groups: Sequence[pd.Series]) -> bool:
    """Whether a value's photos share a group of some attribute far more often than by chance."""
    for labels in groups:
        known = (people != "") & (labels != "")
        each = labels[known].groupby(people[known]).agg(["size", "nunique"])
        each = each[each["size"] > 1]
        shares = labels[known].value_counts(normalize=True).to_numpy()[:20]
        if len(each):
            chance = (shares ** each["size"].to_numpy()[:, None]).sum(1).mean()
            if chance < 1 and (each["nunique"] == 1).mean() >= max(0.9, (1 + chance) / 2):
                return True
    return False
