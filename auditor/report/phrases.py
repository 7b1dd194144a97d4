"""Phrases for groups of people and for the model's decisions, which every finding's words share."""

import re

from auditor.record import REST, Finding, Record, Subgroup
from auditor.record.outcomes import EVERYONE
from auditor.report import columns, terms
from auditor.report.formats import input_noun, plain_name
from auditor.text import CROSS

SEXES = {"female": "women", "woman": "women", "women": "women"}
SEXES |= {"male": "men", "man": "men", "men": "men"}
ETHNICITIES = re.compile(
    r"black( or african american)?|african[ -]american|white|caucasian|indian|middle eastern"
    r"|(latino or )?hispanic|(hispanic or )?latino|((south)?east |south )?asian|native american"
)
TONES = re.compile(r"(dark|light)(er)?|medium")
AGES = re.compile(r"\d+(-\d+|\+)")


def people(record: Record, attribute: str, group: str) -> str:
    """Name a group as people, such as "women", or else quote its name: "“group b” images"."""
    inputs = input_noun(record).plural
    if attribute == EVERYONE:
        return f"all {inputs}"
    if pack := terms.term_pack(record, attribute):
        return terms.texts_of(pack, group)
    if pack := columns.switched_pack(record, attribute):
        return columns.rows_of(pack, group)
    if donors := _donor_attribute(record, attribute):
        return f"photos given {_faces(donors, group)}"
    if _is_simulated(record, attribute):
        return f"faces made {plain_name(group)}"
    if record.model.input == "table":
        return as_people(attribute, group) or f"people in the group “{plain_name(group)}”"
    return as_people(attribute, group) or f"“{plain_name(group)}” {inputs}"


def sides(record: Record, row: Finding) -> tuple[str, str]:
    """Name a finding's group, and the side that the quoted figures compare it with."""
    group, other = people(record, row.attribute, row.group), compared_with(row)
    if pack := terms.term_pack(record, row.attribute):
        return group, f"the same {terms.texts_of(pack, other)}"
    if pack := columns.switched_pack(record, row.attribute):
        return group, f"the same {columns.rows_of(pack, other)}"
    if other == REST and _donor_attribute(record, row.attribute):
        return group, "the same photos given other groups’ faces"
    if other == REST:
        return group, "everyone else" if as_people(row.attribute, row.group) else "the rest"
    versus = people(record, row.attribute, other)
    return group, f"the same {versus}" if _is_simulated(record, row.attribute) else versus


def compared_faces(record: Record, row: Finding) -> tuple[str, str]:
    """Name the two sides of an edited pack's finding, in words that also suit its close-ups."""
    if donors := _donor_attribute(record, row.attribute):
        versus = "the rest" if row.versus == REST else _faces(donors, row.versus)
        return _faces(donors, row.group), versus
    return f"{plain_name(row.group)} skin", f"{plain_name(row.versus)} skin"


def compared_with(row: Finding) -> str:
    """Return the group, or "rest", on the other side of the figures that a finding quotes."""
    return row.evidence.versus if isinstance(row.evidence, Subgroup) else row.versus


def within(record: Record, row: Finding, attribute: str, group: str) -> str:
    """Name a finding's subgroup, as in "among women" or "where pose is “side”"."""
    if pack := terms.term_pack(record, row.attribute):
        return terms.among(pack, attribute, group)
    named = as_people(attribute, group)
    return f"among {named}" if named else f"where {plain_name(attribute)} is “{plain_name(group)}”"


def subgroup(record: Record, row: Finding) -> str:
    """Name the subgroup whose figures a finding quotes. It is empty for the whole pack's."""
    part = row.evidence
    return within(record, row, *part.within) if isinstance(part, Subgroup) and part.within else ""


def gives(record: Record, answer: str, shares: str) -> str:
    """Word a count of decisions, such as "tags 12% of women as “doctor”"."""
    if record.model.classes > 2:
        return f"tags {shares} as {answer}"
    return f"answers {answer} for {shares}"


def _is_simulated(record: Record, attribute: str) -> bool:
    return any(pack.simulated and pack.name == attribute for pack in record.packs)


def _donor_attribute(record: Record, attribute: str) -> str | None:
    """Return the attribute of the faces that a pack puts into the evaluation photos, if it does."""
    edits = (pack.edits for pack in record.packs if pack.name == attribute and pack.matched_sets)
    return next((each.attribute for each in edits if each), None)


def _faces(attribute: str, group: str) -> str:
    """Name a group's faces, as in "women’s faces"."""
    named = as_people(attribute, group)
    if not named:
        return f"“{plain_name(group)}” faces"
    return f"{named}’s faces" if named.endswith(("men", "people")) else f"the faces of {named}"


def as_people(attribute: str, group: str) -> str | None:
    """Return the everyday name of a group, if its attribute leaves no doubt about its meaning."""
    if CROSS in attribute:
        return _as_intersection(attribute.split(CROSS), group.split(CROSS))
    topic, name = plain_name(attribute).lower(), plain_name(group).lower()
    if topic in ("gender", "sex"):
        return SEXES.get(name)
    if topic in ("race", "ethnicity", "race/ethnicity", "race ethnicity") and ETHNICITIES.fullmatch(
        name
    ):
        return f"{name.title().replace(' Or ', ' or ')} people"
    if topic in ("skin", "skin tone") and TONES.fullmatch(tone := name.removesuffix(" skin")):
        return f"people with {tone} skin"
    if topic == "age" and AGES.fullmatch(name):
        return f"people aged {name}"
    return None


def _as_intersection(attributes: list[str], groups: list[str]) -> str | None:
    """Name a sex within one other group, such as "Black women" or "men aged 20-29"."""
    if not len(attributes) == len(groups) == 2:
        return None
    names = [as_people(*pair) or "" for pair in zip(attributes, groups, strict=True)]
    for sex, other in (names, names[::-1]):
        if sex in SEXES and "people" in other:
            return other.replace("people", sex)
    return None
