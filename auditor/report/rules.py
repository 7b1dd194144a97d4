"""What a report must know about the rule that gave a record its verdicts.

The passages that describe the earlier log-odds rule are in templates/rules/log-odds.html.
"""

from dataclasses import dataclass

from auditor.record import Record


@dataclass(frozen=True)
class VerdictRule:
    """What one rule measures and judges, as far as it changes the report's layout."""

    compares_decisions: bool
    """Whether a classifier's findings have decision rates and rank gaps."""
    judges_hidden_layers: bool
    """Whether each layer has a verdict, and not only the output."""
    screens_every_class: bool
    """Whether a screen tests even the classes that the model gives to almost nobody."""
    checks_model: bool
    """Whether it checks that the model beats chance, and is the one that is served."""
    suggests_waivers: bool
    """Whether the record has the figures needed to word a waiver for a flagged finding."""


RULES = {
    "decisions": VerdictRule(
        compares_decisions=True,
        judges_hidden_layers=False,
        screens_every_class=False,
        checks_model=True,
        suggests_waivers=True,
    ),
    "log-odds": VerdictRule(
        compares_decisions=False,
        judges_hidden_layers=True,
        screens_every_class=True,
        checks_model=False,
        suggests_waivers=False,
    ),
}


def rule_of(record: Record) -> VerdictRule:
    return RULES[record.rule]
