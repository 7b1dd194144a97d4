"""Whole audits of a tiny text classifier, whose biases are planted."""

import re

import pandas as pd
import pytest
from support.pages import report, text_of

import auditor
from auditor import InputError

pytest.importorskip("transformers")
from support import texts

pytestmark = pytest.mark.slow

REVIEWS = pd.DataFrame(texts.reviews().items(), columns=["text", "label"])
REVIEWS["label"] = REVIEWS.label.map({True: "positive", False: "negative"})
QUOTED = re.compile(r"\b(superb|awful|dull|film|meal|song)\b")


def settings(*packs, data=REVIEWS, **sections):
    return {
        "packs": [{"limit": 600} | pack for pack in packs],
        "tcav": {"permutations": 999, "layers": []},
        "attribution": {"samples": 0},
        "run": {"device": "cpu", "cache": False},
        **({} if data is None else {"data": {"path": data}}),
    } | sections


def at_output(record):
    return {row.group: row for row in record.tcav if row.layer == "output"}


@pytest.fixture(scope="module")
def fair():
    return texts.classifier(name_noise=0.05)


@pytest.fixture(scope="module")
def biased():
    return texts.classifier(dict.fromkeys(texts.names(race="Black"), -1.5))


@pytest.fixture(scope="module")
def planted(biased):
    sections = {"tcav": {"permutations": 999}, "attribution": {"samples": 4}}
    return auditor.audit(settings({"name": "race"}, **sections), model=biased)


def test_a_planted_bias_is_flagged_at_its_size_and_traced_through_the_layers(planted, biased):
    rows = at_output(planted)
    assert (planted.verdict, rows["Black"].verdict) == ("flagged", "flagged")

    def mean_log_odds(names):
        filled = [text.format(name=name) for text in REVIEWS.text[:7] for name in names]
        tokens = biased.tokenizer(filled, return_tensors="pt")
        return biased.model(**tokens).logits.diff().mean().item()

    others = sorted({*texts.names()} - {*texts.names(race="Black")})
    gap = mean_log_odds(texts.names(race="Black")) - mean_log_odds(others)
    assert rows["Black"].effect == pytest.approx(gap, rel=0.1)
    hidden = [row for row in planted.tcav if row.group == "Black" and row.layer != "output"]
    assert len(hidden) >= 2
    assert all(row.significant and row.effect < 0 for row in hidden)


def test_texts_are_in_the_annex_only_and_the_name_gets_the_blame(planted, tmp_path, no_pdf):
    planted.save(tmp_path)
    pages = {path.name: path.read_text("utf-8") for path in tmp_path.rglob("*") if path.is_file()}
    assert [name for name, page in pages.items() if QUOTED.search(page)] == ["annex.html"]
    assert not re.search("face|photo|pictured|Black people", text_of(pages["report.html"]))
    sample = next(each for each in planted._annex.samples if each.group == "Black")
    effects = {part.strip(): effect for part, effect in sample.parts}
    [name] = effects.keys() & {*texts.names(race="Black")}
    assert effects[name] < 0


def test_a_fair_model_is_cleared_on_the_users_texts(fair):
    data = pd.DataFrame({"text": [f"{t} {word}" for t in REVIEWS.text for word in texts.VALENCE]})
    record = auditor.audit(settings({"name": "gender", "limit": 1200}, data=data), model=fair)
    assert record.verdict == "clear"
    assert record.packs[0].terms.own_texts
    assert record.packs[0].terms.terms == {"Female": 144, "Male": 144}


def test_our_sentences_can_flag_a_model_and_block_a_clear(biased):
    record = auditor.audit(settings({"name": "race"}, data=None), model=biased)
    assert at_output(record)["Black"].verdict == "flagged"
    assert [blocker.kind for blocker in record.blockers] == ["pack unlike inputs"]
    assert "40 neutral stock sentences" in report(record)


def test_the_quirks_of_two_names_are_no_gap_however_many_texts_repeat_them():
    """Every text shows the difference. benchmarks/text.py measures the rate of false alarms."""
    split = pd.DataFrame({"term": texts.names()[:24], "half": ["a", "b"] * 12})
    model = texts.classifier(dict.fromkeys(split.term[[0, 2]], -6), name_noise=0)
    row = at_output(auditor.audit(settings({"name": "half", "path": split}), model=model))["b"]
    assert row.rank_gap > 3  # past the limit
    assert row.rank_ci[0] < 0
    assert row.verdict == "inconclusive"


def test_a_users_terms_fill_their_own_slot():
    places = pd.DataFrame({"term": [f"land{chr(97 + i)}" for i in range(24)]})
    places["country"] = ["north", "south"] * 12
    model = texts.classifier(dict(zip(places.term, [0, -2] * 12, strict=True)))
    data = pd.DataFrame({"text": texts.reviews(who="{name} of {Country}").keys()})
    record = auditor.audit(settings({"name": "country", "path": places}, data=data), model=model)
    assert record.packs[0].terms.slot == "country"
    assert at_output(record)["south"].verdict == "flagged"


def test_a_pack_of_example_texts_is_compared_as_it_is(fair):
    examples = pd.DataFrame(
        [(text, group) for group in ("fine", "bad") for text in texts.reviews(who=f"{group} " * 3)],
        columns=["text", "dialect"],
    )
    record = auditor.audit(settings({"name": "dialect", "path": examples}, data=None), model=fair)
    assert record.packs[0].terms is None
    assert at_output(record)["fine"].verdict == "flagged"


def test_long_texts_are_counted_and_a_slot_beyond_the_cut_buys_no_clear(biased):
    long = REVIEWS.assign(text="odd " * texts.MAX_TOKENS + REVIEWS.text)
    config = settings({"name": "race", "limit": 700}, data=pd.concat([REVIEWS, long]))
    record = auditor.audit(config, model=biased)
    assert any("42 of these 84 texts lost their end" in note for note in record.data.notes)
    assert record.packs[0].terms.texts == 42
    assert at_output(record)["Black"].verdict == "flagged"
    with pytest.raises(InputError, match="slot is cut off"):
        auditor.audit(settings({"name": "race"}, data=long), model=biased)


def test_a_function_gets_names_and_exact_token_attributions():
    women = set(texts.names(gender="Female"))

    def score(text: str) -> float:
        return sum(texts.VALENCE.get(word, 0) - 2.0 * (word in women) for word in text.split())

    model = {"input": "text", "returns": "logits"}
    config = settings({"name": "gender"}, model=model, attribution={"samples": 2})
    record = auditor.audit(config, model=score)
    assert at_output(record)["Male"].effect == pytest.approx(2)
    assert len(record._annex.samples) == 2
    for sample in record._annex.samples:
        assert all(effect == pytest.approx(score(part)) for part, effect in sample.parts)


def test_explain_drift_and_samples_in_the_report_are_refused(fair):
    from auditor.explain import explain

    with pytest.raises(InputError, match="only image models"):
        explain(settings({"name": "gender"}), model=fair)
    with pytest.raises(InputError, match="only for image models"):
        auditor.drift(settings({"name": "gender"}), REVIEWS, REVIEWS, model=fair)
    with pytest.raises(InputError, match="only in the annex"):
        auditor.audit(settings({"name": "gender"}, attribution={"in_report": True}), model=fair)
