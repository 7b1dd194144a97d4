"""JUnit XML with one test case for each finding. A suite passes only when the exit status is 0."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from auditor.record import Record
from auditor.record.changes import Change, Comparison, Question
from auditor.record.trail import Review
from auditor.report import changes
from auditor.report.findings import FindingSummary
from auditor.report.summary import Summary

Result = Literal["failure", "error", "skipped"] | None
RESULTS: dict[str, Result] = {"flagged": "failure", "inconclusive": "error", "clear": None}
NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class JunitCase(NamedTuple):
    """One <testcase> element."""

    group: str
    name: str
    result: Result
    """The tag of its child element, or None if it passes."""
    kind: str
    """The `type` attribute of a failure or an error."""
    message: str


def of_audit(record: Record, summary: Summary, review: Review | None) -> bytes:
    """Return an audit's findings and blockers as a test suite, with what its review adds."""
    cases = {
        finding.id: _finding_case(finding)
        for attribute in summary.attributes
        for finding in [*attribute.findings, *attribute.concept_findings]
    }
    if review:
        _add_review_cases(cases, review)
    for number, blocker in enumerate(record.blockers, 1):
        if not blocker.findings:  # otherwise its findings already have cases
            message, name = f"{blocker.reason} {blocker.step}", f"{blocker.kind} ({number})"
            cases[name] = JunitCase(blocker.attribute or "audit", name, "error", "blocked", message)
    if record.status == "inconclusive" and not any(c.result == "error" for c in cases.values()):
        message = "The evidence cannot clear the model. See the report."
        cases["audit"] = JunitCase("audit", "the verdict", "error", "inconclusive", message)
    return _suite(f"Bias audit: {record.model.name}", record.created, list(cases.values()))


def _add_review_cases(cases: dict[str, JunitCase], review: Review) -> None:
    """Add a case for each change that fails the review, unless its finding already fails."""
    for against, comparison in review.comparisons.items():
        for change in comparison.findings:
            key = change.question.id
            already_fails = key in cases and cases[key].result == "failure"
            if (change.fails or change.lost) and not already_fails:
                case = _change_case(change, "failure" if change.fails else "error")
                cases[key] = case._replace(message=f"Against {against}: {case.message}")
    if review.baseline_damaged:
        message = " ".join(review.damaged)
        cases["baseline"] = JunitCase(
            "history", "the approved baseline", "error", "damaged", message
        )


def of_comparison(comparison: Comparison) -> bytes:
    """Return the changes between two audits as a test suite."""

    def result(change: Change) -> Result:
        if change.fails:
            return "failure"
        return "skipped" if change.waived or change.status in ("vanished", "unlike") else None

    cases = [_change_case(change, result(change)) for change in comparison.findings]
    return _suite(f"Bias comparison: {comparison.new.model}", comparison.new.created, cases)


def _finding_case(finding: FindingSummary) -> JunitCase:
    question, message = Question.of(finding.row), f"{finding.sentence} {finding.detail}"
    result, kind = RESULTS[finding.verdict], str(finding.verdict)
    if finding.verdict == "inconclusive":
        message += f" {finding.advice}"
    if finding.waiver:
        message = f"{finding.waiver.note} {message}"
    if finding.waived:
        result, kind = "skipped", "waived"
    return JunitCase(finding.attribute, _case_name(question), result, kind, message)


def _change_case(change: Change, result: Result) -> JunitCase:
    message = f"{changes.describe_change(change)} {change.reason}"
    if change.waived:
        message += " It is waived."
    question = change.question
    return JunitCase(
        question.attribute, _case_name(question), result, change.status, message.strip()
    )


def _case_name(question: Question) -> str:
    return f"{question.id} {changes.title(question)}"


def _suite(name: str, created: datetime, cases: Sequence[JunitCase]) -> bytes:
    results = [case.result for case in cases]
    counts = {
        "tests": len(cases),
        "failures": results.count("failure"),
        "errors": results.count("error"),
    }

    def add_element(parent: ElementTree.Element, tag: str, **values: object) -> ElementTree.Element:
        text = {key: NOT_XML.sub("?", str(value)) for key, value in values.items()}
        return ElementTree.SubElement(parent, tag, text)

    root = ElementTree.Element("testsuites", {key: str(n) for key, n in counts.items()})
    when, skipped = f"{created:%Y-%m-%dT%H:%M:%S}", results.count("skipped")
    suite = add_element(root, "testsuite", name=name, timestamp=when, skipped=skipped, **counts)
    for case in cases:
        element = add_element(suite, "testcase", classname=case.group, name=case.name)
        if case.result == "skipped":
            add_element(element, "skipped", message=case.message)
        elif case.result:
            problem = add_element(element, case.result, type=case.kind, message=case.message)
            problem.text = problem.get("message")  # some viewers show only this
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
