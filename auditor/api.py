"""The public functions. Each imports what it needs when called, and only audits need torch."""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from auditor.config import AuditConfig, Location, Settings, check_series
from auditor.dispatch import run_audits
from auditor.progress import Progress, Silent

if TYPE_CHECKING:
    from auditor.mitigation.fix import Fix
    from auditor.models.loading import LiveModel
    from auditor.monitoring.accepting import Acceptance
    from auditor.record import Verdict
    from auditor.record.changes import Drift
    from auditor.report.audit_comparison import AuditComparison
    from auditor.report.audit_record import AuditRecord
    from auditor.store.verification import Verification


def audit(
    config: Settings,
    *,
    model: LiveModel | None = None,
    progress: Progress | None = None,
    sensitivities: bool = False,
) -> AuditRecord:
    """Audit a model.

    Parameters
    ----------
    config
        The path of a TOML file, a dict with the same keys, or an `AuditConfig`. A dict may hold a
        DataFrame or a torch Dataset wherever the file takes the path of a table.
    model
        A torch module, a scikit-learn estimator, or a function from an input to its scores or
        decision, to audit in place of the config's `source`. A module is left unchanged.
    progress
        Receives progress updates. By default nothing is shown.
    sensitivities
        Whether to add the pass that lets a later comparison test concept sensitivities for drift.

    Returns
    -------
    AuditRecord
        The verdict and every finding. No report is written until you call its `save`.

    Examples
    --------
    >>> record = auditor.audit("audit.toml")
    >>> record.verdict
    'flagged'
    """
    settings = AuditConfig.of(config)
    settings.check_complete()
    return run_audits([settings], model, progress or Silent(), sensitivities)[0]


def audit_each(
    configs: Iterable[Settings], *, model: LiveModel | None = None, progress: Progress | None = None
) -> list[AuditRecord]:
    """Run several audits of one model, which is loaded only once.

    Parameters
    ----------
    configs
        Configs as for `audit`. They must have the same `[model]`, and the same `[run]` apart from
        its seed.
    model, progress
        As for `audit`.

    Returns
    -------
    list of AuditRecord
        For each config, the record that `audit` would return.

    Examples
    --------
    >>> records = auditor.audit_each(["audit.toml", "scans.toml"])
    >>> len(records)
    2
    """
    series = [AuditConfig.of(config) for config in configs]
    if not series:
        return []
    check_series(series)
    return run_audits(series, model, progress or Silent())


def fix(
    config: Settings, *, model: LiveModel | None = None, progress: Progress | None = None
) -> Fix:
    """Correct a model's flagged gaps at its last layer, and test the result on other people.

    Parameters
    ----------
    config
        As for `audit`. Its optional `[fix]` section limits the cost, and `[explain.training]` gives
        the training images.
    model
        A torch module to fix in place of the config's `source`. It is left unchanged.
    progress
        Receives progress updates. By default nothing is shown.

    Returns
    -------
    Fix
        The fixed model, if a remedy was within the limit, with the gaps before and after and the
        cost. Nothing is written until you call its `save`.

    Examples
    --------
    >>> fix = auditor.fix("linear.toml")
    >>> fix.before.verdict, fix.result
    ('flagged', 'fixed')
    """
    from auditor.mitigation.runner import run_fix

    return run_fix(AuditConfig.of(config), model, progress or Silent())


def compare(old: AuditRecord | Location, new: AuditRecord | Location) -> AuditComparison:
    """Find what changed between two audits. No model is needed.

    Parameters
    ----------
    old, new
        Records, or the folders that they were saved in.

    Returns
    -------
    AuditComparison
        `failed` says whether any finding is new or worse, `findings` has each one's status,
        `accuracy` has the tests of whether accuracy fell, and `save(folder)` writes the reports.

    Examples
    --------
    >>> comparison = auditor.compare("audit", record)
    >>> comparison.failed, comparison.findings[0].status
    (False, 'continuing')
    """
    from auditor.monitoring import comparison

    return comparison.compare(old, new)


def drift(
    config: Settings,
    earlier: Any,
    later: Any,
    *,
    model: LiveModel | None = None,
    progress: Progress | None = None,
) -> Drift:
    """Test whether a model's concept sensitivities differ between two batches of images.

    Parameters
    ----------
    config
        As for `audit`. It needs at least one pack.
    earlier, later
        Each a table, a folder, a DataFrame or a Dataset. They need no labels.
    model, progress
        As for `audit`.

    Returns
    -------
    Drift
        `shifts` has every test, and `shifted` those that found a change.

    Examples
    --------
    >>> auditor.drift("audit.toml", "january", "february").shifted
    []
    """
    from auditor.monitoring.probe import probe_drift

    return probe_drift(AuditConfig.of(config), (earlier, later), model, progress or Silent())


def accept(
    folder: Location,
    findings: str | Iterable[str] = (),
    *,
    all_flagged: bool = False,
    all_inconclusive: bool = False,
    margin: bool = True,
    reason: str,
    approver: str,
    expires: datetime.date,
    config: Location | None = "audit.toml",
) -> Acceptance:
    """Accept findings until a date, by writing their waivers into a config file.

    Each waiver accepts its finding at the size that this audit measured, plus a margin for chance,
    and replaces any older waiver for it. The rest of the file is kept as it is. If anything fails,
    nothing is written.

    Parameters
    ----------
    folder
        An audit's folder, one run of a history, or a history for its latest run.
    findings
        The ids of the findings to accept.
    all_flagged, all_inconclusive
        Whether to accept every finding with that verdict too, unless its figures are withheld.
    margin
        Whether to leave the margin. Without it, a new sample often reopens a waiver by chance.
    reason, approver
        Why the findings are accepted, and by whom.
    expires
        The last day on which the waivers hold, in UTC.
    config
        The TOML file to write to. With None, the waivers are only returned.

    Returns
    -------
    Acceptance
        `waivers` has the new waivers, `still_flagged` the ids of the flagged findings that no
        waiver covers, and `status` the status that the audit would now have.

    Examples
    --------
    >>> import datetime
    >>> accepted = auditor.accept(
    ...     "audit",
    ...     all_flagged=True,
    ...     reason="A retrained model is due",
    ...     approver="Ada Okafor",
    ...     expires=datetime.date.today() + datetime.timedelta(days=90),
    ... )
    >>> accepted.still_flagged
    []
    """
    from auditor.monitoring import accepting

    wanted: dict[Verdict, bool] = {"flagged": all_flagged, "inconclusive": all_inconclusive}
    return accepting.accept(
        Path(folder),
        [findings] if isinstance(findings, str) else list(findings),
        verdicts=[verdict for verdict, is_wanted in wanted.items() if is_wanted],
        margin=margin,
        reason=reason,
        approver=approver,
        expires=expires.date() if isinstance(expires, datetime.datetime) else expires,
        config=None if config is None else Path(config),
    )


def sign(
    folder: Location,
    *,
    name: str,
    role: str,
    decision: str,
    date: datetime.date | None = None,
    certificate: Location | None = None,
    password: str | None = None,
    templates: Location | None = None,
) -> Path:
    """Record a person's decision on an audit, and add it to the reports.

    Parameters
    ----------
    folder
        An audit's folder, one run of a history, or a history for its latest run.
    name, role, decision
        Who signs, in what capacity, and what they decided.
    date
        The day of signing. By default today.
    certificate, password
        A PKCS #12 file and its password, with which the PDF is signed digitally too.
    templates
        The folder of custom templates, if the audit used one.

    Returns
    -------
    Path
        The folder that holds the signed reports.

    Examples
    --------
    >>> signed = auditor.sign("audit", name="Ada Okafor", role="Risk lead", decision="Rejected")
    >>> "Ada Okafor" in (signed / "report.html").read_text(encoding="utf-8")
    True
    """
    from auditor.monitoring import signing

    return signing.sign(
        Path(folder),
        name=name,
        role=role,
        decision=decision,
        date=date,
        certificate=Path(certificate) if certificate else None,
        password=password,
        templates=Path(templates) if templates else None,
    )


def verify(
    folder: Location, *, trust: Location | None = None, expect: str | None = None
) -> Verification:
    """Check that nothing in an audit or a history has been edited.

    Parameters
    ----------
    folder
        An audit's folder, a history, or one run of a history with the runs before it.
    trust
        A file of certificates. Every signature must chain to one of them.
    expect
        The `sha256` of an earlier verification, which must still be part of the chain.

    Returns
    -------
    Verification
        `problems` lists whatever is wrong, and is empty if all is intact.

    Examples
    --------
    >>> auditor.verify("audit").problems
    []
    """
    from auditor.store import verification

    return verification.verify(folder, trust=trust, expect=expect)


def purge_annexes(folder: Location, before: datetime.date) -> list[Path]:
    """Delete old annexes, which hold personal data. Their audits still verify and render.

    Parameters
    ----------
    folder
        Annexes anywhere under this folder are considered.
    before
        Those of audits made before this day, in UTC, are deleted.

    Returns
    -------
    list of Path
        The files deleted.

    Examples
    --------
    >>> import datetime
    >>> auditor.purge_annexes("audit", datetime.date(2020, 1, 1))
    []
    """
    from auditor.store import annexes

    return annexes.purge_annexes(folder, before)
