"""Scheduled reviews of one model, kept in one folder."""

import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from auditor.config import AuditConfig, Location, Settings
from auditor.dispatch import run_audits
from auditor.errors import InputError
from auditor.progress import Progress, Silent
from auditor.record import RECORD, clock
from auditor.record.trail import Promotion, Review, Trail
from auditor.report.audit_record import AuditRecord
from auditor.report.folder import audit_files, check_output
from auditor.store.atomic import replace_files
from auditor.store.inspection import inspect_ledger
from auditor.store.ledger import Ledger, history_of
from auditor.store.locks import locked
from auditor.store.manifest import file_sha256, matches_manifest
from auditor.store.names import AUDIT_FILES, MANIFEST, PROMOTION, REVIEW
from auditor.store.results import UNPROVEN, personal_prefixes, record_backup, refuse_history
from auditor.text import tidy

if TYPE_CHECKING:
    from auditor.models.loading import LiveModel

DEFAULT_REVIEW_DAYS = 35  # a monthly job, with a few days' grace


@dataclass(frozen=True)
class Schedule:
    """When the next review of a history is due."""

    last: Path | None
    """The latest run whose record and review are intact."""
    due: datetime.date | None
    """The last day for the next review."""
    overdue: bool
    damaged: list[Path]
    """The runs after `last`, which are damaged and so do not count."""


class History:
    """The reviews of one model, kept in a folder to which entries are only ever added.

    Each review is compared with the last run, and with the baseline once a run is promoted.

    Parameters
    ----------
    folder
        Where the runs are kept. The first run creates it.

    Examples
    --------
    >>> history = auditor.History("history")
    >>> history.add(record).status
    'flagged'
    >>> len(history.runs)
    1
    """

    def __init__(self, folder: Location) -> None:
        self.folder = Path(folder)
        self._ledger = Ledger(self.folder)

    @property
    def runs(self) -> list[Path]:
        """The runs in the history.

        Returns
        -------
        list of Path
            Their folders, oldest first.

        Examples
        --------
        >>> auditor.History("history").runs
        []
        """
        return self._ledger.entries("review")

    def review(
        self,
        config: Settings,
        *,
        model: "LiveModel | None" = None,
        progress: Progress | None = None,
    ) -> Review:
        """Audit the model, and add the audit to the history as a run.

        Parameters
        ----------
        config, model, progress
            As for `auditor.audit`.

        Returns
        -------
        Review
            `status` is the verdict after waivers and comparisons, and `run` the name of the new
            folder. `baseline` and `last` are the two comparisons, where there is a run to compare
            with. `unchanged` says whether the model and the images are those of the last run.

        Examples
        --------
        >>> review = auditor.History("history").review("audit.toml")
        >>> review.status, review.last
        ('flagged', None)
        """
        config = AuditConfig.of(config)
        config.check_complete()
        self._check_folder()
        check_output(self.folder, config.report.templates)
        [record] = run_audits([config], model, progress or Silent(), sensitivities=True)
        if progress:
            progress.say("Comparing, and writing reports")
        return self.add(record)

    def add(self, record: AuditRecord) -> Review:
        """Add an audit that has already been run. Concurrent calls take turns.

        Parameters
        ----------
        record
            A record from `auditor.audit`, or one that was saved and has not been edited since.
            To test concept sensitivities for drift, audit with `sensitivities=True`.

        Returns
        -------
        Review
            As for `review`.

        Examples
        --------
        >>> review = auditor.History("history").add(record)
        >>> review.status, review.total_runs
        ('flagged', 1)
        """
        from auditor.monitoring.reviewing import review_audit

        self._check_folder()
        if not record.is_sealed(record.dump()):
            raise InputError(f"{UNPROVEN} It cannot join a history. Audit again.")
        with record_backup(record, self.folder), locked(self.folder):
            review = review_audit(record, self._ledger.next_name("review"), self._ledger)
            files = audit_files(record, record._annex, record._templates, Trail(review))
            private = personal_prefixes(record, bool(record._annex))
            self._ledger.append(review.run, files | {REVIEW: review.dump()}, private)
        return review

    def promote(self, run: str | None = None, *, name: str, reason: str | None = None) -> Promotion:
        """Make a run the baseline that later reviews are compared with. It waives no finding.

        Parameters
        ----------
        run
            The name of the run's folder. By default the last run.
        name
            Who approves it.
        reason
            Why it is approved.

        Returns
        -------
        Promotion
            What was added to the history: the run, who promoted it, when and why.

        Examples
        --------
        >>> history = auditor.History("history")
        >>> review = history.add(record)
        >>> history.promote(name="Ada Okafor").run == review.run
        True
        """
        from auditor.monitoring.signing import required_text

        name, runs = required_text("name", name), [path.name for path in self.runs]
        if not runs:
            raise InputError(f"{self.folder} has no run yet. `auditor review` makes one.")
        run = run or runs[-1]
        if run not in runs:
            raise InputError(f'{self.folder} has no run "{run}". The last is {runs[-1]}.')
        with locked(self.folder):
            inspect_ledger(self._ledger).refuse_damaged(self.folder / run, "made the baseline")
            AuditRecord.load(self.folder / run)  # it raises for a format too new to compare with
            promotion = Promotion(
                run=run,
                record_sha256=file_sha256(self.folder / run / RECORD),
                name=name,
                reason=tidy(reason or "") or None,
                created=clock.now(),
            )
            self._ledger.append(self._ledger.next_name("baseline"), {PROMOTION: promotion.dump()})
        return promotion

    def schedule(self, days: int | None = None) -> Schedule:
        """Find when the next review is due.

        Parameters
        ----------
        days
            The most days allowed between reviews. By default the last run's `policy.review_days`,
            or 35 if it has none.

        Returns
        -------
        Schedule
            `due` is the last day for the next review, and `overdue` says whether it has passed.
            A history with no intact run is always overdue.

        Examples
        --------
        >>> auditor.History("history").schedule().overdue
        True
        """
        damaged: list[Path] = []
        for run in reversed(self.runs):
            if matches_manifest(run, RECORD) and matches_manifest(run, REVIEW):
                record = AuditRecord.load(run)
                days = days or record.policy.review_days or DEFAULT_REVIEW_DAYS
                due = record.created.date() + datetime.timedelta(days)
                return Schedule(run, due, overdue=clock.now().date() > due, damaged=damaged)
            damaged.append(run)
        return Schedule(last=None, due=None, overdue=True, damaged=damaged)

    def export(self, run: str, folder: Location) -> list[Path]:
        """Copy those files of a run that show no individual, in place of any earlier export."""
        source, folder = self.folder / run, Path(folder)
        self.check_export(folder)
        personal = personal_prefixes(AuditRecord.load(source), has_annex=True)
        names = [name for name in (REVIEW, *AUDIT_FILES) if name != MANIFEST]
        files = {
            name: (source / name).read_bytes()
            for name in names
            if not name.startswith(personal) and (source / name).exists()
        }
        with locked(folder):
            for stale in set(names) - set(files):
                (folder / stale).unlink(missing_ok=True)
            return replace_files(folder, files)

    def check_export(self, folder: Path) -> None:
        """Raise an InputError if an export to `folder` would replace anything but an export."""
        refuse_history(folder)
        check_output(folder, None)
        present = {name for name in (*AUDIT_FILES, REVIEW) if (folder / name).exists()}
        is_export = REVIEW in present and MANIFEST not in present
        if (present and not is_export) or folder.resolve() == self.folder.resolve():
            raise InputError(
                f"{folder} holds audits or their files. Export to a folder of its own."
            )

    def _check_folder(self) -> None:
        if (self.folder / RECORD).exists() or history_of(self.folder):
            raise InputError(f"{self.folder} holds one audit. A history needs a folder of its own.")
