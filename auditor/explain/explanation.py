"""The explanation as users hold it: a record that can be saved and loaded."""

import os
from pathlib import Path
from typing import Self

from pydantic import PrivateAttr

from auditor.explain import migrations
from auditor.explain.annex import ExplanationAnnex
from auditor.explain.record import ExplanationRecord
from auditor.store.manifest import matches_manifest
from auditor.store.names import EXPLANATION


class Explanation(ExplanationRecord):
    """The result of `explain`. Its report is rendered from it alone.

    `findings` lists what was explained. Each of `counterfactuals`, `layers`, `concepts`, `rules`,
    `interventions` and `influence` has an `answer` in words and the numbers behind it. If a
    section is `skipped`, its answer says which input it needs.

    Examples
    --------
    >>> from auditor.explain import explain
    >>> explanation = explain("audit.toml")
    >>> explanation.counterfactuals.skipped, explanation.influence.skipped
    (False, True)
    """

    _annex: ExplanationAnnex | None = PrivateAttr(None)
    _templates: Path | None = PrivateAttr(None)

    @property
    def annex(self) -> ExplanationAnnex | None:
        """The pictures and file names, which are personal data. A loaded explanation has none."""
        return self._annex

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved explanation, of this release or any earlier one.

        Parameters
        ----------
        path
            An explanation's folder, or the explain.json in it.

        Returns
        -------
        Explanation
            The explanation, without the annex.

        Examples
        --------
        >>> from auditor.explain import Explanation, explain
        >>> written = explain("audit.toml").save("explained")
        >>> Explanation.load("explained").audit_verdict
        'flagged'
        """
        file = Path(path) / EXPLANATION if Path(path).is_dir() else Path(path)
        explanation = migrations.add_rendering_fields(cls.read(file))
        if matches_manifest(file.parent, file.name):
            explanation.seal()
        return explanation

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write explain.json, the report and, if there is one, the annex.

        Parameters
        ----------
        folder
            Where to write them. It may be the audit's folder. Another explanation that is already
            there moves to `earlier/`, with its annex.

        Returns
        -------
        list of Path
            The files written.

        Examples
        --------
        >>> from auditor.explain import explain
        >>> written = explain("audit.toml").save("explained")
        >>> "explain.html" in [path.name for path in written]
        True
        """
        from auditor.explain.folder import save

        return save(self, Path(folder), self._annex, self._templates)
