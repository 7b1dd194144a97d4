"""`auditor accept`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import auditor
from auditor.cli.console import printable


def accept(
    folder: Annotated[Path, Argument(help="An audit's folder, or a history for its latest run.")],
    findings: Annotated[
        list[str] | None, Argument(help="The findings' ids, such as T-765f7219.")
    ] = None,
    *,
    everything: Annotated[
        bool, Option("--all", help="Accept every finding that is flagged or inconclusive.")
    ] = False,
    flagged: Annotated[bool, Option("--flagged", help="Accept every flagged finding.")] = False,
    margin: Annotated[
        bool, Option(help="Also accept what chance could add to a gap in another sample.")
    ] = True,
    reason: Annotated[str, Option(help="Why the findings are accepted.")],
    approver: Annotated[str, Option(help="Who accepts them.")],
    expires: Annotated[
        datetime, Option(formats=["%Y-%m-%d"], help="The last day on which they are accepted.")
    ],
    config: Annotated[Path, Option(help="The config file to write to.")] = Path("audit.toml"),
) -> None:
    """Accept findings until a date, by writing their waivers into the config file."""
    from auditor.policy.waivers import format_waived, measure_name
    from auditor.report.changes import day
    from auditor.report.formats import count, listing

    result = auditor.accept(
        folder,
        findings or (),
        all_flagged=flagged or everything,
        all_inconclusive=everything,
        margin=margin,
        reason=reason,
        approver=approver,
        expires=expires.date(),
        config=config,
    )
    print(printable(f"Accepted until {day(expires)}, as measured in {result.audit}:"))
    for waiver in result.waivers:
        key, title = waiver.finding, result.titles[waiver.finding]
        replaces = ", in place of its older waiver" if key in result.replaced else ""
        print(printable(f"  {key}  {title}{replaces}"))
        assert isinstance(waiver.worst, dict)
        for name, worst in waiver.worst.items():
            measured, share = result.measured[key].get(name), key in result.shares
            now = "" if measured is None else f"is {format_waived(name, measured, share)}, and "
            limit = format_waived(name, worst, share)
            print(f"      The {measure_name(name)} {now}may reach {limit}.")
    print(printable(f"Wrote {count(len(result.waivers), 'waiver')} to {config}."))
    if result.still_flagged:
        print(f"The audit would still fail, because of {listing(result.still_flagged)}.")
    elif result.still_inconclusive:
        ids = listing(result.still_inconclusive, 4)
        print(f"The audit would not pass yet, because it is inconclusive on {ids}.")
        if everything:
            print("A finding without figures cannot be accepted. Follow the report's next steps.")
        else:
            print(
                "Follow the report's next steps, or accept those too, by their ids or with --all."
            )
    elif result.status == "inconclusive":
        print("The audit would not pass yet. Its report names a problem that no waiver can lift.")
    else:
        print("The audit would now pass.")
    print("Audit again to apply the waivers. A finding fails again if it passes these values.")
