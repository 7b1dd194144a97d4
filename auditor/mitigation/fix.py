"""The fix as users hold it: a record, with the model and the audits, that can be saved."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from auditor.config import AuditConfig
from auditor.errors import InputError
from auditor.mitigation import report
from auditor.record.fix import FixRecord
from auditor.report.audit_record import AuditRecord
from auditor.store.atomic import publish
from auditor.store.fixes import remember_fix
from auditor.store.names import (
    AUDIT_FILES,
    FIX,
    FIX_ANNEX,
    FIX_FILES,
    FIXED_FOLDER,
    FIXED_WEIGHTS,
    SIGNATURES,
)
from auditor.store.results import refuse_history

if TYPE_CHECKING:
    from torch import nn


class Fix(FixRecord):
    """The result of `auditor.fix`. Its report is rendered from it alone.

    `result` is "fixed" if there is a fixed model, and otherwise says why not. `status` is the
    verdict on the model that you are left with. `gaps`, `outcomes`, `accuracy` and `changed`
    compare both models on the held-out people, and `trials` has every remedy that was tried.
    `module` is the fixed torch module or None, and `audits` has the records "before" and "after".

    Examples
    --------
    >>> fix = auditor.fix("linear.toml")
    >>> fix.result, list(fix.audits)
    ('fixed', ['before', 'after'])
    """

    _audits: dict[str, AuditRecord] = PrivateAttr(default_factory=dict)
    # Their types would bring in torch and pandas, which rendering a saved fix does not need.
    _model: Any = PrivateAttr(None)
    _people: Any = PrivateAttr(None)
    _config: AuditConfig = PrivateAttr(default_factory=AuditConfig)

    @property
    def audits(self) -> dict[str, AuditRecord]:
        return self._audits

    @property
    def module(self) -> nn.Module | None:
        """The fixed model. It shares all but its last layer's weights with the original."""
        return self._model.model.source.module if self._model else None

    def __repr__(self) -> str:
        return f"<Fix of {self.header.model!r}: {self.result} ({self.status})>"

    __str__ = __repr__

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the fixed model if there is one, the audits, and the report.

        Parameters
        ----------
        folder
            Where to write them. A fix that is already there moves to `earlier/`.

        Returns
        -------
        list of Path
            The files written.

        Examples
        --------
        >>> written = auditor.fix("linear.toml").save("fixed")
        >>> "fixed.safetensors" in [path.name for path in written]
        True
        """
        folder, dump, fixed = Path(folder), self.dump(), self._model
        check_folder(folder, self._config)
        files = report.render(self, dump, self._config.report.templates)
        # An earlier fix goes first, so that no kill leaves its model beside this one's audits.
        publish(folder, {}, set_aside=FIX_FILES)
        for name, stale in {"after": (*AUDIT_FILES, SIGNATURES), FIXED_FOLDER: None}.items():
            if (folder / name).is_dir():
                publish(folder / name, {}, stale or os.listdir(folder / name))  # noqa: PTH208
        written = [
            path for name, audit in self.audits.items() for path in audit.save(folder / name)
        ]
        if fixed:
            sha256 = fixed.model.weights_sha256
            files[FIX_ANNEX] = self._people.model_copy(update={"weights_sha256": sha256}).dump()
            if fixed.name == FIXED_FOLDER:
                written += publish(folder / FIXED_FOLDER, fixed.files)
            else:
                files |= fixed.files
            remember_fix(sha256, folder / FIX_ANNEX)
        return written + publish(folder, files | {FIX: dump}, private_prefixes=(FIX_ANNEX,))


def check_folder(folder: Path, config: AuditConfig) -> None:
    """Raise InputError if writing a fix there would disturb a history or the original model."""
    for each in (folder, folder / "before", folder / "after"):
        refuse_history(each)
    source = (config.model.source or "").removeprefix("python:").removeprefix("hf:")
    outputs = [(folder / name).resolve() for name in (FIXED_WEIGHTS, FIXED_FOLDER)]
    for original in filter(None, (config.model.weights, Path(source) if source else None)):
        if any(original.resolve().is_relative_to(output) for output in outputs):
            raise InputError(f"A fix in {folder} would replace {original}. Choose another folder.")
    if (folder / FIXED_FOLDER).exists() and not (folder / FIX).exists():
        raise InputError(f"{folder / FIXED_FOLDER} is not from an earlier fix. Use another folder.")
