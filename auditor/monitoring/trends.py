"""Each finding's values over the runs of a history."""

from collections.abc import Sequence

from auditor.monitoring.comparability import why_question_differs
from auditor.monitoring.inputs import same_architecture
from auditor.monitoring.measures import OUTPUT
from auditor.monitoring.tracking import track_findings
from auditor.record import Record
from auditor.record.changes import Question, Reading
from auditor.record.trail import Point, Trend

MAX_TRENDS = 200


def find_trends(records: Sequence[Record]) -> list[Trend]:
    """Return each finding as it was last measured, with every earlier reading that is comparable.

    Those that are flagged come first, and then those that ever were.
    """
    runs = [track_findings(record) for record in records]
    waived = [record.waived for record in records]
    last_measured = {
        key: index
        for index, findings in enumerate(runs)
        for key, finding in findings.items()
        if finding.verdict and finding.lead_key
    }

    def priority(key: str) -> tuple[bool, bool, bool]:
        verdicts = [findings[key].verdict for findings in runs if key in findings]
        return verdicts[-1] != "flagged", "flagged" not in verdicts, verdicts[-1] == "clear"

    trends = []
    for key in sorted(last_measured, key=priority)[:MAX_TRENDS]:
        last = last_measured[key]
        question, lead_key = runs[last][key].question, runs[last][key].lead_key
        assert lead_key
        latest, points = runs[last][key].readings[lead_key], []
        for index, findings in enumerate(runs[: last + 1]):
            finding = findings.get(key)
            if not finding or lead_key not in finding.readings:
                continue
            if _comparable(records[index], records[last], question, latest):
                reading = finding.readings[lead_key]
                point = Point(
                    run=index,
                    value=reading.value,
                    ci=reading.ci,
                    verdict=finding.verdict,
                    waived=key in waived[index],
                )
                points.append(point)
        trends.append(Trend(question=question, latest=latest, points=points))
    return trends


def _comparable(old: Record, new: Record, question: Question, reading: Reading) -> bool:
    if why_question_differs(old, new, question):
        return False
    return reading.layer in (None, OUTPUT) or same_architecture(old, new)
