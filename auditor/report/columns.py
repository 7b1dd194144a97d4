"""Words what a tabular model's columns do: direct effects, shares of gaps, and proxies."""

from auditor.record import REST, Finding, PackSummary, Record
from auditor.record.columns import ColumnResults, ColumnShare, GapShares
from auditor.record.rules import Surrogate
from auditor.report.formats import MINUS, count, figures, label, listing, number, plain_name, points

MOST_NAMED = 3  # proxies, in a sentence


def switched_pack(record: Record, attribute: str) -> PackSummary | None:
    """Return the pack of this name, if its rows had their group switched."""
    return next((pack for pack in record.packs if pack.switch and pack.name == attribute), None)


def rows_of(pack: PackSummary, group: str) -> str:
    """Name one side of a switched pack, such as "rows with sex set to “Female”"."""
    assert pack.switch
    value = "the other values" if group == REST else f"“{plain_name(group)}”"
    return f"rows with {plain_name(pack.switch.attribute)} set to {value}"


def covered(packs: list[PackSummary]) -> str:
    """Say what the switched packs test."""
    names = listing([plain_name(pack.switch.attribute) for pack in packs if pack.switch], 4)
    return (
        f"The model reads {names}. The direct effect of {'each' if packs[1:] else 'that'} was "
        "tested by switching it in a sample of rows, and changing nothing else."
    )


def described(pack: PackSummary) -> str:
    """Say how a switched pack was made."""
    assert pack.switch
    people = count(max(group.listed for group in pack.groups), "person", "people")
    return (
        f"These rows are simulated. The audit took one row for each of {people}, and gave it each "
        f"group’s value of {_quoted(pack.switch.columns)} in turn."
    )


def finding_of(record: Record, gap: GapShares) -> Finding:
    return next(row for row in record.tcav if row.id == gap.finding)


def amount(value: float, gap: GapShares) -> str:
    """Format a part of a gap on the gap's own scale."""
    if gap.scale == "probability":
        return points(100 * value)
    return (number if gap.scale == "log-odds" else figures)(value, signed=True)


def fraction(value: float, gap: GapShares) -> str:
    """Format a part of a gap as a percentage of it."""
    return f"{round(100 * value / gap.gap):,}%".replace("-", MINUS)


def largest(gap: GapShares, most: int) -> list[ColumnShare]:
    """Return the shares that are largest in either direction, and the attribute's own, in order."""
    by_size = sorted(gap.shares, key=lambda share: (share.role == "other", -abs(share.value)))
    return [share for share in gap.shares if share in by_size[:most]]


def best_surrogate(results: ColumnResults) -> tuple[str, Surrogate]:
    """Return the closer of the two surrogates whose rules can each be read alone."""
    readable = [(name, each) for name, each in results.surrogates.items() if name != "rulefit"]
    return max(readable, key=lambda item: (bool(item[1].rules), item[1].fidelity.value))


def carriers(record: Record, finding_id: str) -> str:
    """Name the columns that carry a finding's gap, or return "" if none is known to."""
    gaps = record.columns.gaps if record.columns else []
    gap = next((each for each in gaps if each.finding == finding_id and each.significant), None)
    if gap is None:
        return ""
    sentences = []
    own = [share for share in gap.shares if share.role == "protected"]
    if (direct := sum(share.value for share in own)) / gap.gap >= 0.005:
        sentences.append(
            f"The model’s own use of {_quoted([share.name for share in own])} carries "
            f"{fraction(direct, gap)} of the gap in scores."
        )
    if proxies := [share for share in gap.shares if share.role == "proxy"][:MOST_NAMED]:
        named = listing([f"“{share.name}” ({fraction(share.value, gap)})" for share in proxies])
        subject = "largest shares" if proxies[1:] else "largest share"
        sentences.append(
            f"{'Among the other columns, the' if own else 'The'} {subject} of the gap in scores "
            f"{'come' if proxies[1:] else 'comes'} through {named}."
        )
    return " ".join(sentences)


def leads(record: Record) -> list[str]:
    """Name the columns that carry each attribute's worst flagged gap, for page one."""
    lines: dict[str, str] = {}
    for gap in record.columns.gaps if record.columns else []:
        row = finding_of(record, gap)
        if row.verdict == "flagged" and (named := carriers(record, gap.finding)):
            sides = f"{label(row.attribute)}, “{plain_name(row.group)}”"
            lines.setdefault(row.attribute, f"{sides}: {named[0].lower()}{named[1:]}")
    return list(lines.values())


def _quoted(names: list[str]) -> str:
    return listing([f"“{name}”" for name in names], 4)
