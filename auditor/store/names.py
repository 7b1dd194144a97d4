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
INFLUENTIAL_FILES = "explain-annex.csv"
EXPLANATION_ANNEXES = ("explain-annex.html", "explain-annex.pdf", INFLUENTIAL_FILES)
EXPLANATION_FILES = (EXPLANATION, "explain.html", "explain.pdf", *EXPLANATION_ANNEXES)

# A fix. Its annex lists the people who fitted it.
FIX = "fix.json"
FIX_ANNEX = "fix-annex.json"
FIXED_WEIGHTS = "fixed.safetensors"
FIXED_FOLDER = "fixed"  # in place of the weights, for a Hugging Face model
FIX_FILES = (FIX, "fix.html", "fix.pdf", FIXED_WEIGHTS, FIX_ANNEX)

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
