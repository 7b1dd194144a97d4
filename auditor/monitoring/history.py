"""Scheduled reviews of one model, kept in one folder."""

import datetime
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from auditor.config import AuditConfig
from auditor.errors import InputError
from auditor.monitoring.ledger import Ledger
from auditor.progress import Progress, Silent
from auditor.record import RECORD, clock
from auditor.record.trail import PROMOTION, REVIEW, Promotion, Review, Trail
from auditor.report import folder as folders
from auditor.report.audit_record import AuditRecord
from auditor.store import storage
from auditor.text import tidy

if TYPE_CHECKING:
    from auditor.models.loading import LiveModel

DEFAULT_DAYS = 35  # a monthly job, with a few days' grace


@dataclass(frozen=True)
class Schedule:
    last: Path | None
    """The latest run whose record is intact."""
    due: datetime.date | None
    """The last day for the next review."""
    overdue: bool
    damaged: list[Path]
    """Later runs that do not count."""


class History:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._ledger = Ledger(self.folder)

    @property
    def runs(self) -> list[Path]:
        """Their folders, oldest first."""
        return self._ledger.entries("review")

    def review(
        self,
        config: AuditConfig | str | os.PathLike[str],
        *,
        model: "LiveModel | None" = None,
        progress: Progress | None = None,
    ) -> Review:
        """Audit the model, and add the audit as a run."""
        config = AuditConfig.of(config)
        config.check_complete()
        self._check_folder()
        folders.check(self.folder, config.report.templates)
        from auditor.runner import run_audit
        from auditor.stages.session import open_session

        with open_session(config.model, config.run, model) as session:
            record = run_audit(config, session, progress or Silent(), sensitivities=True)
        if progress:
            progress.say("Comparing, and writing reports")
        return self.add(record)

    def add(self, record: AuditRecord) -> Review:
        """Add an audit that has already been made. Two at once take turns."""
        from auditor.monitoring.reviewing import review_of

        self._check_folder()
        if not record.is_sealed(record.dump()):
            raise InputError(f"{folders.UNPROVEN} It cannot join a history. Audit again.")
        with folders.kept_until_written(record, self.folder), storage.locked(self.folder):
            review = review_of(record, self._ledger.next_name("review"), self._ledger)
            files = folders.made(record, record._annex, record._templates, Trail(review))
            private = folders.showing_faces(record, bool(record._annex))
            self._ledger.append(review.run, files | {REVIEW: review.dump()}, private)
        return review

    def export(self, run: str, folder: str | os.PathLike[str]) -> list[Path]:
        """Copy what a run may publish: every file that shows no individual."""
        source, folder = self.folder / run, Path(folder)
        self.check_export(folder)
        faces = folders.showing_faces(AuditRecord.load(source), annexed=True)
        names = [name for name in (REVIEW, *folders.OURS) if name != storage.MANIFEST]
        wanted = [n for n in names if not n.startswith(faces) and (source / n).exists()]
        files = {name: (source / name).read_bytes() for name in wanted}
        with storage.locked(folder):
            for name in {*names} - {*files}:  # an earlier export's
                (folder / name).unlink(missing_ok=True)
            return folders.replace(folder, files, ())

    def check_export(self, folder: Path) -> None:
        """An export replaces the last one, and so must not land on anything else."""
        folders.refuse_history(folder)
        folders.check(folder, None)
        found = {name for name in (*folders.OURS, REVIEW) if (folder / name).exists()}
        exported = REVIEW in found and storage.MANIFEST not in found
        if (found and not exported) or folder.resolve() == self.folder.resolve():
            raise InputError(
                f"{folder} holds audits or their files. Export to a folder of its own."
            )

    def promote(self, run: str | None = None, *, name: str, reason: str | None = None) -> Promotion:
        """Make a run the baseline, by default the last. `name` is whoever approves it."""
        from auditor.monitoring.signing import refuse_damaged, required
        from auditor.monitoring.verification import inspect

        name, runs = required("name", name), {path.name: path for path in self.runs}
        if not runs:
            raise InputError(f"{self.folder} has no run yet. `auditor review` makes one.")
        if (run := run or list(runs)[-1]) not in runs:
            raise InputError(f'{self.folder} has no run "{run}". The last is {list(runs)[-1]}.')
        with storage.locked(self.folder):
            refuse_damaged(inspect(self._ledger), runs[run], "the baseline")
            AuditRecord.load(runs[run])  # a format that this release cannot compare with
            promotion = Promotion(
                run=run,
                record_sha256=storage.file_sha256(runs[run] / RECORD),
                name=name,
                reason=tidy(reason or "") or None,
                created=clock.now(),
            )
            self._ledger.append(self._ledger.next_name("baseline"), {PROMOTION: promotion.dump()})
        return promotion

    def schedule(self, days: int | None = None) -> Schedule:
        """Whether a review is overdue. `days` replaces the last run's policy.review_days."""
        damaged: list[Path] = []
        for run in reversed(self.runs):
            if storage.matches(run, RECORD) and storage.matches(run, REVIEW):
                record = AuditRecord.load(run)
                gap = datetime.timedelta(days or record.policy.review_days or DEFAULT_DAYS)
                due = record.created.date() + gap
                return Schedule(run, due, clock.now().date() > due, damaged)
            damaged.append(run)
        return Schedule(None, None, True, damaged)

    def _check_folder(self) -> None:
        if (self.folder / RECORD).exists() or storage.history_of(self.folder):
            raise InputError(f"{self.folder} holds one audit. A history needs a folder of its own.")
