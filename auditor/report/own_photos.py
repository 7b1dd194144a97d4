"""Words the tests in the owner's own photos, and sets them beside those on a pack's close-ups."""

from dataclasses import dataclass

from auditor.policy import ranking
from auditor.record import Finding, PackSummary, Record
from auditor.report import phrases
from auditor.report.formats import Scale, count, listing, percent, plain_name


@dataclass(frozen=True)
class SideBySide:
    """One question, as it was answered in the edited photos and on the pack's own close-ups."""

    question: str
    in_photos: str
    on_close_ups: str


def side_by_side(record: Record, scale: Scale) -> list[SideBySide]:
    """Return each edited pack's worst finding and, after those, the close-ups' worst."""
    rows = record.method.deciding(record.tcav)
    first: list[tuple[Finding, Finding | None]] = []
    second: list[tuple[Finding, Finding | None]] = []
    for pack in record.packs:
        if not pack.edits or pack.edits.attribute == pack.name:
            continue
        own, crops = (
            {(row.group, row.target): row for row in _worst_first(rows, name, record)}
            for name in (pack.name, pack.edits.attribute)
        )
        gaps = [key for key, row in crops.items() if key in own and _is_past(row)]
        keys = [key for key, row in own.items() if row.verdict == "flagged"][:1] + gaps[:1]
        for place, key in zip((first, second), dict.fromkeys(keys or [*own][:1]), strict=False):
            place.append((own[key], crops.get(key)))
    return [
        SideBySide(
            _question(own, record, scale), *(_result(r, record, scale) for r in (own, crops))
        )
        for own, crops in [*first, *second]
    ]


def _worst_first(rows: list[Finding], pack: str, record: Record) -> list[Finding]:
    tested = (row for row in rows if row.attribute == pack and row.ci)
    return sorted(tested, key=lambda row: (not _is_past(row), -ranking.weight(row, record.policy)))


def _is_past(row: Finding) -> bool:
    return row.verdict == "flagged" or row.cause == "lead"


def _question(row: Finding, record: Record, scale: Scale) -> str:
    group, versus = phrases.compared_faces(record, row)
    return f"“{scale.name(row.target)}”: {group} against {versus}"


def _result(row: Finding | None, record: Record, scale: Scale) -> str:
    """Give the figures of the whole pack, so that the two columns answer the same question."""
    if row is None or row.effect is None:
        return "Not tested."
    if row.rank_gap is None:
        figures = f"The output is {scale.change(row.effect)}"
    else:
        direction = "higher" if row.rank_gap >= 0 else "lower"
        figures = f"Given to {percent(row.rate_group)} against {percent(row.rate_versus)}"
        if not record.model.decisions_only:
            figures += f", and ranked {abs(row.rank_gap):.1f} places in 100 {direction}"
    if _is_past(row):
        where = "" if row.flagged_by else " in a narrower comparison"
        return f"{figures}. {'Past the limit' if row.cause else 'Flagged'}{where}."
    return f"{figures}. {'Clear' if row.verdict == 'clear' else 'Neither flagged nor cleared'}."


def covered(packs: list[PackSummary], record: Record) -> str:
    """Say what was tested in these packs of edited photos, and in how many."""
    edits = [pack.edits for pack in packs if pack.edits]
    names = listing([plain_name(each.attribute) for each in edits], 4)
    usable, examined = max((each.usable, each.examined) for each in edits)
    needed = max(each.labelled_needed or 0 for each in edits)
    limit = f"cannot clear it, which would take about {needed:,} labelled photos"
    if all(blocker.kind != "only faces changed" for blocker in record.blockers):
        limit = "cannot clear it alone, so a clear result rests on the labelled photos"
    return (
        f"The model’s scores were compared by {names} in the owner’s own photos, with the face "
        f"changed by computer. That can flag a model and {limit}. Of {examined:,} photos examined, "
        f"{usable:,} had a usable face. Nobody’s gender or race was inferred."
    )


def found(pack: PackSummary) -> str:
    """Say how an edited pack's faces were found, and whose were put in their place."""
    assert pack.edits
    edits = pack.edits
    sentences = [
        f"The evaluation set shows {count(edits.people, 'person', 'people')}. One photo each of "
        f"{edits.examined:,} of them was examined, and {edits.usable:,} had a usable face.",
        f"How the faces were found: {edits.found_by}",
    ]
    if pack.matched_sets:
        sentences.append(
            f"The faces put in their place come from {pack.matched_sets:,} sets, each with one "
            f"face of every {plain_name(edits.attribute)} group in a like pose. The margins of "
            "error allow for the choice of both photos and faces."
        )
    return " ".join(sentences)
