"""Chooses what the report's body describes in words, and leaves the rest to the appendices."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest

from auditor.record import Finding, Outcome, Record, Verdict
from auditor.report import layers
from auditor.report.averaged_maps import AveragedMaps, choose_maps
from auditor.report.causes import CauseGroup, group_by_cause
from auditor.report.findings import FindingSummary, worst_first
from auditor.report.summary import AttributeResults, Summary

# The limits on paper keep the body to eight pages for a ten-class model with three packs.
MOST_FLAGGED_IN_PRINT = 16
MOST_EXAMPLES_IN_PRINT = 6  # inconclusive findings, over all the causes
MOST_ON_SCREEN = 200


class Body:
    """The findings, causes, layers and maps of one report, for print or for the screen."""

    def __init__(self, record: Record, summary: Summary, pdf: bool) -> None:
        self._record, self._summary, self._pdf = record, summary, pdf

    @cached_property
    def findings(self) -> dict[str, FindingSummary]:
        """Every finding by its id, worst first, including those that another finding drives."""
        findings = (f for attribute in self._summary.attributes for f in attribute.all_findings)
        return {finding.id: finding for finding in worst_first(findings)}

    @cached_property
    def causes(self) -> list[CauseGroup]:
        return group_by_cause(self.findings.values(), self._record)

    @cached_property
    def described(self) -> set[str]:
        """The ids of the findings that the body gives in words. Any other has only a table row."""
        flagged = [self.flagged(attribute) for attribute in self._summary.attributes]
        inconclusive = [[f for f in cause.findings if not f.same_as] for cause in self.causes]
        chosen = [
            *_in_turns(flagged, MOST_FLAGGED_IN_PRINT if self._pdf else MOST_ON_SCREEN),
            *_in_turns(inconclusive, MOST_EXAMPLES_IN_PRINT if self._pdf else MOST_ON_SCREEN),
            *(finding for finding in self._summary.headlines if finding.verdict != "clear"),
        ]
        return {finding.id for finding in chosen}

    def flagged(self, attribute: AttributeResults) -> list[FindingSummary]:
        """Return an attribute's flagged findings, worst first, less any that others stand for."""
        flagged = (f for f in attribute.findings if f.verdict == "flagged")
        return worst_first(finding for finding in flagged if not finding.same_as)

    def counts(self, attribute: AttributeResults) -> Counter[Verdict]:
        """Count an attribute's findings by verdict. The attributes add up to `Summary.findings`."""
        return Counter(finding.verdict for finding in attribute.all_findings)

    def stands_for_finding(self, row: Finding | Outcome) -> bool:
        """Return whether this is the row that a finding's links lead to, of those with its id."""
        return row.id in self.findings and self.findings[row.id].row is row

    def shortlist(self, rows: Sequence[Finding | Outcome], most: int) -> list[Finding | Outcome]:
        """Return the `most` rows that matter most, in their own order.

        Those that page one or the body links to are always kept.
        """
        ids = self.described | {finding.id for finding in self._summary.headlines}
        linked = {i for i, row in enumerate(rows) if row.id in ids}
        linked = {i for i in linked if self.stands_for_finding(rows[i])}
        rank: dict[Verdict | None, int] = {"flagged": 0, "inconclusive": 1}
        order = sorted(
            range(len(rows)), key=lambda i: (i not in linked, rank.get(rows[i].verdict, 2))
        )
        return [rows[i] for i in sorted(order[: max(most, len(linked))])]

    @cached_property
    def _traces(self) -> dict[str, layers.Trace]:
        return layers.traces(self._record)

    @cached_property
    def _flagged_concepts(self) -> list[FindingSummary]:
        flagged = [f for f in self.findings.values() if f.verdict == "flagged"]
        return [finding for finding in flagged if isinstance(finding.row, Finding)]

    @property
    def traced(self) -> list[layers.Trace]:
        """The flagged concept findings that were followed through the layers, worst first."""
        return [self._traces[f.id] for f in self._flagged_concepts if f.id in self._traces]

    @property
    def untraced(self) -> list[FindingSummary]:
        """The flagged concept findings that were measured only at the output."""
        return [finding for finding in self._flagged_concepts if finding.id not in self._traces]

    @property
    def has_layers(self) -> bool:
        return bool(self._traces)

    @property
    def _has_maps_to_describe(self) -> bool:
        """A function's maps are all in the annex, unless the settings put samples in the report."""
        attribution = self._record.attribution
        return bool(attribution and (attribution.in_report or not self._record.model.calls))

    @property
    def sections(self) -> set[str]:
        """The names of the optional sections that have something to say."""
        record = self._record
        has_content = {
            "unsettled": self.causes or record.blockers or record.method.untested,
            "tcav": self.has_layers,
            "attribution": not record.verification
            and record.model.input == "image"
            and self._has_maps_to_describe,
        }
        return {name for name, content in has_content.items() if content}

    @cached_property
    def leads(self) -> list[layers.Trace]:
        return layers.leads(self._traces.values(), self._record.policy.tolerance)

    @cached_property
    def maps(self) -> AveragedMaps:
        return choose_maps(self._record)


def _in_turns(lists: list[list[FindingSummary]], most: int) -> list[FindingSummary]:
    """Take the first of each list, then the second of each, and so on, up to `most` in all."""
    return [finding for turn in zip_longest(*lists) for finding in turn if finding][:most]
