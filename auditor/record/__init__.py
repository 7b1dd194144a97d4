"""The typed schemas of everything that is stored, and the most used of their names.

`audit` defines audit.json, whose parts are in `inputs`, `policy`, `tcav`, `outcomes`, `blockers`,
`attribution` and `batch`. `changes` defines comparisons, and `trail` the files of a history.
`migrations` reads earlier formats. The docstrings of models and their fields become the JSON
Schema that `auditor schema` prints, so they are written for users.
"""

from auditor.record.audit import RECORD, Record
from auditor.record.base import MIN_CLEAR, MIN_TESTED, Verdict, finding_id, overall
from auditor.record.blockers import Blocker
from auditor.record.inputs import GroupCount, ImageSummary, ModelSummary, PackSummary, Run
from auditor.record.outcomes import Outcome
from auditor.record.tcav import REST, Finding, Method, Overlap, Subgroup, Target

__all__ = [
    "MIN_CLEAR",
    "MIN_TESTED",
    "RECORD",
    "REST",
    "Blocker",
    "Finding",
    "GroupCount",
    "ImageSummary",
    "Method",
    "ModelSummary",
    "Outcome",
    "Overlap",
    "PackSummary",
    "Record",
    "Run",
    "Subgroup",
    "Target",
    "Verdict",
    "finding_id",
    "overall",
]
