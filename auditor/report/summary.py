"""The record, arranged as the report reads: by attribute, with what was and was not covered."""

from collections import Counter
from dataclasses import dataclass, field
from math import ceil

from auditor.record import (
    MIN_TESTED,
    Blocker,
    Outcome,
    PackSummary,
    Record,
    Target,
    Verdict,
    overall,
)
from auditor.record.outcomes import EVERYONE, AttributeSummary
from auditor.record.trail import Trail
from auditor.report import changes, stories
from auditor.report.concept_stories import concept_stories
from auditor.report.formats import Scale, count, listing
from auditor.report.outcome_stories import outcome_stories
from auditor.report.stories import FindingSummary
from auditor.tasks import recorded_task
from auditor.text import CROSS, name_key

MOST_CHARTED = 6  # classes of an attribute, unless `targets` names them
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
    contrasts: list[FindingSummary] = field(default_factory=list)
    """Every concept story, in the record's order."""
    stories: list[FindingSummary] = field(default_factory=list)
    """Of both kinds, worst first, with knock-on flags folded in."""

    charted: list[Target] = field(default_factory=list)
    """The classes to chart: all that have findings, or the strongest of many."""

    @property
    def verdict(self) -> Verdict | None:
        """None where nothing is judged, as with everyone's accuracy."""
        return (
            overall(story.verdict for story in self.stories) if self.stories or self.pack else None
        )


@dataclass(frozen=True)
class Obstacle:
    """Blockers that the same step lifts, merged into one line of the report."""

    kind: str
    attributes: list[str]
    reason: str
    step: str

    def __str__(self) -> str:
        where = f" ({listing(self.attributes, 4)})" if self.attributes else ""
        return f"{self.kind}{where}. {self.reason} {self.step}"


@dataclass(frozen=True)
class Summary:
    scale: Scale
    attributes: list[Attribute]
    headlines: list[FindingSummary]
    findings: Counter[Verdict]
    checks: dict[str, Counter[Verdict]]
    covered: list[str]
    not_assessed: list[str]
    targets: list[Target]
    """The classes to show by layer: those that were traced, or a screen's strongest."""
    obstacles: list[Obstacle]
    since: list[tuple[str, str]]
    """Page one's rows on the history and the waivers."""

    @property
    def ranked_stories(self) -> list[FindingSummary]:
        """Every attribute's findings together, the worst first."""
        return sorted((s for a in self.attributes for s in a.stories), key=lambda s: s.rank)


def summarise(record: Record, trail: Trail | None = None) -> Summary:
    review, signatures = (trail.review, trail.signatures) if trail else (None, ())
    scale = Scale.of(record)
    contrasts, outcomes = concept_stories(record, scale), outcome_stories(record)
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
        names = {name_key(pack.name), name_key(CROSS.join(pack.columns))}
        twin = next((a for a in ordered if name_key(a.name) in names and not a.pack), None)
        if twin is None:
            ordered.append(twin := Attribute(pack.name))
        twin.pack = pack
        twin.contrasts = [story for story in contrasts if story.attribute == pack.name]
        twin.stories += [story for story in concepts if story.attribute == pack.name]
        twin.charted = _charted(record, sorted(twin.contrasts, key=lambda story: story.rank))

    checks = {
        "Outcome checks": Counter(story.verdict for story in outcomes),
        "Concept tests": Counter(story.verdict for story in contrasts),
    }
    obstacles = _obstacles(record)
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
    fixed += sum(len(str(each)) + LINE // 2 for each in obstacles) + 2 * LINE * bool(obstacles)
    fixed += 4 * LINE * (record.verdict == "clear")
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
        attributes=sorted(ordered, key=lambda each: (each.pack is None, each.name == EVERYONE)),
        headlines=headlines,
        findings=Counter(story.verdict for story in [*outcomes, *contrasts]),
        checks={name: counts for name, counts in checks.items() if counts},
        covered=covered,
        not_assessed=not_assessed,
        targets=_charted(record, concepts)
        if record.method.screen
        else [t for t in record.method.targets if t.images],
        obstacles=obstacles,
        since=since,
    )


def _charted(record: Record, concepts: list[FindingSummary]) -> list[Target]:
    targets = {target.name: target for target in record.method.targets}
    strongest = list(dict.fromkeys(story.lead.target or "" for story in concepts))
    named = "targets" in record.config.get("tcav", {}) and not record.method.screen
    if named or len(strongest) <= MOST_CHARTED:
        return [target for name, target in targets.items() if name in strongest]
    return [targets[name] for name in strongest[:MOST_CHARTED]]


def _obstacles(record: Record) -> list[Obstacle]:
    alike: dict[tuple[str, str], list[Blocker]] = {}
    for blocker in record.blockers:
        alike.setdefault((blocker.kind, blocker.step), []).append(blocker)
    found = []
    for (kind, step), same in alike.items():
        names = list(dict.fromkeys(each.attribute for each in same if each.attribute))
        reason = same[0].reason
        if any(each.reason != reason for each in same):
            reason = f"For {same[0].attribute or 'one'}: {reason[0].lower()}{reason[1:]}"
        leads = [row for row in record.tcav if row.cause == "lead" and row.attribute in names]
        if leads and kind == "pack unlike inputs":
            reason += (
                f" So {count(len(leads), 'real gap')} there "
                f"{'are leads' if leads[1:] else 'is a lead'}, and not flagged."
            )
        found.append(Obstacle(kind.capitalize(), names, reason, step))
    return found


def _covered(record: Record, scale: Scale) -> list[str]:
    lines = []
    if record.data and (overview := record.outcome_overview):
        names = listing([s.attribute for s in overview.summaries], 4)
        images = count(sum(group.used for group in record.data.groups), "evaluation image")
        accuracy = [row for row in record.outcomes if row.metric in ("accuracy", "mae")]
        if not names and accuracy:
            images = count(accuracy[0].n, "labelled evaluation image")
        lines.append(f"Outcomes by {names}, on {images}." if names else f"Accuracy, on {images}.")
        if overview.skill and not recorded_task(record.model).continuous:
            lines[-1] += f" Balanced accuracy is {overview.skill.value:.0%}."
        if (
            overview.favourable
            and overview.summaries
            and not recorded_task(record.model).continuous
        ):
            how = (
                "is"
                if record.policy.favourable is not None
                else "was not declared, and is taken to be"
            )
            lines.append(f"The favourable outcome {how} “{overview.favourable}”.")
    if record.reproduction:
        images = count(record.reproduction.images, "image")
        what = "decisions" if record.reproduction.decisions else "scores"
        lines.append(f"That the model gives its served {what}, on {images}.")
    if record.packs:
        packs = [
            f"{p.name} ({count(sum(g.used for g in p.groups), 'image')})" for p in record.packs
        ]
        tested = {row.target for row in record.method.deciding(record.tcav)}
        targets = [f"“{scale.name(t.name)}”" for t in record.method.targets if t.name in tested]
        classes = listing(targets, 4) or "no class"
        if len(targets) == record.model.classes > 4:
            classes = "every class"
        elif len(targets) > 4 and record.method.untested:
            classes = (
                f"the {len(targets):,} classes that the model gives to {MIN_TESTED} people or more"
            )
        lines.append(f"Concept tests of {listing(packs, 4)}, for {classes}.")
        if within := list(dict.fromkeys(name for p in record.packs for name in p.subgroups)):
            lines[-1] += f" They were repeated within the larger groups of {listing(within, 4)}."
    return lines


def _not_assessed(record: Record, compared: bool) -> list[str]:
    lines = []
    overview = record.outcome_overview
    if not overview or not overview.summaries:
        lines.append("Error rates by group: no evaluation images with groups were given.")
    if not record.reproduction and record.rule == "decisions":
        lines.append("Whether this is the model as served: its served results were not given.")
    elif record.reproduction and not record.reproduction.decisions:
        lines.append("Whether the served decisions are those audited: only scores were given.")
    if not any(row.metric in ("accuracy", "mae") for row in record.outcomes):
        lines.append("Whether the model works: with no true labels, its accuracy is unchecked.")
    elif overview and not (overview.skill or overview.small_cells) and record.rule == "decisions":
        lines.append("Whether the model beats chance: every image has the same true label.")
    elif recorded_task(record.model).continuous:
        lines.append("Whether the errors are small enough: equally large errors pass.")
    elif record.policy.min_accuracy is None:
        lines.append("Whether accuracy is good enough: with no minimum, equally poor results pass.")
    mirrored = recorded_task(record.model).two_sided
    if not record.packs:
        lines.append("What the model responds to: no concept pack was given.")
    elif record.method.untested and not mirrored:
        idle = count(len(record.method.untested), "class", "classes")
        lines.append(f"{idle} that the model gives to almost nobody, or to almost everybody.")
    elif (others := record.model.classes - len(record.method.targets)) and not mirrored:
        lines.append(
            f"Concept effects on the model’s {count(others, 'other class', 'other classes')}."
        )
    if compared:
        return [*lines, "Other attributes, and other kinds of image."]
    return [*lines, "Other attributes, other kinds of image, and change since any earlier audit."]
