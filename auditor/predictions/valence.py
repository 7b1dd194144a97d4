"""Tells from a name whether people want an outcome, where the name leaves no doubt."""

import re

from auditor.text import name_key

# Words such as "selected", "flagged" and "positive" are absent: one is selected for a search too.
WANTED = re.compile(
    r"hired?|accept(ed)?|approved?|admit(ted)?|offer(ed)?|shortlist(ed)?|interview(ed)?|"
    r"pass(ed)?|advanced?|promoted?|grant(ed)?|eligible|qualified"
)
UNWANTED = re.compile(
    r"reject(ed)?|deny|denied|declined?|refused?|fail(ed)?|ineligible|unqualified"
)
PHRASE = re.compile(r"((is|was|were|got) )?(?P<negated>(not|no|non) )?(?P<word>\w+)")


def is_wanted(name: str) -> bool | None:
    """Return whether people want what a name such as "hired" says, or None if that is unclear."""
    phrase = PHRASE.fullmatch(name_key(re.sub(r"-|(?<=[a-z])(?=[A-Z])", " ", name)).rstrip("?"))
    if not phrase or not (WANTED.fullmatch(phrase["word"]) or UNWANTED.fullmatch(phrase["word"])):
        return None
    return bool(WANTED.fullmatch(phrase["word"])) != bool(phrase["negated"])
