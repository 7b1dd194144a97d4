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
    all_flagged: Annotated[bool, Option("--all", help="Accept every flagged finding.")] = False,
    reason: Annotated[str, Option(help="Why the findings are accepted.")],
    approver: Annotated[str, Option(help="Who accepts them.")],
    expires: Annotated[
        datetime, Option(formats=["%Y-%m-%d"], help="The last day on which they are accepted.")
    ],
    config: Annotated[Path, Option(help="The config file to write to.")] = Path("audit.toml"),
) -> None:
    """Accept findings until a date, by writing their waivers into the config file."""
    from auditor.report.changes import day
    from auditor.report.formats import count, listing

    result = auditor.accept(
        folder,
        findings or (),
        all_flagged=all_flagged,
        reason=reason,
        approver=approver,
        expires=expires.date(),
        config=config,
    )
    print(printable(f"Accepted until {day(expires)}, as measured in {result.audit}:"))
    for key, title in result.titles.items():
        replaces = ", in place of its older waiver" if key in result.replaced else ""
        print(printable(f"  {key}  {title}{replaces}"))
    print(printable(f"Wrote {count(len(result.waivers), 'waiver')} to {config}."))
    if result.still_flagged:
        print(f"The audit would still fail, because of {listing(result.still_flagged)}.")
    elif result.still_inconclusive:
        ids = listing(result.still_inconclusive, 4)
        print(f"The audit would not pass yet, because it is inconclusive on {ids}.")
        print("Follow the report's next steps, or accept inconclusive findings by their ids.")
    elif result.status == "inconclusive":
        print("The audit would not pass yet. Its report names a problem that no waiver can lift.")
    else:
        print("The audit would now pass.")
    print("Audit again to apply the waivers. A finding fails again if its measured gap grows.")
