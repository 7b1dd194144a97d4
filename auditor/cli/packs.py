"""`auditor packs`: look at concept packs without a model."""

import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from auditor.cli.console import plain, print_table, progress
from auditor.cli.settings import Limit, Packs, Source, settings
from auditor.errors import InputError

FILES_SHOWN = 10

app = Typer(
    help="List, describe and check concept packs.", no_args_is_help=True, rich_markup_mode=None
)


@app.command("list")
def list_packs() -> None:
    """List the shipped packs."""
    from auditor.data.shipped import manifests

    rows = [(m.name, m.version, m.dataset.name, m.summary) for m in manifests()]
    print_table(["Pack", "Version", "Data set", "Content"], rows)


@app.command()
def show(name: str) -> None:
    """Print a shipped pack's data card."""
    from auditor.data.shipped import manifest

    pack = manifest(name)
    print(f"{pack.name}, version {pack.version}\n{pack.summary}.")
    data = pack.dataset
    download = (
        f"{data.size / 1e6:.0f} MB on first use, from the Hugging Face data set {data.repo}, "
        f"revision {data.revision}, file {data.file}, SHA-256 {data.sha256}."
    )
    for heading, text in {**pack.card, "Download": download}.items():
        print(f"\n{heading}")
        for paragraph in text.split("\n\n"):
            print(textwrap.indent(textwrap.fill(paragraph, 78, break_on_hyphens=False), "  "))


@app.command()
def check(
    what: Annotated[list[str] | None, Argument(help="A TOML file, or packs as for --pack.")] = None,
    pack: Packs = None,
    source: Source = None,
    limit: Limit = None,
) -> None:
    """Count each group, and look for what could mislead an audit."""
    named = [*(what or []), *(pack or [])]
    path = next((text for text in named if text.endswith(".toml")), None)
    others = [text for text in named if text != path]
    config = settings(Path(path) if path else None, {}, others, source, limit)
    if not config.packs:
        raise InputError("No pack is named. Give a config, a shipped pack's name or NAME=PATH.")

    from auditor.data import checks
    from auditor.data.packs import load_data, load_packs
    from auditor.data.screening import screen

    with progress() as shown:
        data = load_data(config.data) if config.data else None
        packs = load_packs(config.packs, config.run.seed, shown)
        screen(packs, data, shown)
    for each in packs:
        summary = checks.check(each, data)
        print(plain(f"\n{summary.name}: {summary.origin}"))
        rows = [
            (
                g.group or "(no group)",
                g.listed,
                g.used,
                g.subjects,
                "; ".join(f"{n} {why}" for why, n in g.excluded.items()),
            )
            for g in summary.groups
        ]
        print_table(["Group", "Listed", "Used", "People", "Left out"], rows)
        for note in summary.notes:
            print(plain(f"- {note}"))
        faults = checks.exclusions(each)
        for fault in faults[:FILES_SHOWN]:
            print(plain(f"  {fault.file}: {fault.reason}"))
        if len(faults) > FILES_SHOWN:
            print(f"  and {len(faults) - FILES_SHOWN:,} more, which an audit's annex lists")
