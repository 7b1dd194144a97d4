"""The record as users hold it: one that can be saved, loaded and shown."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import PrivateAttr

from auditor.record import RECORD, Record
from auditor.record.annex import Annex
from auditor.store.manifest import matches_manifest

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class AuditRecord(Record):
    """The result of an audit. Every report is rendered from it.

    `verdict` is "flagged", "clear" or "inconclusive". `tcav` and `outcomes` hold the findings, and
    `blockers` whatever keeps the model from being cleared. `auditor schema record` describes every
    field. In a notebook, the record shows itself as a table.

    Examples
    --------
    >>> record = auditor.audit("audit.toml")
    >>> record.verdict
    'flagged'
    """

    _annex: Annex | None = PrivateAttr(None)
    _templates: Path | None = PrivateAttr(None)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved record, of this release or any earlier one.

        Parameters
        ----------
        path
            An audit's folder, or the audit.json in it.

        Returns
        -------
        AuditRecord
            The record, without the annex.

        Examples
        --------
        >>> auditor.AuditRecord.load("audit").verdict
        'flagged'
        """
        file = Path(path) / RECORD if Path(path).is_dir() else Path(path)
        record = cls.read(file)
        if matches_manifest(file.parent, file.name):
            record.seal()
        return record

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the record, the reports and the annex.

        Parameters
        ----------
        folder
            Where to write them. An audit that is already there moves to `earlier/`.

        Returns
        -------
        list of Path
            The files written.

        Examples
        --------
        >>> written = record.save("out")
        >>> "report.html" in [path.name for path in written]
        True
        """
        from auditor.report.folder import save

        return save(self, Path(folder), self._annex, self._templates)

    def to_frame(self) -> "DataFrame":
        """Return the findings as a table.

        Returns
        -------
        pandas.DataFrame
            One row for each finding, indexed by id, with flagged ones first. A concept finding's
            `gap` is its group's value minus the other side's. An outcome's is how far its group
            falls short of the best-off one. `gap_low` and `gap_high` are the interval, and `value`
            and `value_versus` are the two sides' own values. Withheld figures are NaN.

        Examples
        --------
        >>> record.to_frame().verdict.iloc[0]
        'flagged'
        """
        from auditor.report import notebook

        return notebook.to_frame(self)

    def plot(self, most: int = 25) -> "Figure":
        """Plot the gaps of the worst findings, with their intervals.

        Parameters
        ----------
        most
            How many findings to show.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> record.plot().savefig("findings.png")
        """
        from auditor.report import notebook

        return notebook.plot(self, most)

    def _repr_html_(self) -> str:
        from auditor.report import notebook

        return notebook.to_html(self)
