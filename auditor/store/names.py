"""The names of the files and folders that the tool writes."""

import re

from auditor.record import RECORD

MANIFEST = "manifest.json"

# An audit's folder.
ANNEXES = ("annex.html", "annex.pdf")
AUDIT_FILES = (
    RECORD,
    MANIFEST,
    "report.html",
    "report.pdf",
    *ANNEXES,
    "tcav.csv",
    "outcomes.csv",
    "model-card.md",
    "cyclonedx.json",
    "junit.xml",
    "summary.md",
)
SIGNATURES = "signatures"  # the ledger of an audit that is in no history

# An explanation, which may share its folder with an audit.
EXPLANATION = "explain.json"
EXPLANATION_ANNEXES = ("explain-annex.html", "explain-annex.pdf")
EXPLANATION_FILES = (EXPLANATION, "explain.html", "explain.pdf", *EXPLANATION_ANNEXES)

COMPARISON = "compare.json"

# A history. The folder of each entry is named by its number, date and kind.
ENTRY = re.compile(r"([0-9]{4,9})-[0-9]{4}-[0-9]{2}-[0-9]{2}-(review|baseline|signature)")
HEAD = "head.json"
REVIEW = "review.json"
PROMOTION = "baseline.json"
SIGNATURE = "signature.json"
RENDERED = "rendered"  # reports that were rendered again, since a run never changes

# Any folder that is written to.
STAGING_PREFIX = ".writing-"
EARLIER = "earlier"  # files that newer ones have replaced
UNRENDERED = "unrendered"  # records whose reports are not written yet
