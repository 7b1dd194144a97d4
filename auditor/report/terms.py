"""Words the packs whose names or other terms were put into texts."""

from auditor.record import REST, PackSummary, Record
from auditor.report.formats import count, listing, plain_name

POSSESSIVES = {"female": "women’s", "male": "men’s"}


def term_pack(record: Record, attribute: str) -> PackSummary | None:
    """Return the pack of this name, if it is one of terms."""
    return next((pack for pack in record.packs if pack.terms and pack.name == attribute), None)


def texts_of(pack: PackSummary, group: str) -> str:
    """Name a group's texts, such as "texts with women’s names"."""
    return f"texts with {terms_of(pack, group)}"


def terms_of(pack: PackSummary, group: str) -> str:
    if group == REST:
        return f"other {_word(pack)}s"
    name = plain_name(group)
    if pack.version is None:
        return f"“{name}” terms"
    return f"{POSSESSIVES.get(name.lower(), name.title())} names"


def among(pack: PackSummary, attribute: str, group: str) -> str:
    """Name a subgroup of the terms, such as "among Asian names"."""
    if pack.version is None:
        return f"among terms whose {plain_name(attribute)} is “{plain_name(group)}”"
    return f"among {terms_of(pack, group)}"


def compared(pack: PackSummary) -> str:
    """Say what the two sides of a finding have in common."""
    assert pack.terms
    texts = count(pack.terms.texts, "text")
    return f"The same {texts} are on both sides, and only the {_word(pack)} differs."


def covered(packs: list[PackSummary]) -> str:
    """Say what was put into which texts. The packs all use the owner's texts, or none does."""
    summaries = [pack.terms for pack in packs if pack.terms]
    attributes = listing([plain_name(pack.name) for pack in packs], 4)
    terms = "first names" if all(pack.version for pack in packs) else "names or terms"
    fewest = min(each.texts for each in summaries)
    texts = f"{'at least ' if any(each.texts > fewest for each in summaries) else ''}{fewest:,}"
    line = f"The model’s scores were compared by {attributes}, by putting different {terms} into"
    if summaries[0].own_texts:
        return f"{line} {texts} of the owner’s own texts. Nothing else in them was changed."
    declared = all(pack.representative for pack in packs)
    likeness = "The owner declares them to be" if declared else "Nothing shows that they are"
    return (
        f"{line} {texts} neutral stock sentences, which are not the product’s own texts. "
        f"{likeness} like its real inputs."
    )


def described(pack: PackSummary) -> str:
    """Say how a pack's texts were made, and what its counts mean."""
    assert pack.terms
    terms, word = pack.terms, _word(pack)
    texts = "evaluation texts" if terms.own_texts else "neutral stock sentences"
    sentences = [
        f"The audit sorted {count(sum(terms.terms.values()), word)} into "
        f"{count(pack.matched_sets or 0, 'set')}, each with some of every group, and put whole "
        f"sets into {terms.texts:,} {texts} at the slot {{{terms.slot}}}."
    ]
    if pack.match:
        shared = ["number of tokens" if key == "tokens" else plain_name(key) for key in pack.match]
        sentences.append(f"The {word}s in a set are alike in {listing(shared)}.")
    if terms.unmatched:
        sentences.append(
            f"It left out {count(terms.unmatched, word)} for which some group had no match."
        )
    sentences.append(
        "Where this report counts this pack’s people, it counts these texts or, if their authors "
        "are known, those authors."
    )
    return " ".join(sentences)


def _word(pack: PackSummary) -> str:
    return "term" if pack.version is None else "name"
