"""Splitting a text into the parts that token attributions take out."""

import pytest

from auditor.attribution.tokens import MAX_PARTS, split_text, without


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Don't go, Ann! ", ["Don't", " go", ",", " Ann", "! "]),
        ("好的 ok", ["好", "的", " ok"]),
        ("नमस्ते दुनिया", ["नमस्ते", " दुनिया"]),
        ("x", ["x"]),
    ],
)
def test_parts_are_whole_words(text, parts):
    assert split_text(text) == parts


@pytest.mark.parametrize("words", [MAX_PARTS, MAX_PARTS + 1, 1000])
def test_a_long_text_has_few_parts_and_loses_nothing(words):
    text = " ".join(map(str, range(words)))
    assert "".join(split_text(text)) == text
    assert MAX_PARTS / 2 < len(split_text(text)) <= MAX_PARTS


def test_taking_out_a_mark_does_not_join_two_words():
    parts = split_text("well-made film")
    assert [without(parts, i) for i in range(4)] == [
        "-made film",
        "well made film",
        "well- film",
        "well-made",
    ]
