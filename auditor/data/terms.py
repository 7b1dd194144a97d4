"""Read a list of names or other terms, and sort them into matched sets with some of each group."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pandas as pd

from auditor.config import PackConfig
from auditor.data import shipped
from auditor.data.image_sets import Pack
from auditor.data.loading import read_joined
from auditor.data.ordering import draw_order
from auditor.data.packs import load_pack
from auditor.data.row_inputs import InputForm
from auditor.data.tokenizer import Tokenizer
from auditor.errors import InputError, quoted
from auditor.nouns import TEXT
from auditor.progress import Progress
from auditor.text import name_key

NAMES = Path(str(files("auditor.concept_packs") / "names"))
NAMES_ORIGIN = "First names from the 2020 US Census."
TOKENS = "tokens"  # in `match`, the number of tokens that the model makes of a term
MAX_TERMS, MAX_CHARACTERS = 100_000, 200


@dataclass(frozen=True)
class TermList:
    """A pack's terms, before they are put into any text."""

    pack: Pack
    """The list as it was read, with a row for each term."""
    terms: pd.DataFrame
    """The terms that can be compared, with the columns term, group, line and matched_set."""
    unmatched: int
    """The number of terms for which some other group has no match."""


def shipped_names() -> list[str]:
    return pd.read_csv(NAMES / "names.csv", keep_default_na=False).name.tolist()


def term_column(config: PackConfig) -> str | None:
    """Return the column that holds a pack's terms, or None if it is a pack of example texts."""
    if not config.path:
        return "name"
    if config.term or config.text or config.against:
        return config.term
    columns = config.column or [config.name]
    table = read_joined(config.path, config.model_copy(update={"text": columns[0]}), "", TEXT)
    return table.find("term") or (None if table.find("text") else table.find("name"))


def load_terms(
    config: PackConfig, column: str, tokenizer: Tokenizer | None, seed: int, progress: Progress
) -> TermList:
    """Read a shipped pack's names or a user's terms, and match them."""
    manifest = None if config.path else shipped.find_names_manifest(config.name)
    match = config.match or []
    if manifest and config.match is None:
        match = [name for name in manifest.match if tokenizer or name != TOKENS]
    by_tokens = TOKENS in map(name_key, match)
    if by_tokens and not tokenizer:
        raise InputError(
            f'Pack "{config.name}" is matched on "{TOKENS}", but the model has no tokenizer that '
            "the audit can use. Remove that from `match`."
        )
    columns = [name for name in match if name_key(name) != TOKENS]
    changes = {"text": column, "subject": False, "match": columns, "limit": None, "term": None}
    if manifest:
        changes |= {"name": manifest.name, "path": NAMES / "names.csv", "source": None}
    pack = load_pack(config.model_copy(update=changes), seed, progress, InputForm(TEXT))
    pack.match, pack.manifest = match, manifest
    if manifest:
        pack.origin = NAMES_ORIGIN

    terms = _distinct_terms(pack)
    # Inside a sentence a term follows a space, which some tokenizers make part of its first token.
    spaced = (" " + terms.term).tolist()
    terms["tokens"] = tokenizer.lengths(spaced, special_tokens=False) if tokenizer else 0
    if by_tokens:
        terms["stratum"] += "/" + terms.tokens.astype(str)
    matched = match_terms(terms, len(pack.groups), seed)
    if matched.empty:
        raise InputError(
            f'In "{pack.name}", no value of {quoted(match)} has a term of every group, so matching '
            "on it leaves nothing to compare."
        )
    return TermList(pack, matched, len(terms) - len(matched))


def match_terms(terms: pd.DataFrame, n_groups: int, seed: int) -> pd.DataFrame:
    """Return the terms of the strata that have every group, each with its `matched_set`.

    A stratum has as many sets as its smallest group has terms. Terms go to the sets in order of
    their number of tokens, and a larger group puts several into one set.
    """
    terms = terms.assign(order=draw_order(terms.term, seed, "term"))
    terms = terms[terms.groupby("stratum").group.transform("nunique") == n_groups]
    terms = terms.sort_values(["stratum", "tokens", "order"])
    cells = terms.groupby(["stratum", "group"])
    size = cells.term.transform("size")
    number = cells.cumcount() * size.groupby(terms.stratum).transform("min") // size
    return terms.assign(matched_set=terms.stratum + "/" + number.astype(str))


def _distinct_terms(pack: Pack) -> pd.DataFrame:
    """Return each term once, since one that counted twice would overstate the evidence."""
    terms = pack.used[["group", "stratum", "line"]]
    terms = terms.assign(term=[" ".join(each.read().decode().split()) for each in pack.used.photo])
    terms = terms[terms.term != ""].sort_values(["term", "stratum"])
    if len(terms) > MAX_TERMS or terms.term.str.len().max() > MAX_CHARACTERS:
        raise InputError(
            f'Pack "{pack.name}" is over the limit of {MAX_TERMS:,} terms of {MAX_CHARACTERS} '
            "characters. If it holds whole texts, name their column with `text`."
        )
    key = terms.term.str.normalize("NFKC").str.casefold()
    in_several = terms.term[terms.group.groupby(key).transform("nunique") > 1]
    if len(in_several):
        raise InputError(
            f'Pack "{pack.name}" has "{in_several.iloc[0]}" in more than one group. List each '
            "term in one group only."
        )
    return terms[~key.duplicated()].copy()
