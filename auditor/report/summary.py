"""Arranges a record as the report reads: page one first, then the results by attribute."""

from collections import Counter
from dataclasses import dataclass, field

from auditor.record import Blocker, Finding, Outcome, PackSummary, Record, Target, Verdict, overall
from auditor.record.outcomes import EVERYONE, AttributeSummary
from auditor.record.trail import Review, Trail
from auditor.report import changes, coverage, verification
from auditor.report.banner import flagged_sentence
from auditor.report.certainty import Doubt, by_rank_alone, main_doubt
from auditor.report.concept_findings import summarise_concepts
from auditor.report.findings import FindingSummary, choose_headlines, group_by_driver, worst_first
from auditor.report.formats import Scale, count, label, listing, plain_name
from auditor.report.outcome_findings import summarise_outcomes
from auditor.report.repeats import link_repeats
from auditor.text import CROSS

MOST_CHARTED = 6  # classes charted for an attribute, unless the user named the targets


@dataclass
class AttributeResults:
    """Everything that the audit says about one attribute, from outcomes and from concept tests."""

    name: str
    overview: AttributeSummary | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    pack: PackSummary | None = None
    findings: list[FindingSummary] = field(default_factory=list)
    """The outcome findings and then the concept findings, each worst first. Those that another
    finding drives are under that one."""
    concept_findings: list[FindingSummary] = field(default_factory=list)
    """Every concept finding, driven or not, in the record's order."""
    charted: list[Target] = field(default_factory=list)
    """The classes to chart: all that have findings, or the strongest of many."""

    @property
    def verdict(self) -> Verdict | None:
        """The worst verdict, or None if nothing is judged, as with everyone's accuracy."""
        if not self.findings and not self.pack:
            return None
        return overall(finding.verdict for finding in self.findings)

    @property
    def all_findings(self) -> list[FindingSummary]:
        """Every finding that is counted, including those that another finding drives."""
        return [each for finding in self.findings for each in (finding, *finding.driven)]

    @property
    def group_names(self) -> list[str]:
        """The readable names of the groups, from the outcomes and from the pack."""
        groups: list[str | None] = [row.group for row in self.outcomes]
        groups += [each.group for each in self.pack.groups] if self.pack else []
        return list(dict.fromkeys(plain_name(group) for group in groups if group))

    @property
    def concept_rows(self) -> list[Finding]:
        """The row that stands for each concept finding, in the record's order."""
        return [f.row for f in self.concept_findings if isinstance(f.row, Finding)]


@dataclass(frozen=True)
class BlockerGroup:
    """Blockers of one kind that the same step lifts, merged into one line of the report."""

    kind: str
    attributes: list[str]
    reason: str
    step: str

    def __str__(self) -> str:
        names = listing([plain_name(name) for name in self.attributes], 4)
        where = f" ({names})" if names else ""
        return f"{self.kind}{where}. {self.reason} {self.step}"


@dataclass(frozen=True)
class BannerLine:
    """What was flagged for one attribute."""

    position: int
    """The attribute's place in the report, from 1."""
    attribute: str
    """Its readable name."""
    sentence: str


@dataclass(frozen=True)
class Summary:
    """A record's findings, worded and ordered. Every report and export draws on it."""

    scale: Scale
    attributes: list[AttributeResults]
    headlines: list[FindingSummary]
    """The findings for page one, which shows as many as fit."""
    banner: list[BannerLine]
    doubt: Doubt | None
    """Why most inconclusive findings are so. None if there are none."""
    findings: Counter[Verdict]
    """The number of findings with each verdict. Every document gives these counts."""
    covered: list[str]
    not_assessed: list[str]
    targets: list[Target]
    """The classes to show by layer: those that were traced, or a screen's strongest."""
    obstacles: list[BlockerGroup]
    """What blocks a clear."""
    history_rows: list[tuple[str, str]]
    """Page one's rows on earlier runs and on waivers, as a label and a line each."""

    @property
    def ranked_findings(self) -> list[FindingSummary]:
        """Every attribute's findings together, worst first."""
        return worst_first(f for attribute in self.attributes for f in attribute.findings)

    @property
    def why_inconclusive(self) -> tuple[str, str]:
        """The main reason for an inconclusive verdict, and the step that would remove it.

        A blocker comes first, since no amount of data clears an audit that has one.
        """
        if self.obstacles:
            return self.obstacles[0].reason, self.obstacles[0].step
        if self.doubt:
            return f"{self.doubt.reason[0].upper()}{self.doubt.reason[1:]}.", self.doubt.step
        return "The evidence cannot clear the model.", "Add evidence, and audit again."

    @property
    def compared(self) -> list[str]:
        """Each attribute with the groups that were compared, such as "skin (dark and light)"."""
        return [
            f"{plain_name(attribute.name)} ({listing(attribute.group_names, 4)})"
            for attribute in self.attributes
            if attribute.verdict and attribute.name != EVERYONE and CROSS not in attribute.name
        ]

    @property
    def flagged_by_scores(self) -> int:
        """The number of flagged findings that rest on a rank gap alone."""
        findings = (f for attribute in self.attributes for f in attribute.all_findings)
        return sum(f.verdict == "flagged" and by_rank_alone(f.row) for f in findings)

    @property
    def flagged(self) -> list[FindingSummary]:
        """The flagged findings, worst first. Those that another drives are under that one."""
        return [finding for finding in self.ranked_findings if finding.verdict == "flagged"]


def summarise(record: Record, trail: Trail | None = None) -> Summary:
    """Word and arrange a record's findings. `trail` adds its review and its signatures."""
    trail, scale = trail or Trail(), Scale.of(record)
    outcomes, concepts = summarise_outcomes(record), summarise_concepts(record, scale)
    top_concepts = group_by_driver(concepts)
    link_repeats([*outcomes, *top_concepts], record)
    if record.method.screen:
        targets = _classes_to_chart(record, top_concepts)
    else:
        targets = [target for target in record.method.targets if target.images]
    compared = bool(trail.review and trail.review.last)
    attributes = _group_by_attribute(record, outcomes, concepts, top_concepts)
    return Summary(
        scale=scale,
        attributes=attributes,
        banner=_banner(record, scale, attributes),
        doubt=main_doubt(record, [*concepts, *outcomes]),
        headlines=choose_headlines(outcomes, top_concepts),
        findings=Counter(finding.verdict for finding in [*outcomes, *concepts]),
        covered=list(
            verification.covered(record) if record.verification else coverage.covered(record, scale)
        ),
        not_assessed=list(
            (verification if record.verification else coverage).not_assessed(record, compared)
        ),
        targets=targets,
        obstacles=_group_blockers(record),
        history_rows=_history_rows(record, trail.review),
    )


def _banner(record: Record, scale: Scale, attributes: list[AttributeResults]) -> list[BannerLine]:
    lines = []
    for position, attribute in enumerate(attributes, 1):
        if flagged := worst_first(f for f in attribute.findings if f.verdict == "flagged"):
            sentence = flagged_sentence(record, scale, flagged)
            lines.append(BannerLine(position, label(attribute.name), sentence))
    return lines


def _group_by_attribute(
    record: Record,
    outcomes: list[FindingSummary],
    concepts: list[FindingSummary],
    top_concepts: list[FindingSummary],
) -> list[AttributeResults]:
    """Gather each attribute's results, joining a pack to the outcome attribute of its name."""
    by_name: dict[str, AttributeResults] = {}
    for row in record.outcomes:
        by_name.setdefault(row.attribute, AttributeResults(row.attribute)).outcomes.append(row)
    for overview in record.outcome_overview.summaries if record.outcome_overview else []:
        by_name[overview.attribute].overview = overview
    for finding in outcomes:
        by_name[finding.attribute].findings.append(finding)

    attributes = list(by_name.values())
    paired = record.pack_attributes
    for pack in record.packs:
        attribute = by_name.get(paired.get(pack.name, ""))
        if attribute is None:
            attribute = AttributeResults(pack.name)
            attributes.append(attribute)
        attribute.pack = pack
        attribute.concept_findings = [f for f in concepts if f.attribute == pack.name]
        attribute.findings += [f for f in top_concepts if f.attribute == pack.name]
        attribute.charted = _classes_to_chart(record, worst_first(attribute.concept_findings))
    return sorted(attributes, key=lambda a: (a.pack is None, a.name == EVERYONE))


def _classes_to_chart(record: Record, ranked: list[FindingSummary]) -> list[Target]:
    """Return the classes of these findings, or the first few if many were not named by the user."""
    targets = {target.name: target for target in record.method.targets}
    strongest = list(dict.fromkeys(finding.row.target or "" for finding in ranked))
    named = "targets" in record.config.get("tcav", {}) and not record.method.screen
    if named or len(strongest) <= MOST_CHARTED:
        return [target for name, target in targets.items() if name in strongest]
    return [targets[name] for name in strongest[:MOST_CHARTED]]


def _group_blockers(record: Record) -> list[BlockerGroup]:
    alike: dict[tuple[str, str], list[Blocker]] = {}
    for blocker in record.blockers:
        alike.setdefault((blocker.kind, blocker.step), []).append(blocker)
    groups = []
    for (kind, step), blockers in alike.items():
        attributes = list(dict.fromkeys(b.attribute for b in blockers if b.attribute))
        reason = blockers[0].reason
        if any(blocker.reason != reason for blocker in blockers):
            first = plain_name(blockers[0].attribute or "one")
            reason = f"For {first}, {reason[0].lower()}{reason[1:]}"
        leads = sum(row.cause == "lead" and row.attribute in attributes for row in record.tcav)
        if leads and kind == "pack unlike inputs":
            verb = "is" if leads == 1 else "are"
            reason += f" So {count(leads, 'real gap')} there {verb} reported, but not flagged."
        groups.append(BlockerGroup(kind.capitalize(), attributes, reason, step))
    return groups


def _history_rows(record: Record, review: Review | None) -> list[tuple[str, str]]:
    rows = list(changes.history_lines(review)) if review else []
    if lines := changes.waiver_lines(record):
        rows.append(("Waivers", " ".join(lines)))
    return rows
