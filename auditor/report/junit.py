"""JUnit XML: one test case a finding. A suite is green exactly when the exit status is 0."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from auditor.record import Record
from auditor.record.changes import Change, Comparison, Question
from auditor.record.trail import Review
from auditor.report import changes
from auditor.report.stories import FindingSummary
from auditor.report.summary import Summary

Result = Literal["failure", "error", "skipped"] | None
RESULTS: dict[str, Result] = {"flagged": "failure", "inconclusive": "error", "clear": None}
NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Case(NamedTuple):
    group: str
    name: str
    result: Result
    kind: str
    message: str


def of_audit(record: Record, summary: Summary, review: Review | None) -> bytes:
    stories = {
        story.id: story
        for attribute in summary.attributes
        for story in [*attribute.stories, *attribute.contrasts]
    }
    cases = {key: _story_case(story) for key, story in stories.items()}
    for against, comparison in review.comparisons.items() if review else []:
        for change in comparison.findings:
            known = cases.get(key := change.question.id)
            if (change.fails or change.lost) and not (known and known.result == "failure"):
                case = _change_case(change, "failure" if change.fails else "error")
                cases[key] = case._replace(message=f"Against {against}: {case.message}")
    if review and review.baseline_damaged:
        message = " ".join(review.damaged)
        cases["baseline"] = Case("history", "the approved baseline", "error", "damaged", message)
    for i, blocker in enumerate(record.blockers):
        if not blocker.findings:  # those have cases of their own
            message, name = f"{blocker.reason} {blocker.step}", f"{blocker.kind} ({i + 1})"
            cases[name] = Case(blocker.attribute or "audit", name, "error", "blocked", message)
    if record.status == "inconclusive" and not any(c.result == "error" for c in cases.values()):
        message = "The evidence cannot clear the model. See the report."
        cases["audit"] = Case("audit", "the verdict", "error", "inconclusive", message)
    return _suite(f"Bias audit: {record.model.name}", record.created, list(cases.values()))


def of_comparison(comparison: Comparison) -> bytes:
    def result(change: Change) -> Result:
        apart = change.waived or change.status in ("vanished", "unlike")
        return "failure" if change.fails else "skipped" if apart else None

    cases = [_change_case(change, result(change)) for change in comparison.findings]
    return _suite(f"Bias comparison: {comparison.new.model}", comparison.new.created, cases)


def _story_case(story: FindingSummary) -> Case:
    question, message = Question.of(story.lead), f"{story.sentence} {story.detail}"
    result, kind = RESULTS[story.verdict], str(story.verdict)
    if story.verdict == "inconclusive":
        message += f" {story.advice}"
    if story.waiver:
        message = f"{story.waiver.note} {message}"
    if story.waived:
        result, kind = "skipped", "waived"
    return Case(story.attribute, _name(question), result, kind, message)


def _change_case(change: Change, result: Result) -> Case:
    message = f"{changes.movement(change)} {change.reason}" + " It is waived." * change.waived
    question = change.question
    return Case(question.attribute, _name(question), result, change.status, message.strip())


def _name(question: Question) -> str:
    return f"{question.id} {changes.title(question)}"


def _suite(name: str, created: datetime, cases: Sequence[Case]) -> bytes:
    results = [case.result for case in cases]
    counts = {
        "tests": len(cases),
        "failures": results.count("failure"),
        "errors": results.count("error"),
    }

    def add(parent: ElementTree.Element, tag: str, **values: object) -> ElementTree.Element:
        text = {key: NOT_XML.sub("?", str(value)) for key, value in values.items()}
        return ElementTree.SubElement(parent, tag, text)

    root = ElementTree.Element("testsuites", {key: str(n) for key, n in counts.items()})
    when, skipped = f"{created:%Y-%m-%dT%H:%M:%S}", results.count("skipped")
    suite = add(root, "testsuite", name=name, timestamp=when, skipped=skipped, **counts)
    for case in cases:
        element = add(suite, "testcase", classname=case.group, name=case.name)
        if case.result == "skipped":
            add(element, "skipped", message=case.message)
        elif case.result:
            problem = add(element, case.result, type=case.kind, message=case.message)
            problem.text = problem.get("message")  # some viewers show only this
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
