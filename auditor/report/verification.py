"""Words the findings and the scope of an audit of face verification."""

from collections.abc import Iterable, Iterator
from math import ulp

from auditor.record import Outcome, Record, Verdict
from auditor.record.outcomes import EVERYONE
from auditor.record.verification import AttributeDetails
from auditor.report import phrases
from auditor.report.findings import NO_ACTION, FindingSummary
from auditor.report.formats import METRICS, count, listing, multiple, plain_name, small_rate
from auditor.text import CROSS

# For each rate: what the model does, and what the pairs show.
MISTAKES = {
    "fmr": ("takes two different people for one", "pairs of different people"),
    "fnmr": ("fails to match two photos of one person", "pairs of photos of one person"),
}


def who(record: Record, row: Outcome) -> str:
    """Name a row's group, such as "women" or "people in the group “east asian”"."""
    if any(pack.simulated and pack.name == row.attribute for pack in record.packs):
        return phrases.people(record, row.attribute, row.group)
    named = phrases.as_people(row.attribute, row.group)
    return named or f"people in the group “{plain_name(row.group)}”"


def overall_name(record: Record, row: Outcome) -> str:
    """Name what a row's rate is compared with."""
    matched = matched_on(record, row.attribute)
    return "the overall rate" + (" for like pairs" if matched else "")


def matched_on(record: Record, attribute: str) -> list[str]:
    return [plain_name(name) for name in details(record, attribute).matched_on]


def details(record: Record, attribute: str) -> AttributeDetails:
    assert record.verification
    return next(each for each in record.verification.attributes if each.attribute == attribute)


def summarise(row: Outcome, verdict: Verdict, record: Record) -> FindingSummary:
    """Word one group's error rate."""
    (mistake, pairs), name, advice = MISTAKES[row.metric], METRICS[row.metric], _advice(row)
    if row.value is None or row.ci is None or row.count is None:
        state = {"flagged": "is past its limit", "clear": "is inside its limit"}
        sentence = (
            f"The {name} for {who(record, row)} {state.get(verdict, 'has no value to show')}."
        )
        return FindingSummary(row.id, verdict, row.attribute, sentence, "", advice, 0, row)
    sentence = (
        f"Among {who(record, row)}, the model {mistake} in {row.count:,} of {count(row.n, 'pair')} "
        f"({small_rate(row.value)})."
    )
    low, high = map(small_rate, row.ci)
    detail = (
        f"The {name} rests on {pairs}, from {count(row.subjects, 'person', 'people')}. Its "
        f"{100 * (1 - record.policy.alpha):g}% interval is {low} to {high}."
    )
    weight = 0.0
    if row.multiple is not None and row.multiple_ci and row.max_multiple:
        if row.count:
            sentence += f" That is {multiple(row.multiple)} times {overall_name(record, row)}."
        low, high = map(multiple, row.multiple_ci)
        detail += (
            f" It is {low} to {high} times {overall_name(record, row)}, which is "
            f"{small_rate(row.overall)}. The limit is {row.max_multiple:g} times."
        )
        weight = row.multiple / row.max_multiple
    return FindingSummary(row.id, verdict, row.attribute, sentence, detail, advice, weight, row)


def _advice(row: Outcome) -> str:
    if row.verdict == "clear":
        return NO_ACTION
    if row.verdict == "flagged":
        return "Check this group’s photos and labels, and have the model improved for it."
    if row.people_needed:
        return f"{row.reason} About {row.people_needed:,} people in this group could settle it."
    return row.reason


def people_needed(rows: Iterable[Outcome]) -> str:
    """Say how many people could settle these findings, or nothing if that is unknown."""
    most: dict[str, int] = {}
    for row in rows:
        if row.people_needed:
            most[row.metric] = max(most.get(row.metric, 0), row.people_needed)
    parts = [f"{people:,} people in a group for the {METRICS[m]}" for m, people in most.items()]
    return f"A firm answer could take up to about {listing(parts)}." if parts else ""


def threshold_sentence(record: Record) -> str:
    """Say when two faces match, and where that threshold came from."""
    summary = record.verification
    assert summary
    # Vendors' thresholds, such as 99.999, must not be rounded to 100.
    shown = f"{summary.threshold:.{6 if summary.fitted_to else 12}g}"
    # Where scores tie, a fitted threshold lies just past them, and they do not match.
    past = summary.threshold - float(shown)
    is_tied = summary.fitted_to and abs(past) <= ulp(summary.threshold)
    if summary.distance == "euclidean":
        rule = f"distance below {shown}" if is_tied and past < 0 else f"distance of {shown} or less"
    else:
        measure = "score" if record.model.predictions_only else "cosine similarity"
        rule = (
            f"{measure} above {shown}" if is_tied and past > 0 else f"{measure} of {shown} or more"
        )
    origin = "The model’s owner gave that threshold."
    if summary.fitted_to:
        origin = (
            f"The audit chose that threshold so that at most {small_rate(summary.fitted_to)} of "
            "all the pairs of different people match. The product may use another."
        )
    return f"For every group, two faces count as one person at a {rule}. {origin}"


def covered(record: Record) -> Iterator[str]:
    """Yield one line for each thing that the audit checked, saying on whose photos."""
    assert record.verification
    packs = {pack.name for pack in record.packs}
    names = [each.attribute for each in record.verification.attributes]
    if record.data:
        size = sum(group.used for group in record.data.groups)
        if record.model.predictions_only:
            line = f"The audit used {count(size, 'scored pair')} from the owner, and ran no model."
        else:
            pairs = "Every two" if record.verification.all_pairs else "The listed pairs"
            line = f"{pairs} of {size:,} photos that the model’s owner supplied were compared."
        if own := [plain_name(n) for n in names if n not in packs and CROSS not in n]:
            line += f" Errors were counted by {listing(own, 4)}."
        yield line
    for pack in record.packs:
        size = sum(group.used for group in pack.groups)
        source = "from a public collection" if pack.version else "that the owner supplied"
        kind = (
            "versions of faces, recoloured by computer," if pack.simulated else f"photos {source}"
        )
        yield f"For {plain_name(pack.name)}, every two of {size:,} {kind} were compared."
    yield threshold_sentence(record)
    for row in record.outcomes:
        if row.attribute == EVERYONE and row.count is not None:
            yield (
                f"Over everyone, the model {MISTAKES[row.metric][0]} in {row.count:,} of "
                f"{count(row.n, 'pair')} ({small_rate(row.value)})."
            )


def not_assessed(record: Record, compared: bool) -> Iterator[str]:
    """Yield one line for each thing that the audit left unchecked."""
    if not any(row.metric == "fnmr" and row.verdict for row in record.outcomes):
        yield "Whether it recognises people at all: that needs two photos of each person."
    if record.model.predictions_only:
        yield "Whether the table is complete and accurate: that was taken on trust."
    else:
        yield "Whether the live product uses this very model: that was taken on trust."
    yield "Whether errors are rare enough overall: equally high rates pass."
    yield "Searches of a gallery for one face, and attacks with masks or forged images."
    change = "" if compared else ", and change since any earlier audit"
    yield f"Other attributes and cameras{change}."
