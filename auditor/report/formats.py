"""Numbers and names as the reports print them."""

import math
from collections import Counter
from dataclasses import dataclass

from auditor.record import REST, Finding, Record
from auditor.tasks import recorded_task

MINUS, DASH = "\N{MINUS SIGN}", "\N{EN DASH}"
METRICS = {
    "selection_rate": "selection rate",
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
}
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
    "lead": "A real gap past the limit, in a pack that is unlike the model’s inputs.",
}
RATES = (
    "selection_rate",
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


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return DASH
    digits = 0 if abs(value) >= 100 else 2
    return f"{value:{'+' * signed}z,.{digits}f}".replace("-", MINUS)


def figures(value: float | None, signed: bool = False) -> str:
    """Three significant figures, for a regression, whose scale can be anything."""
    if value is None or abs(value) >= 1:
        return number(value, signed)
    return f"{value:{'+' * signed}z.3g}".replace("-", MINUS)


def percent(value: float | None) -> str:
    if value is None:
        return DASH
    if 0 < value < 0.00005 or 0.9995 <= value < 1:
        return "<0.01%" if value < 0.5 else ">99.9%"
    return f"{value:.2%}" if 0 < value < 0.01 else f"{value:.1%}"


def points(value: float | None) -> str:
    """A signed gap in percentage or percentile points."""
    return DASH if value is None else f"{value:+z.1f}".replace("-", MINUS)


def p_value(value: float | None) -> str:
    if value is None:
        return DASH
    return "<0.0001" if value < 0.0001 else f"{value:.4f}" if value < 0.1 else f"{value:.2f}"


def ratio(value: float | None) -> str:
    return DASH if value is None else f"{value:.3f}"


def count(value: int, noun: str = "", plural: str = "") -> str:
    return f"{value:,} {noun if value == 1 else plural or (noun and noun + 's')}".strip()


def metric_value(value: float | None, metric: str) -> str:
    return (
        percent(value) if metric in RATES else ratio(value) if metric == "auc" else figures(value)
    )


def gap(value: float | None, metric: str = "selection_rate") -> str:
    if value is None or metric not in RATES:
        return metric_value(value, metric)
    return f"{100 * value:.1f} points"


def listing(names: list[str], most: int = 8) -> str:
    names = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def other_side(finding: Finding) -> str:
    return "the rest" if finding.versus == REST else finding.versus


@dataclass(frozen=True)
class Scale:
    """How one audit's effects read: as odds ratios, or in a regression's own units."""

    tolerance: float
    odds: bool
    short_names: dict[str, str]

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
        """ "suit" for "suit, suit of clothes"."""
        return self.short_names.get(target, target)

    def size(self, effect: float | None) -> str:
        if effect is None or not self.odds:
            return figures(effect, signed=True)
        if abs(effect) > math.log(1000):
            return ">1,000" if effect > 0 else "<0.001"
        return number(math.exp(effect)) if effect > -2.3 else f"{math.exp(effect):.3f}"

    def effect(self, effect: float | None) -> str:
        return (number if self.odds else figures)(effect, signed=True)

    def mean(self, value: float | None) -> str:
        return percent(value) if self.odds else figures(value)

    def change(self, effect: float) -> str:
        """Words that "for A" and "for B" can follow: "55% lower", "than"."""
        direction = "higher" if effect > 0 else "lower"
        if not self.odds:
            return f"{figures(abs(effect))} {direction}"
        if effect > math.log(2):
            return f"{self.size(effect).replace('>', 'over ')} times as high"
        share = abs(math.expm1(effect))
        amount = (
            "over 99%"
            if -math.expm1(effect) > 0.99
            else "under 1%"
            if share < 0.01
            else f"{share:.0%}"
        )
        return f"{amount} {direction}"

    @property
    def limits(self) -> str:
        return f"{self.size(-self.tolerance)} to {self.size(self.tolerance)}"
