"""Clause maps: what each regulation asks for, and which of it this audit has evidence for."""

import tomllib
from dataclasses import dataclass

from jinja2 import Environment
from pydantic import ValidationError

from auditor.config import describe
from auditor.errors import InputError, nearest
from auditor.record import Record
from auditor.record.base import Entry
from auditor.record.outcomes import EVERYONE
from auditor.record.trail import Trail
from auditor.text import CROSS


class Clause(Entry):
    id: str
    asks: str
    evidence: tuple[str, ...] = ()
    cannot: str = ""


class ClauseMap(Entry):
    name: str
    version: str
    checked: str
    note: str = ""
    clauses: list[Clause]


@dataclass(frozen=True)
class Evidence:
    name: str
    anchor: str
    present: bool


def evidence(record: Record, trail: Trail, pdf: bool) -> dict[str, Evidence]:
    """The kinds of evidence that a clause map can name."""
    policy, overview = record.policy, record.outcome_overview
    overview = overview if overview and overview.summaries else None
    measured = [
        row for row in record.outcomes if row.value is not None and row.attribute != EVERYONE
    ]
    selection = [row for row in measured if row.metric == "selection_rate"]
    accuracy = any(row.metric in ("accuracy", "mae") for row in measured)
    dated = policy.date is not None and policy.date <= record.created.date()
    faces = record.attribution is not None and record.attribution.in_report
    return {
        "policy": Evidence("limits and their hash", "policy", True),
        "policy_date": Evidence("a declared date for the limits", "policy", dated),
        "rationale": Evidence("the reasons for the limits", "policy", bool(policy.rationale)),
        "intended_use": Evidence("the intended use", "scope", bool(record.declared.intended_use)),
        "data_profile": Evidence(
            "evaluation images counted by group", "data", overview is not None
        ),
        "label_origin": Evidence(
            "who labelled the evaluation images",
            "data",
            bool(record.data and record.data.labelled_by),
        ),
        "outcomes": Evidence("outcomes by group", "results", bool(measured)),
        "accuracy": Evidence("accuracy by group", "results", accuracy),
        "selection": Evidence("selection rates and impact ratios", "results", bool(selection)),
        "intersections": Evidence(
            "selection rates of intersections",
            "results",
            any(CROSS in r.attribute for r in selection),
        ),
        "unknowns": Evidence("the count of unknowns", "results", overview is not None),
        "concepts": Evidence("concept tests", "results", any(f.p is not None for f in record.tcav)),
        "methods": Evidence("methods", "methods", True),
        "limitations": Evidence("what was not measured", "limitations", True),
        "provenance": Evidence("hashes, versions and settings", "reproduce", True),
        "privacy": Evidence("a report without personal data", "attribution", not faces),
        "archive": Evidence("a PDF/A report with the record attached", "reproduce", pdf),
        "history": Evidence(
            "earlier audits to compare with", "changes", bool(trail.review and trail.review.last)
        ),
        "signature": Evidence("a signature", "sign-off", bool(trail.signatures)),
        "validation": Evidence(
            "a self-check of the concept tests on this model",
            "results",
            record.method.self_check is not None,
        ),
    }


def clause_maps(environment: Environment, kinds: dict[str, Evidence]) -> list[ClauseMap]:
    assert environment.loader
    maps = []
    for name in environment.list_templates(filter_func=lambda name: name.startswith("clauses/")):
        if not name.endswith(".toml"):
            continue
        try:
            maps.append(
                ClauseMap(**tomllib.loads(environment.loader.get_source(environment, name)[0]))
            )
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"The clause map {name} is not valid TOML: {error}.") from None
        except ValidationError as error:
            raise InputError(f"Bad clause map {name}:\n{describe(error)}") from None
        for kind in (kind for clause in maps[-1].clauses for kind in clause.evidence):
            if kind not in kinds:
                raise InputError(f'{name} names the evidence "{kind}". {nearest(kind, kinds)}')
    return maps
