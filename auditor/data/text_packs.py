"""Load the packs of a text model: names or other terms put into texts, and example texts."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np
import pandas as pd

from auditor.config import PackConfig
from auditor.data import slots
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.images import Photo
from auditor.data.ordering import draw_order
from auditor.data.packs import load_pack
from auditor.data.row_inputs import InputForm
from auditor.data.terms import NAMES, TermList, load_terms, shipped_names, term_column
from auditor.data.tokenizer import Tokenizer
from auditor.errors import InputError
from auditor.nouns import TEXT
from auditor.progress import Progress
from auditor.record import MIN_TESTED
from auditor.record.terms import TermSummary
from auditor.text import name_key

DEFAULT_LIMIT = 4000  # filled texts in a pack, roughly
MIN_SETS_PER_TEXT = 2  # so that a limit goes to more texts before it goes to more sets
MIN_TEXTS = 40  # that are used if there are as many, whatever the limit
PRONOUN = re.compile(r"\b(she|her|hers|herself|he|him|his|himself|mr|mrs|ms)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Templates:
    """The texts that a pack's terms are put into."""

    slot: str
    texts: pd.DataFrame
    """Has the columns text and subject."""
    own: bool
    """Whether they are the user's evaluation texts, and not the shipped sentences."""
    notes: list[str] = field(default_factory=list)


def load_text_packs(
    configs: Sequence[PackConfig],
    data: ImageSet | None,
    tokenizer: Tokenizer | None,
    seed: int,
    progress: Progress,
    served: bool = False,
) -> list[Pack]:
    """Return a pack for each config. This also fills the slots in the evaluation texts.

    `served` says that the evaluation table holds results which the model must reproduce.
    """
    lists = {
        config.name: load_terms(config, column, tokenizer, seed, progress)
        for config in configs
        if (column := term_column(config))
    }
    slotted = _slotted_texts(data)
    # A slot that a pack does not fill gets one term, which is the same for all of its groups.
    choices = {slots.NAME: shipped_names()}
    choices |= {name_key(name): sorted(each.terms.term) for name, each in lists.items()}
    choices = {s: terms for s, terms in choices.items() if len(_with(slotted, s)) >= MIN_TESTED}
    if served and choices:
        raise InputError(
            "The evaluation texts have slots, so they are not the texts that the served model "
            "scored. Remove `score` and `decision` from [data], or check those in another audit."
        )
    packs = []
    for config in configs:
        if config.name in lists:
            templates = _templates(config, slotted)
            limit = config.limit or DEFAULT_LIMIT
            templates = _sampled(templates, lists[config.name], limit, tokenizer, seed)
            pack = _filled_pack(lists[config.name], templates, choices, limit, seed)
            pack.notes += _term_notes(lists[config.name], templates, tokenizer)
        elif config.within:
            raise InputError(f'Pack "{config.name}" holds example texts, so remove its `within`.')
        else:
            pack = _example_pack(config, seed, progress)
        packs.append(pack)
    if data:
        _fill_evaluation_texts(data, slotted, choices, seed)
    return packs


def _example_pack(config: PackConfig, seed: int, progress: Progress) -> Pack:
    """Load example texts. Copies of one count once, or a few texts could pass for many."""
    pack = load_pack(config, seed, progress, InputForm(TEXT))
    content = pack.used.photo.map(lambda source: source.read().strip())
    pack.exclude(
        pd.concat([content, pack.used.group], axis=1).duplicated() & (content != b""), "duplicate"
    )
    return pack


def _slotted_texts(data: ImageSet | None) -> pd.DataFrame:
    """Return the evaluation texts that have braces, with their subjects and slots."""
    if data is None:
        return pd.DataFrame({"text": [], "subject": [], "slots": []}, dtype=object)
    rows = data.used[[b"{" in source.read() for source in data.used.photo]]
    texts = pd.Series([source.read().decode() for source in rows.photo], rows.index, object)
    return pd.DataFrame(
        {"text": texts, "subject": rows.subject, "slots": texts.map(slots.slots_in)}
    )


def _with(slotted: pd.DataFrame, slot: str) -> pd.DataFrame:
    """Return the different texts that have a slot."""
    rows = slotted[np.array([slot in each for each in slotted.slots], bool)]
    return rows.sort_values("subject").drop_duplicates("text")


def _templates(config: PackConfig, slotted: pd.DataFrame) -> Templates:
    """Return the user's texts with the pack's own slot or with {name}, or else our sentences."""
    slotted = slotted[:0] if config.within is False else slotted
    found = {slot: _with(slotted, slot) for slot in (name_key(config.name), slots.NAME)}
    for slot, texts in found.items():
        if len(texts) >= MIN_TESTED:
            return Templates(slot, texts, own=True)
    slot = max(reversed(found), key=lambda slot: len(found[slot]))
    too_few = (
        f"needs at least {MIN_TESTED} different evaluation texts with a {{{slot}}} slot, and "
        f"found {len(found[slot])}"
    )
    if config.within:
        raise InputError(f'Pack "{config.name}" {too_few}. Add some to [data], or remove `within`.')
    notes = [f"The audit used its own sentences, because it {too_few}."] if len(found[slot]) else []
    sentences = (NAMES / "sentences.txt").read_text("utf-8").splitlines()
    return Templates(slots.NAME, pd.DataFrame({"text": sentences, "subject": ""}), False, notes)


def _sampled(
    templates: Templates, listed: TermList, limit: int, tokenizer: Tokenizer | None, seed: int
) -> Templates:
    """Draw as many texts as the limit allows, and keep those whose slot the model would see."""
    set_size = len(listed.terms) / listed.terms.matched_set.nunique()
    count = max(int(limit / set_size / MIN_SETS_PER_TEXT), MIN_TEXTS)
    texts = templates.texts
    texts = texts.loc[draw_order(texts.text, seed, "template").sort_values().index[:count]]
    if len(texts) < len(templates.texts):
        note = (
            f"The pack uses a random {len(texts):,} of the {len(templates.texts):,} texts that "
            "have its slot. A higher limit for the pack would use more."
        )
        templates = replace(templates, notes=[note])
    if not tokenizer:
        return replace(templates, texts=texts)
    seen = texts[[templates.slot in slots.slots_in(tokenizer.visible_part(t)) for t in texts.text]]
    if len(seen) == len(texts):
        return replace(templates, texts=texts)
    hidden = (
        f"In {len(texts) - len(seen):,} of {len(texts):,} texts, the slot is cut off before the "
        "model reads it."
    )
    if len(seen) < MIN_TESTED:
        raise InputError(f"{hidden} Shorten them, or move the slot.")
    return replace(
        templates, texts=seen, notes=[*templates.notes, f"{hidden} The pack leaves those out."]
    )


def _filled_pack(
    listed: TermList,
    templates: Templates,
    choices: Mapping[str, Sequence[str]],
    limit: int,
    seed: int,
) -> Pack:
    """Deal the matched sets to the texts in turn, and put each of a set's terms into its text."""
    terms, texts, source = listed.terms, templates.texts, listed.pack
    sets = pd.Series(terms.matched_set.unique())
    sets = sets[draw_order(sets, seed, "set").sort_values().index].to_numpy()
    per_text = min(ceil(limit / len(texts) / (len(terms) / len(sets))), len(sets))
    dealt = texts.loc[texts.index.repeat(per_text), ["text", "subject"]]
    dealt["matched_set"] = np.resize(sets, len(dealt))
    rows = dealt.merge(terms[["matched_set", "term", "group", "line"]], on="matched_set")

    others = {text: slots.draw_terms(text, choices, seed) for text in texts.text}
    filled = (
        slots.fill(text, others[text] | {templates.slot: term}).encode()
        for text, term in zip(rows.text, rows.term, strict=True)
    )
    rows["photo"] = [Photo(f'a text of "{source.name}"', data) for data in filled]
    rows["subject"] = _subjects(rows)
    used = rows.groupby("group").term.nunique()
    summary = TermSummary(
        slot=templates.slot,
        own_texts=templates.own,
        texts=len(texts),
        terms={group: used[group] for group in source.groups},
        unmatched=listed.unmatched,
    )
    blank = dict.fromkeys(("file", "variant", "label", "stratum", "excluded"), "")
    rows = rows.drop(columns=["text", "term"]).assign(**blank).astype(object)
    # Frequency serves only to match the names, and is no group within which to repeat the tests.
    cells = source.table.cells.drop(columns=["frequency"] if source.manifest else [])
    table = replace(source.table, cells=cells)
    return replace(source, rows=rows, table=table, terms=summary, notes=[*source.notes])


def _subjects(rows: pd.DataFrame) -> pd.Series:
    """Return each row's person or, if none is named, the hash of its text before it is filled."""
    hashes = {text: hashlib.sha256(text.encode()).hexdigest() for text in rows.text.unique()}
    return rows.subject.where(rows.subject != "", rows.text.map(hashes))


def _term_notes(listed: TermList, templates: Templates, tokenizer: Tokenizer | None) -> list[str]:
    """Return notes on whatever could make the terms' effect other than it seems."""
    terms, texts, notes = listed.terms, templates.texts.text, [*templates.notes]
    if (sets := terms.matched_set.nunique()) < MIN_TESTED:
        notes.append(
            f"A test needs at least {MIN_TESTED} matched terms in every group, because a few words "
            f"can differ by chance. This pack has {sets}, so it is not tested."
        )
    if tokenizer and (unknown := tokenizer.are_unknown(terms.term.tolist()).sum()):
        notes.append(
            f"The model’s vocabulary lacks all or part of {unknown:,} of the {len(terms):,} terms, "
            "so it may not be able to tell them apart."
        )
    is_gender = listed.pack.manifest and listed.pack.name == "gender"
    if is_gender and (gendered := sum(bool(PRONOUN.search(text)) for text in texts)):
        notes.append(
            f"{gendered:,} of the {len(texts):,} texts have a word such as “she” or “his”. Only "
            "the name was changed, so a gap in those texts may be understated."
        )
    return notes


def _fill_evaluation_texts(
    data: ImageSet, slotted: pd.DataFrame, choices: Mapping[str, Sequence[str]], seed: int
) -> None:
    """Put a term into each slot, since the model never meets the braces in real use."""
    texts = slotted.text[np.array([bool(each & choices.keys()) for each in slotted.slots], bool)]
    if texts.empty:
        return
    filled = (slots.fill(text, slots.draw_terms(text, choices, seed)).encode() for text in texts)
    sources = zip(data.rows.photo[texts.index], filled, strict=True)
    data.rows.loc[texts.index, "photo"] = [replace(old, data=new) for old, new in sources]
    # So that a text is the same person here and in the packs, whichever name it is given.
    data.rows.loc[texts.index, "subject"] = _subjects(slotted.loc[texts.index])
    data.notes.append(
        f"{len(texts):,} of the texts have a slot such as {{name}}. To measure accuracy and "
        "outcomes, the audit filled each with a name or term drawn at random."
    )
