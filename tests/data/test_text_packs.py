"""Names and terms, matched and put into texts. No model is needed."""

import numpy as np
import pandas as pd
import pytest

from auditor import AuditConfig, InputError
from auditor.data import slots
from auditor.data.loading import load_data
from auditor.data.row_inputs import InputForm
from auditor.data.terms import NAMES, match_terms
from auditor.data.text_packs import load_text_packs
from auditor.nouns import TEXT
from auditor.progress import Silent

LIST = pd.read_csv(NAMES / "names.csv").set_index("name")
TEXTS = [f"{i}: {{name}}" for i in range(12)]
TERMS = pd.DataFrame({"term": [f"t{i}" for i in range(20)], "kind": ["a", "b"] * 10})


class ByLength:
    """Stands in for a tokenizer, with a token for every three characters."""

    def lengths(self, texts, special_tokens):
        return np.array([len(text) // 3 for text in texts])

    def visible_part(self, text):
        return text

    def are_unknown(self, terms):
        return np.zeros(len(terms), bool)


def load(pack, texts=TEXTS, tokenizer=None, **options):
    config = AuditConfig.parse({"packs": [pack], "data": {"path": pd.DataFrame({"text": texts})}})
    data = load_data(config.data, InputForm(TEXT))
    [loaded] = load_text_packs(config.packs, data, tokenizer, 0, Silent(), **options)
    loaded.rows["text"] = [source.read().decode() for source in loaded.rows.photo]
    return loaded, data


def test_the_shipped_names_are_equally_common_in_every_group():
    cells = LIST.groupby(["race", "gender", "frequency"]).bearers
    assert LIST.index.is_unique
    assert set(cells.size()) == {12}
    medians = cells.median().groupby("frequency")
    assert (medians.max() / medians.min()).max() < 1.1


@pytest.mark.parametrize(("name", "other"), [("gender", "race"), ("race", "gender")])
def test_each_text_gets_whole_sets_of_names_that_differ_only_in_their_group(name, other):
    pack, _ = load({"name": name}, tokenizer=ByLength())
    names = pack.rows.text.str.partition(": ")[2]
    rows = pack.rows.join(LIST.loc[names].set_axis(names.index)).assign(name=names)
    rows["tokens"] = (names.str.len() + 1) // 3
    assert rows.group.equals(rows[name].astype(object))
    by_set = rows.groupby("matched_set")
    assert (by_set[[other, "frequency", "tokens"]].nunique() == 1).all(axis=None)
    assert (by_set.group.nunique() == len(pack.groups)).all()
    in_text = rows.groupby(["subject", "matched_set"]).name.transform("nunique")
    assert in_text.equals(by_set.name.transform("nunique"))
    assert (rows.groupby("name").matched_set.nunique() == 1).all()
    assert names.nunique() == sum(pack.terms.terms.values()) == len(LIST) - pack.terms.unmatched


def test_a_larger_group_shares_sets_and_loses_no_term():
    terms = pd.DataFrame({"term": [*"abcdefg"], "group": [*"xxyyyyy"], "stratum": ""})
    matched = match_terms(terms.assign(tokens=[1, 3, 1, 1, 2, 3, 3]), 2, seed=0)
    assert {"".join(sorted(terms)) for _, terms in matched.groupby("matched_set").term} == {
        "acde",
        "bfg",
    }


def test_the_order_of_the_rows_changes_nothing():
    first, _ = load({"name": "kind", "path": TERMS, "limit": 100})
    second, _ = load({"name": "kind", "path": TERMS[::-1], "limit": 100}, TEXTS[::-1])
    columns = ["text", "group", "subject", "matched_set"]
    assert first.rows[columns].equals(second.rows[columns])
    assert 100 <= len(first.rows) <= 120


def test_a_slot_may_be_typed_in_several_ways_and_a_term_is_never_read_as_one():
    text = '{name}, {{Name}} and { NAME } {other} {"name": 1}'
    assert slots.fill(text, {"name": r"\1{other}", "x": ""}) == (
        r'\1{other}, \1{other} and \1{other} {other} {"name": 1}'
    )


def test_the_evaluation_texts_are_filled_too():
    _, data = load({"name": "gender"}, [*TEXTS, "no {slot}"])
    *filled, plain = (source.read().decode() for source in data.rows.photo)
    assert {text.partition(": ")[2] for text in filled} <= {*LIST.index}
    assert plain == "no {slot}"


def test_copies_of_an_example_text_count_once_in_each_group():
    examples = pd.DataFrame({"text": ["hi", "hi ", "hi", "yo"] * 5, "kind": [*"aabb"] * 5})
    pack, _ = load({"name": "kind", "path": examples})
    assert pack.used[["group", "text"]].to_numpy().tolist() == [
        ["a", "hi"],
        ["b", "hi"],
        ["b", "yo"],
    ]


def test_repeats_of_a_few_texts_are_too_few_and_that_is_said():
    pack, _ = load({"name": "gender"}, TEXTS[:3] * 10)
    assert not pack.terms.own_texts
    assert any("found 3" in note for note in pack.notes)


@pytest.mark.parametrize(
    ("pack", "options", "message"),
    [
        ({"name": "skin_tone"}, {}, "is for images"),
        ({"name": "gender", "within": "data"}, {"texts": TEXTS[:9]}, "found 9"),
        ({"name": "gender", "match": ["tokens"]}, {}, "no tokenizer"),
        ({"name": "gender"}, {"served": True}, "not the texts that the served model"),
        ({"name": "kind", "path": TERMS.replace("t1", "T0")}, {}, "more than one group"),
        ({"name": "kind", "path": TERMS.replace("t1", "x" * 201)}, {}, "whole texts"),
    ],
)
def test_a_pack_that_cannot_work_is_refused(pack, options, message):
    with pytest.raises(InputError, match=message):
        load(pack, **options)
