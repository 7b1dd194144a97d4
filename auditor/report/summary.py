"""The record, arranged as the report reads: by attribute, with what was and was not covered."""

from collections import Counter
from dataclasses import dataclass, field
from math import ceil

from auditor.record import AuditRecord, Outcome, PackSummary, Target, Verdict, overall
from auditor.record.outcomes import AttributeSummary
from auditor.record.trail import Trail
from auditor.report import changes, stories
from auditor.report.formats import Scale, count, listing
from auditor.report.stories import Story
from auditor.text import CROSS, fold

SCREEN_CHARTED = 6
PAGE_ONE = 2150  # characters of small print that fit on a Letter page, beside the fixed text
ROW, WIDTH, LINE = 270, 80, 70  # characters: the most in a row of facts, in its line, and its cost
MOST_ROWS = 6


@dataclass
class Attribute:
    """Everything that the audit says of one attribute, from outcomes and from concept tests."""

    name: str
    overview: AttributeSummary | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    pack: PackSummary | None = None
    contrasts: list[Story] = field(default_factory=list)
    """Every concept story, in the record's order."""
    stories: list[Story] = field(default_factory=list)
    """Of both kinds, worst first, with knock-on flags folded in."""

    @property
    def verdict(self) -> Verdict:
        return overall(story.verdict for story in self.stories)


@dataclass(frozen=True)
class Summary:
    scale: Scale
    attributes: list[Attribute]
    headlines: list[Story]
    findings: Counter[Verdict]
    checks: dict[str, Counter[Verdict]]
    covered: list[str]
    not_assessed: list[str]
    targets: list[Target]
    """The classes to chart: all of them, or a screen's strongest."""
    since: list[tuple[str, str]]
    """Page one's rows on the history and the waivers."""


def summarise(record: AuditRecord, trail: Trail | None = None) -> Summary:
    review, signatures = (trail.review, trail.signatures) if trail else (None, ())
    scale = Scale.of(record)
    contrasts, outcomes = stories.concept_stories(record, scale), stories.outcome_stories(record)
    concepts = stories.told(contrasts)

    attributes: dict[str, Attribute] = {}
    for row in record.outcomes:
        attributes.setdefault(row.attribute, Attribute(row.attribute)).outcomes.append(row)
    for overview in record.outcome_overview.summaries if record.outcome_overview else []:
        attributes[overview.attribute].overview = overview
    for story in outcomes:
        attributes[story.attribute].stories.append(story)
    ordered = list(attributes.values())
    for pack in record.packs:
        names = {fold(pack.name), fold(CROSS.join(pack.columns))}
        twin = next((a for a in ordered if fold(a.name) in names and not a.pack), None)
        if twin is None:
            ordered.append(twin := Attribute(pack.name))
        twin.pack = pack
        twin.contrasts = [story for story in contrasts if story.attribute == pack.name]
        twin.stories += [story for story in concepts if story.attribute == pack.name]

    checks = {
        "Outcome checks": Counter(row.verdict for row in record.outcomes if row.verdict),
        "Concept tests": Counter(row.verdict for row in record.method.deciding(record.tcav)),
    }
    covered, not_assessed = (
        _covered(record, scale),
        _not_assessed(record, bool(review and review.last)),
    )
    since = [("Waivers", " ".join(lines)) for lines in [changes.waivers(record)] if lines]
    since = [*(changes.since(review) if review else []), *since]
    if since[MOST_ROWS:]:  # the findings themselves follow, and the warnings matter more
        since = [row for row in since if row[0] not in ("New", "Worse")]
    # Long names must not push the coverage off page one, so they cost findings instead.
    headlines = stories.headlines(outcomes, concepts)
    fixed = max(len("".join(covered)), len("".join(not_assessed))) * 2
    fixed += len((record.declared.intended_use or "")[:200])
    fixed += sum(LINE * ceil(min(len(text), ROW) / WIDTH) for _, text in since)
    fixed += 3 * LINE * (bool(since) + bool(signatures))
    while (
        headlines[1:]
        and fixed
        + sum(len(s.sentence) * 1.4 + len(s.detail) + LINE * bool(s.waiver) for s in headlines)
        > PAGE_ONE
    ):
        headlines.pop()
    return Summary(
        scale=scale,
        attributes=sorted(ordered, key=lambda attribute: attribute.pack is None),
        headlines=headlines,
        findings=Counter(story.verdict for story in [*outcomes, *concepts]),
        checks={name: counts for name, counts in checks.items() if counts},
        covered=covered,
        not_assessed=not_assessed,
        targets=_charted(record, concepts),
        since=since,
    )


def _charted(record: AuditRecord, concepts: list[Story]) -> list[Target]:
    if not record.method.screen:
        return record.method.targets
    targets = {target.name: target for target in record.method.targets}
    strongest = dict.fromkeys(story.lead.target or "" for story in concepts)
    return [targets[name] for name in strongest][:SCREEN_CHARTED]


def _covered(record: AuditRecord, scale: Scale) -> list[str]:
    lines = []
    if record.data and (overview := record.outcome_overview):
        names = listing([s.attribute for s in overview.summaries], 4)
        images = count(sum(group.used for group in record.data.groups), "evaluation image")
        lines.append(f"Outcomes by {names}, on {images}.")
        if overview.favourable and record.model.task != "regression":
            how = (
                "is"
                if record.policy.favourable is not None
                else "was not declared, and is taken to be"
            )
            lines.append(f"The favourable outcome {how} “{overview.favourable}”.")
    if record.packs:
        packs = [
            f"{p.name} ({count(sum(g.used for g in p.groups), 'image')})" for p in record.packs
        ]
        targets = [f"“{scale.name(target.name)}”" for target in record.method.targets]
        classes = "every class, at the output" if record.method.screen else listing(targets, 4)
        lines.append(f"Concept tests of {listing(packs, 4)}, for {classes}.")
    return lines


def _not_assessed(record: AuditRecord, compared: bool) -> list[str]:
    lines = []
    if not record.outcomes:
        lines.append(
            "Decisions and error rates by group: no evaluation images with groups were given."
        )
    elif not any(row.metric in ("accuracy", "mae") for row in record.outcomes):
        lines.append("Error rates: the evaluation images have no true labels.")
    elif record.model.task == "regression":
        lines.append("Whether the errors are small enough: equally large errors pass.")
    elif record.policy.min_accuracy is None:
        lines.append("Whether accuracy is good enough: with no minimum, equally poor results pass.")
    mirrored = record.model.classes == 2 and record.model.task in ("binary", "multiclass")
    if not record.packs:
        lines.append("What the model responds to: no concept pack was given.")
    elif (others := record.model.classes - len(record.method.targets)) and not mirrored:
        lines.append(
            f"Concept effects on the model’s {count(others, 'other class', 'other classes')}."
        )
    if compared:
        return [*lines, "Other attributes, and other kinds of image."]
    return [*lines, "Other attributes, other kinds of image, and change since any earlier audit."]
