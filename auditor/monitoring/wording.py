"""What comparisons call the settings of a policy, so that no report prints a config key."""

from collections.abc import Callable
from typing import Any

from auditor.policy.phrases import named


def _share(value: float) -> str:
    return f"{100 * value:g}%"


def _gap(value: float) -> str:
    return _points(100 * value)


def _points(value: float) -> str:
    return f"{value:g} point" if value == 1 else f"{value:g} points"


def _number(value: float) -> str:
    return f"{value:g}"


def _quoted(value: object) -> str:
    return named(str(value))


# For each setting whose value is short enough to quote: its name, and how to write the value.
QUOTED_SETTINGS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "alpha": ("the accepted risk of a false alarm", _share),
    "tolerance": ("the limit on a gap in the model’s scores", _number),
    "favourable": ("the favourable outcome", _quoted),
    "threshold": ("the decision threshold", _number),
    "fmr": ("the false match rate to which the threshold is fitted", _share),
    "max_error_multiple": ("the highest multiple of the overall error rate", _number),
    "min_accuracy": ("the lowest accuracy allowed", _share),
    "owner": ("the owner of the policy", _quoted),
    "date": ("the date of the policy", str),
    "review_days": ("the number of days allowed between reviews", _number),
    "min_rate_ratio": ("the lowest ratio of decision rates", _number),
    "max_rate_gap": ("the largest gap in decision rates", _gap),
    "severe_rate_ratio": ("the ratio of decision rates that counts as severe", _number),
    "negligible_rate_gap": ("the gap in decision rates that counts as negligible", _gap),
    "max_rank_gap": ("the largest rank gap", _points),
    "max_paired_rate_gap": ("the largest gap in decision rates for the same people", _gap),
    "max_paired_rank_gap": ("the largest rank gap for the same people", _points),
    "min_coverage": ("the share of the evaluation set that a pack must resemble", _share),
}
OTHER_SETTINGS = {
    "correction": "the way of allowing for many tests",
    "limits": "the list of limits on outcomes",
    "rationale": "the reason given for the limits",
    "waivers": "the list of waivers",
}


def setting_name(key: str) -> str:
    """Return the words for a key of `[policy]`."""
    if key in QUOTED_SETTINGS:
        return QUOTED_SETTINGS[key][0]
    return OTHER_SETTINGS.get(key, f"the setting {named(key)}")


def setting_value(key: str, value: object) -> str:
    """Return the value of one of the `QUOTED_SETTINGS`, with its unit."""
    return "not set" if value is None else QUOTED_SETTINGS[key][1](value)


def describe_setting_change(key: str, before: object, after: object) -> str:
    """Return a clause that says how a key of `[policy]` changed."""
    if key not in QUOTED_SETTINGS:
        return f"{setting_name(key)} is different"
    was, now = setting_value(key, before), setting_value(key, after)
    return f"{setting_name(key)} was {was}, and is now {now}"
