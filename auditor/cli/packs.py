"""`auditor packs`: look at concept packs without a model."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from auditor.cli.console import print_table, printable, show_progress
from auditor.cli.options import Limit, Packs, Source, build_config
from auditor.errors import InputError
from auditor.nouns import IMAGE, TEXT

if TYPE_CHECKING:
    from auditor.record import PackSummary
    from auditor.record.annex import Exclusion

FILES_SHOWN = 10

app = Typer(
    help="List, describe and check concept packs.", no_args_is_help=True, rich_markup_mode=None
)


@app.command("list")
def list_packs() -> None:
    """List the shipped packs."""
    from auditor.data.shipped import as_names, read_manifests

    manifests = read_manifests()
    rows = [(m.name, m.version, m.dataset.name, m.summary) for m in manifests]
    for names in filter(None, map(as_names, manifests)):
        rows.append((f"{names.name}, for text", names.version, "US Census", names.summary))
    print_table(["Pack", "Version", "Data set", "Content"], rows)


@app.command()
def show(name: Annotated[str, Argument(help="The name of a shipped pack.")]) -> None:
    """Print a shipped pack's data card."""
    from auditor.data.shipped import as_names, find_manifest

    manifest = find_manifest(name)
    print(f"{manifest.name}, version {manifest.version}\n{manifest.summary}.")
    dataset = manifest.dataset
    download = (
        f"{dataset.size / 1e6:.0f} MB on first use, from the Hugging Face data set {dataset.repo}, "
        f"revision {dataset.revision}, file {dataset.file}, SHA-256 {dataset.sha256}."
    )
    _print_card({**manifest.card, "Download": download})
    if names := as_names(manifest):
        print(f"\n{names.name} for text models, version {names.version}\n{names.summary}.")
        _print_card(names.card)


def _print_card(card: dict[str, str]) -> None:
    for heading, text in card.items():
        print(f"\n{heading}")
        for paragraph in text.split("\n\n"):
            print(textwrap.indent(textwrap.fill(paragraph, 78, break_on_hyphens=False), "  "))


@app.command()
def check(
    what: Annotated[
        list[str] | None, Argument(help="A config file, or packs in the form that --pack takes.")
    ] = None,
    pack: Packs = None,
    source: Source = None,
    limit: Limit = None,
) -> None:
    """Count each group's photos, and look for problems that could mislead an audit."""
    arguments = [*(what or []), *(pack or [])]
    path = next((text for text in arguments if text.endswith(".toml")), None)
    pack_names = [text for text in arguments if text != path]
    config = build_config(Path(path) if path else None, {}, pack_names, source, limit)
    if config.model.input == "table" or (config.model.source or "").startswith("skops:"):
        raise InputError(
            "A tabular model's packs depend on the columns that it reads, so `auditor run` checks "
            "them. Its report counts each group's rows."
        )
    if not config.packs:
        raise InputError("No pack is named. Give a config, a shipped pack's name or NAME=PATH.")

    config.check_within()

    from auditor.data import summaries
    from auditor.data.loading import load_data
    from auditor.data.packs import load_packs
    from auditor.data.row_inputs import InputForm
    from auditor.data.screening import screen
    from auditor.data.text_packs import load_text_packs
    from auditor.faces.pairs import OwnPhotos

    # No model is loaded, so only the config can say that the inputs are texts.
    names_texts = any(each and each.text for each in (config.data, *config.packs))
    is_text = config.model.input == "text" or names_texts or any(p.term for p in config.packs)
    with show_progress() as display:
        form = InputForm(TEXT if is_text else IMAGE)
        data = load_data(config.data, form) if config.data else None
        if is_text:
            packs = load_text_packs(config.packs, data, None, config.run.seed, display)
        else:
            packs = load_packs(config.packs, config.run.seed, display)
        screen(packs, data, display)
        if not is_text and data and config.data and any(each.within for each in config.packs):
            photos = OwnPhotos(data, config.data, config.run.seed, display)
            packs = photos.swap_in(config.packs, packs)
    for screened in packs:
        _print_summary(summaries.summarise_pack(screened, data))
        _print_excluded_files(summaries.exclusions(screened))


@app.command()
def sample(
    config: Annotated[Path, Argument(help="A config file with evaluation photos under [data].")],
    size: Annotated[int, Option(min=1, help="The number of photos. An audit says how many.")],
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("to-label.csv"),
) -> None:
    """Write a random sample of the evaluation photos, as a table for people to label by group."""
    settings = build_config(config, {})
    if not settings.data:
        raise InputError(f"{config} has no [data] to draw photos from.")
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out takes a file that ends in .csv, which {out} does not.")
    if out.exists():
        raise InputError(f"{out} exists, and may hold labels. Name another file with --out.")

    from auditor.data import label_sheets
    from auditor.data.loading import load_data
    from auditor.data.screening import screen
    from auditor.store.atomic import write_file

    with show_progress() as display:
        data = load_data(settings.data)
        screen([], data, display)
    files = label_sheets.draw_files(data, size, settings.run.seed)
    attributes = [pack.name for pack in settings.packs] or ["group"]
    out.parent.mkdir(parents=True, exist_ok=True)
    write_file(out, label_sheets.label_sheet(files, attributes, out.parent), private=True)
    print(printable(f"Wrote {len(files):,} photos, each of another person, to {out}."))
    if len(files) < size:
        print(f"That is everyone in the evaluation set, and {size - len(files):,} too few.")
    print(
        "Have people fill in the empty columns. Then, under each [[packs]], set path to this "
        "file, and remove within and source."
    )


def _print_summary(summary: "PackSummary") -> None:
    print(printable(f"\n{summary.name}: {summary.origin}"))
    rows = []
    for count in summary.groups:
        left_out = "; ".join(f"{n} {reason}" for reason, n in count.excluded.items())
        name = count.group or "(no group)"
        rows.append((name, count.listed, count.used, count.subjects, left_out))
    print_table(["Group", "Listed", "Used", "People", "Left out"], rows)
    for note in summary.notes:
        print(printable(f"- {note}"))


def _print_excluded_files(excluded: list["Exclusion"]) -> None:
    for exclusion in excluded[:FILES_SHOWN]:
        print(printable(f"  {exclusion.file}: {exclusion.reason}"))
    if len(excluded) > FILES_SHOWN:
        print(f"  and {len(excluded) - FILES_SHOWN:,} more, which an audit's annex lists")
