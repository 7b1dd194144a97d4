"""Read the manifests of the shipped packs, and fetch the data set that they use."""

import hashlib
import re
import tomllib
from dataclasses import dataclass, replace
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from auditor.errors import InputError, suggest_names
from auditor.progress import Progress
from auditor.text import name_key


@dataclass(frozen=True)
class PinnedDataset:
    """A data set on Hugging Face, pinned to one revision of one file."""

    name: str
    licence: str
    repo: str
    revision: str
    file: str
    size: int
    sha256: str
    tables: list[str]
    """Label files of the original layout, the preferred one first."""
    adult_ages: list[str]
    """An allow-list, so that an age which a spreadsheet turned into a date is never adult."""


@dataclass(frozen=True)
class PackManifest:
    """The description of a shipped pack, from its manifest.toml and its data card."""

    name: str
    version: str
    summary: str
    dataset: PinnedDataset
    card: dict[str, str]
    """The text of the data card, by heading."""
    match: list[str]
    column: str | None = None
    """The column of groups, or None if the groups are rendered and not labelled."""
    limit: int | None = None


def read_manifests() -> list[PackManifest]:
    """Return the manifest of every shipped pack, in order of name."""
    root = files("auditor.concept_packs")
    manifests = []
    for folder in sorted(root.iterdir(), key=lambda folder: folder.name):
        if (folder / "manifest.toml").is_file():
            fields = tomllib.loads((folder / "manifest.toml").read_text("utf-8"))
            dataset = tomllib.loads((root / f"{fields.pop('dataset')}.toml").read_text("utf-8"))
            card = read_card(folder / "card.md")
            manifests.append(
                PackManifest(folder.name, dataset=PinnedDataset(**dataset), card=card, **fields)
            )
    return manifests


def read_card(path: Traversable) -> dict[str, str]:
    """Return the text of a data card, by heading."""
    _, *parts = re.split(r"^## (.+)$", path.read_text("utf-8"), flags=re.M)
    return dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


def find_manifest(name: str) -> PackManifest:
    manifests = read_manifests()
    for candidate in manifests:
        if name_key(candidate.name) == name_key(name.replace("-", " ")):
            return candidate
    raise InputError(
        f'No shipped pack is named "{name}". {suggest_names(name, [m.name for m in manifests])} '
        "For a pack of your own, give its path: --pack NAME=PATH."
    )


def as_names(manifest: PackManifest) -> PackManifest | None:
    """Return the manifest of the names that stand for a pack in texts, if it has any."""
    folder = files("auditor.concept_packs") / manifest.name
    if not (folder / "names.toml").is_file():
        return None
    fields = tomllib.loads((folder / "names.toml").read_text("utf-8"))
    return replace(manifest, card=read_card(folder / "names.md"), **fields)


def find_names_manifest(name: str) -> PackManifest:
    manifest = find_manifest(name)
    if names := as_names(manifest):
        return names
    raise InputError(
        f'The shipped pack "{manifest.name}" is for images, and this model reads text. Use '
        '"gender" or "race", or give the path of a table of terms or example texts.'
    )


def fetch(dataset: PinnedDataset, source: Path | None, progress: Progress) -> tuple[Path, str]:
    """Return the path of the data set's table, and a sentence that says where it came from."""
    path = _local_table(dataset, source) if source else _download(dataset, progress)
    with path.open("rb") as file:
        pinned = hashlib.file_digest(file, "sha256").hexdigest() == dataset.sha256
    if pinned:
        return path, f"{dataset.name}: the pinned file, with its SHA-256 checked."
    if source:
        return path, f"{dataset.name}: a local copy, which is not the pinned file."
    raise InputError(
        f"The downloaded {dataset.name} file does not have the pinned SHA-256, so it was not "
        f"used. Delete {path.resolve()} and run again."
    )


def _local_table(dataset: PinnedDataset, source: Path) -> Path:
    """Return the table in the user's copy of the data set."""
    if source.is_file():
        return source
    tables = [source / name for name in dataset.tables if (source / name).is_file()]
    # Both label files are often downloaded, with the photos of only one.
    tables.sort(key=lambda table: not (source / table.stem.rpartition("_")[2]).is_dir())
    parquets = [*source.rglob(Path(dataset.file).name)] or [*source.glob("*.parquet")]
    if not tables and len(parquets) != 1:
        raise InputError(
            f"{source} is not a copy of {dataset.name}. It should hold {dataset.tables[0]} "
            "beside its folder of photos, or one parquet file."
        )
    return (tables or parquets)[0]


def _download(dataset: PinnedDataset, progress: Progress) -> Path:
    pin = {
        "repo_id": dataset.repo,
        "filename": dataset.file,
        "repo_type": "dataset",
        "revision": dataset.revision,
    }
    offline = (
        f"https://huggingface.co/datasets/{dataset.repo}/resolve/{dataset.revision}/"
        f'{dataset.file}\nand give its path with --source FILE, or as source = "FILE" under '
        f"[[packs]]. A folder with {dataset.tables[0]} and its photos works too."
    )
    terms = f"{dataset.size / 1e6:.0f} MB, licence {dataset.licence}"
    return download(dataset.name, pin, terms, offline, progress)


def download(name: str, pin: dict[str, Any], terms: str, offline: str, progress: Progress) -> Path:
    """Return a pinned file from the hub's cache, and download it first if it is not there.

    `terms` gives its size and licence, and `offline` its address and what to do with a saved copy.
    """
    import huggingface_hub as hub

    try:
        if not hub.try_to_load_from_cache(**pin):
            hub.get_hf_file_metadata(hub.hf_hub_url(**pin))  # offline this fails at once
            progress.say(f"Downloading {name} once from Hugging Face: {terms}.")
        return Path(hub.hf_hub_download(**pin))
    except Exception as error:  # the hub's and its HTTP client's errors share no base
        raise InputError(
            f"Could not download {name} ({type(error).__name__}). To work offline, save\n"
            f"  {offline}"
        ) from None
