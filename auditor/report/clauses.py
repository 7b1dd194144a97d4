"""Clause maps: what each regulation asks for, and which of it this audit has evidence for."""

import tomllib
from dataclasses import dataclass

from jinja2 import Environment
from pydantic import ValidationError

from auditor.config import describe_errors
from auditor.errors import InputError, suggest_names
from auditor.record import Record
from auditor.record.base import Entry
from auditor.record.outcomes import EVERYONE
from auditor.record.trail import Trail
from auditor.report.formats import input_noun
from auditor.text import CROSS


class Clause(Entry):
    """One clause of a regulation or standard."""

    id: str
    asks: str
    """What the clause requires."""
    evidence: tuple[str, ...] = ()
    """The kinds of evidence that bear on it, as keys of `available_evidence`."""
    cannot: str = ""
    """The part of the requirement that no audit can show."""


class ClauseMap(Entry):
    """The clauses of one regulation or standard, as read from a TOML file."""

    name: str
    version: str
    checked: str
    """The date when the map was checked against the text."""
    note: str = ""
    tasks: tuple[str, ...] = ()
    """The only tasks to which it applies. By default, all but `not_for`."""
    not_for: tuple[str, ...] = ()
    clauses: list[Clause]


@dataclass(frozen=True)
class EvidenceKind:
    """One kind of evidence, and whether this audit provides it."""

    name: str
    anchor: str
    """The id of the report's section that holds it."""
    present: bool
    applies: bool = True
    """Whether an audit of this kind could provide it. If not, it is not said to be missing."""


def available_evidence(record: Record, trail: Trail, pdf: bool) -> dict[str, EvidenceKind]:
    """Return every kind of evidence that a clause map can name, by its key."""
    policy, overview = record.policy, record.outcome_overview
    overview = overview if overview and overview.summaries else None
    measured = [
        row for row in record.outcomes if row.value is not None and row.attribute != EVERYONE
    ]
    selection = [row for row in measured if row.metric in ("selection_rate", "scoring_rate")]
    kinds = {row.metric.removesuffix("_rate") for row in selection} or {"selection"}
    rates = f"{' and '.join(sorted(kinds, reverse=True))} rates"
    withheld = (
        r.withheld and r.metric in ("selection_rate", "scoring_rate") for r in record.outcomes
    )
    in_part = " (some withheld)" if selection and any(withheld) else ""
    accuracy = any(row.metric in ("accuracy", "mae", "fmr", "fnmr") for row in measured)
    dated = policy.date is not None and policy.date <= record.created.date()
    inputs = input_noun(record).plural
    shows_faces = record.attribution is not None and record.attribution.in_report
    has_model = not (record.model.predictions_only or record.verification)
    metrics = {row.metric for row in measured}
    has_maps = record.attribution is not None and record.model.input == "image" and has_model
    return {
        "policy": EvidenceKind("limits and their hash", "policy", True),
        "policy_date": EvidenceKind("a declared date for the limits", "policy", dated),
        "rationale": EvidenceKind("the reasons for the limits", "policy", bool(policy.rationale)),
        "intended_use": EvidenceKind(
            "the intended use", "scope", bool(record.declared.intended_use)
        ),
        "data_profile": EvidenceKind(
            f"evaluation {inputs} counted by group", "data", overview is not None
        ),
        "label_origin": EvidenceKind(
            f"who labelled the evaluation {inputs}",
            "data",
            bool(record.data and record.data.labelled_by),
        ),
        "outcomes": EvidenceKind("outcomes by group", "evidence", bool(measured)),
        "accuracy": EvidenceKind("accuracy by group", "evidence", accuracy),
        "selection": EvidenceKind(
            f"{rates} and impact ratios{in_part}", "evidence", bool(selection)
        ),
        "intersections": EvidenceKind(
            f"{rates} of intersections{in_part}",
            "evidence",
            any(CROSS in r.attribute for r in selection),
        ),
        "fmr": EvidenceKind("false match rates by group", "rates", "fmr" in metrics),
        "fnmr": EvidenceKind("false non-match rates by group", "rates", "fnmr" in metrics),
        "unknowns": EvidenceKind("the count of unknowns", "evidence", overview is not None),
        "concepts": EvidenceKind(
            "concept tests", "tests", any(f.p is not None for f in record.tcav), has_model
        ),
        "methods": EvidenceKind("methods", "methods", True),
        "limitations": EvidenceKind("what was not measured", "limitations", True),
        "provenance": EvidenceKind("hashes, versions and settings", "reproduce", True),
        "privacy": EvidenceKind(
            "a report without personal data",
            "attribution" if has_maps else "scope",
            not shows_faces,
        ),
        "archive": EvidenceKind("a PDF/A report with the record attached", "reproduce", pdf),
        "history": EvidenceKind(
            "earlier audits to compare with", "changes", bool(trail.review and trail.review.last)
        ),
        "signature": EvidenceKind("a signature", "sign-off", bool(trail.signatures)),
        "validation": EvidenceKind(
            "a self-check of the concept tests on this model",
            "methods",
            record.method.self_check is not None,
            has_model,
        ),
    }


def load_clause_maps(
    environment: Environment, kinds: dict[str, EvidenceKind], task: str
) -> list[ClauseMap]:
    """Read every clauses/NAME.toml among the templates, including the user's own, for this task."""
    assert environment.loader
    maps = [
        _parse_clause_map(name, environment.loader.get_source(environment, name)[0], kinds)
        for name in environment.list_templates()
        if name.startswith("clauses/") and name.endswith(".toml")
    ]
    return [each for each in maps if task in (each.tasks or [task]) and task not in each.not_for]


def _parse_clause_map(name: str, text: str, kinds: dict[str, EvidenceKind]) -> ClauseMap:
    try:
        clause_map = ClauseMap(**tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The clause map {name} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise InputError(f"Bad clause map {name}:\n{describe_errors(error)}") from None
    for clause in clause_map.clauses:
        for kind in clause.evidence:
            if kind not in kinds:
                raise InputError(
                    f'{name} names the evidence "{kind}". {suggest_names(kind, kinds)}'
                )
    return clause_map
