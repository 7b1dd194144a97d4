"""`auditor purge`."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Option

from auditor.cli.console import printable
from auditor.cli.options import Config
from auditor.errors import InputError


def purge(
    config: Config = None,
    annexes: Annotated[
        Path | None, Option(help="Also delete old annexes, anywhere under this folder.")
    ] = None,
    before: Annotated[
        datetime | None,
        Option(formats=["%Y-%m-%d"], help="Delete the annexes of audits made before this day."),
    ] = None,
    older_than: Annotated[
        int | None,
        Option(min=0, max=36500, help="Delete the annexes of audits more than this many days old."),
    ] = None,
) -> None:
    """Delete personal data: the cache and, if you ask, old annexes.

    If a config file is given, the cache that it names is the one deleted.
    """
    cutoffs = [cutoff for cutoff in (before, older_than) if cutoff is not None]
    if len(cutoffs) != (0 if annexes is None else 1):
        raise InputError("To delete annexes, give --annexes DIR with --before or --older-than.")
    from auditor.config import AuditConfig, read_toml
    from auditor.store.cache import Cache

    # Only [run] is read, since the photos and the model may be gone by now.
    data = {"run": read_toml(config).get("run", {})} if config else {}
    cache = Cache(AuditConfig.parse(data, config.parent if config else Path()).run.cache)
    if annexes:
        from auditor.record import clock
        from auditor.store.annexes import purge_annexes

        day = (before or clock.now() - timedelta(older_than or 0)).date()
        deleted = purge_annexes(annexes, day)
        for path in deleted:
            print(printable(f"Deleted {path}"))
        print(f"Annex files from before {day} deleted: {len(deleted):,}")
    print(f"Deleted {cache.purge() / 1e6:,.0f} MB from {cache.folder}")
