"""The comparison as users hold it: one that can be saved, loaded and rendered again."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from auditor.errors import InputError
from auditor.record import RECORD
from auditor.record.changes import Comparison, add_default_header
from auditor.record.header import Header
from auditor.report import junit
from auditor.report.folder import render_document
from auditor.report.pages import Pages
from auditor.store.atomic import publish
from auditor.store.names import COMPARISON
from auditor.store.results import refuse_history


class AuditComparison(Comparison):
    """What changed between two audits. Its reports are rendered from it alone.

    `failed` says whether any finding is new or worse, `findings` has each one's status, and `drift`
    the tests of whether the images have changed. `auditor schema comparison` describes every field.

    Examples
    --------
    >>> auditor.compare("audit", record).failed
    False
    """

    header: Header

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        lacks_header = isinstance(data, dict) and data.get("header") is None
        return add_default_header(data) if lacks_header else data

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved comparison, of this release or any earlier one.

        Parameters
        ----------
        path
            A comparison's folder, or the compare.json in it.

        Returns
        -------
        AuditComparison
            The comparison, which can be saved again without either audit.

        Examples
        --------
        >>> comparison = auditor.compare("audit", record)
        >>> written = comparison.save("comparison", pdf=False)
        >>> comparison.load("comparison") == comparison
        True
        """
        return cls.read(Path(path) / COMPARISON if Path(path).is_dir() else Path(path))

    def save(
        self, folder: str | os.PathLike[str], templates: Path | None = None, *, pdf: bool = True
    ) -> list[Path]:
        """Write the comparison and its reports.

        Parameters
        ----------
        folder
            Where to write them. It must not hold an audit or a history. A comparison that is
            already there moves to `earlier/`.
        templates
            A folder of templates that override the built-in ones.
        pdf
            Whether to write the PDF too, which takes most of the time.

        Returns
        -------
        list of Path
            The files written.

        Examples
        --------
        >>> written = auditor.compare("audit", record).save("comparison", pdf=False)
        >>> [path.name for path in written]
        ['compare.html', 'junit.xml', 'summary.md', 'compare.json']
        """
        folder, dump = Path(folder), self.dump()
        _check_folder(folder)
        files = _render_reports(self, dump, templates, pdf) | {COMPARISON: dump}
        return publish(folder, files, set_aside=(COMPARISON, "compare.pdf", *files))


def rerender_comparison(folder: Path, templates: Path | None = None) -> list[Path]:
    """Write the reports of the comparison in `folder` again, and leave compare.json as it is.

    A report that would change moves to earlier/, since someone may have edited it.
    """
    _check_folder(folder)
    comparison, dump = AuditComparison.read(folder / COMPARISON), (folder / COMPARISON).read_bytes()
    files = _render_reports(comparison, dump, templates, with_pdf=True)
    changed = [
        name
        for name, data in files.items()
        if (folder / name).is_file() and (folder / name).read_bytes() != data
    ]
    return publish(folder, files, set_aside=changed)


def _check_folder(folder: Path) -> None:
    """Refuse a folder that holds an audit, whose junit.xml and summary.md would be replaced."""
    refuse_history(folder)
    if (folder / RECORD).exists():
        raise InputError(f"{folder} holds an audit. A comparison needs a folder of its own.")


def _render_reports(
    comparison: AuditComparison, dump: bytes, templates: Path | None, with_pdf: bool
) -> dict[str, bytes]:
    pages = Pages(comparison.header, templates, comparison=comparison)
    return render_document(pages, "compare", dump, {COMPARISON: dump}, with_pdf) | {
        "junit.xml": junit.of_comparison(comparison),
        "summary.md": pages.render("compare.md").encode(),
    }
