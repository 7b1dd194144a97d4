"""Formats numbers and names as the reports print them. A missing value prints as a dash."""

import math
import re
from collections import Counter
from dataclasses import dataclass

from auditor.nouns import NOUNS, Noun
from auditor.policy.phrases import plain_name
from auditor.record import REST, Finding, Record
from auditor.record.header import Header
from auditor.tasks import recorded_task
from auditor.text import CROSS

MINUS, DASH = "\N{MINUS SIGN}", "\N{EN DASH}"
# What reports call each outcome metric.
METRICS = {
    "selection_rate": "selection rate",
    "scoring_rate": "scoring rate",
    "low_scoring_rate": "rate of low scores",
    "tpr": "true positive rate",
    "decision_rate": "decision rate",
    "withheld_rate": "rate of withholding",
    "fnr": "miss rate",
    "error_rate": "error rate",
    "fpr": "false positive rate",
    "precision": "precision",
    "accuracy": "accuracy",
    "auc": "AUC",
    "calibration": "calibration error",
    "recall": "recall",
    "mae": "mean absolute error",
    "mean_error": "mean error",
    "fmr": "false match rate",
    "fnmr": "false non-match rate",
}
# The shares that can be as small as one in millions.
SMALL_RATES = ("fmr", "fnmr")
# The footnote for each cause of an inconclusive concept finding.
CAUSES = {
    "few people": "Too few people.",
    "wide interval": "The measured gap is inside the limit, but its interval is not.",
    "unconfirmed": "The measured gap is past the limit, but may be chance.",
    "small effect": (
        "A real rank gap past the limit, in scores that differ by less than the tolerance."
    ),
    "confidence": "A real rank gap past the limit, from the model being surer of one side.",
    "single group": "Its measured gap to one single group is past the limit.",
    "subgroup": "A gap in a subgroup is likely, and not confirmed.",
    "idle": "Too few people get the class, or too few do not, for it to be cleared.",
    "blocked": "Its intervals are inside the limits, but something on page one blocks a clear.",
    "edited": "The measured gap is inside the limit, but changing only the face cannot clear it.",
    "lead": "A real gap past the limit, in a pack that is unlike the model’s inputs.",
}
# The metrics that are shares, and so are printed as percentages.
RATES = (
    "selection_rate",
    "scoring_rate",
    "low_scoring_rate",
    "tpr",
    "fpr",
    "precision",
    "accuracy",
    "recall",
    "fnr",
    "error_rate",
    "decision_rate",
    "withheld_rate",
)


def input_noun(source: Record | Header) -> Noun:
    """Return what a document calls the model's inputs."""
    return NOUNS[source.input if isinstance(source, Header) else source.model.input]


def number(value: float | None, signed: bool = False) -> str:
    """Format a value with two decimals, or with none from 100 upwards."""
    if value is None:
        return DASH
    digits = 0 if abs(value) >= 100 else 2
    sign = "+" if signed else ""
    return f"{value:{sign}z,.{digits}f}".replace("-", MINUS)


def figures(value: float | None, signed: bool = False) -> str:
    """Format a value of any scale, keeping three significant figures if it is under 1."""
    if value is None or abs(value) >= 1:
        return number(value, signed)
    sign = "+" if signed else ""
    return f"{value:{sign}z.3g}".replace("-", MINUS)


def percent(value: float | None) -> str:
    """Format a share as a percentage, never rounding it to exactly 0% or 100%."""
    if value is None:
        return DASH
    if 0 < value < 0.00005 or 0.9995 <= value < 1:
        return "<0.01%" if value < 0.5 else ">99.9%"
    return f"{value:.2%}" if 0 < value < 0.01 else f"{value:.1%}"


def small_rate(value: float | None) -> str:
    """Format a share as a percentage with two significant figures or more, however small it is."""
    if not value or abs(value) >= 0.01:
        return "0%" if value == 0 else percent(value)
    decimals = 1 - math.floor(math.log10(abs(float(f"{100 * value:.2g}"))))
    return f"{value:.{decimals}%}"


def multiple(value: float | None) -> str:
    """Format how many times as high one rate is as another."""
    return number(value) if value is None or value < 10 else f"{value:,.0f}"


def points(value: float | None) -> str:
    """Format a signed gap that is already in percentage or percentile points."""
    return DASH if value is None else f"{value:+z.1f}".replace("-", MINUS)


def p_value(value: float | None) -> str:
    if value is None:
        return DASH
    if value < 0.0001:
        return "<0.0001"
    return f"{value:.4f}" if value < 0.1 else f"{value:.2f}"


def ratio(value: float | None) -> str:
    return DASH if value is None else f"{value:.3f}"


def count(value: int, noun: str = "", plural: str = "") -> str:
    """Format a whole number with its noun. The plural adds an "s" unless it is given."""
    if not noun:
        return f"{value:,}"
    word = noun if value == 1 else plural or f"{noun}s"
    return f"{value:,} {word}"


def count_inputs(value: int, noun: Noun, adjective: str = "") -> str:
    """Format a number of the model's inputs, such as "1,200 evaluation images"."""
    prefix = f"{adjective} " if adjective else ""
    return count(value, prefix + noun.singular, prefix + noun.plural)


def metric_value(value: float | None, metric: str) -> str:
    if metric in SMALL_RATES:
        return small_rate(value)
    if metric in RATES:
        return percent(value)
    return ratio(value) if metric == "auc" else figures(value)


def gap(value: float | None, metric: str = "selection_rate") -> str:
    """Format a gap in a metric: in percentage points for a rate, and otherwise like its values."""
    if value is None or metric not in RATES:
        return metric_value(value, metric)
    return f"{100 * value:.1f} points"


def listing(names: list[str], most: int = 8) -> str:
    """Join names as "a, b and c". A list longer than `most` ends with "and N more"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def label(key: str) -> str:
    """Return a readable name for an attribute or a group, such as "Skin tone" for "skin_tone"."""
    return CROSS.join(map(_capitalised, plain_name(key).split(CROSS)))


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def other_side(finding: Finding) -> str:
    """Name the side that a finding's group is compared with."""
    return "the rest" if finding.versus == REST else finding.versus


def escape_markdown(text: object) -> str:
    """Return text on one line, with everything escaped that Markdown would format or link."""
    return re.sub(
        r"([\\`*_\[\]<>|$&~#!]|(?<=\w):(?=//)|(?<=www)\.)", r"\\\1", " ".join(str(text).split())
    )


@dataclass(frozen=True)
class Scale:
    """Formats one audit's effects: as odds ratios, or in a regression's own units."""

    tolerance: float
    odds: bool
    """Whether effects are in log-odds, as a classifier's are."""
    short_names: dict[str, str]
    """Each class's first synonym, where no other class starts with the same one."""

    @classmethod
    def of(cls, record: Record) -> "Scale":
        names = list(
            dict.fromkeys([*(t.name for t in record.method.targets), *record.method.untested])
        )
        short = [name.partition(", ")[0] for name in names]
        uses = Counter(short)
        unique = {n: s for n, s in zip(names, short, strict=True) if uses[s] == 1}
        return cls(record.policy.tolerance, not recorded_task(record.model).continuous, unique)

    def name(self, target: str) -> str:
        """Return a class's short name, such as "suit" for "suit, suit of clothes"."""
        return self.short_names.get(target, target)

    def size(self, effect: float | None) -> str:
        """Format an effect as an odds ratio, or as a regression's signed difference."""
        if effect is None or not self.odds:
            return figures(effect, signed=True)
        if abs(effect) > math.log(1000):
            return ">1,000" if effect > 0 else "<0.001"
        # An odds ratio under 0.1 gets a third decimal.
        return number(math.exp(effect)) if effect > -2.3 else f"{math.exp(effect):.3f}"

    def effect(self, effect: float | None) -> str:
        """Format an effect in its recorded units, with a sign."""
        return (number if self.odds else figures)(effect, signed=True)

    def mean(self, value: float | None) -> str:
        """Format a mean prediction: a probability, or a regression's output."""
        return percent(value) if self.odds else figures(value)

    def change(self, effect: float) -> str:
        """Describe an effect in words, such as "55% lower" or "3.00 times as high"."""
        direction = "higher" if effect > 0 else "lower"
        if not self.odds:
            return f"{figures(abs(effect))} {direction}"
        if effect > math.log(2):
            return f"{self.size(effect).replace('>', 'over ')} times as high"
        change = math.expm1(effect)
        if change < -0.99:
            return f"over 99% {direction}"
        if abs(change) < 0.01:
            return f"under 1% {direction}"
        return f"{abs(change):.0%} {direction}"

    @property
    def limits(self) -> str:
        """The range of effects that are inside the tolerance."""
        return f"{self.size(-self.tolerance)} to {self.size(self.tolerance)}"
