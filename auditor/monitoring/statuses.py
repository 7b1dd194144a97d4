"""Whether each finding is new, worse, continuing, better or resolved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from auditor.monitoring.differences import Difference, between
from auditor.monitoring.measures import Tracked, looser, severity
from auditor.record.changes import Change, Status
from auditor.stats.corrections import holm

INSIDE_LIMIT = "It has worsened by more than chance, but is still inside the limit."
GROWN = "Its effect has grown by more than chance, though larger logits alone would do that."
TIPPED = "Flagged now, but within chance of the earlier estimate: it may have been as large then."


@dataclass(frozen=True)
class Pair:
    """One finding in two audits. One side may lack it."""

    was: Tracked | None
    now: Tracked | None
    unlike: str | None
    same_images: bool
    """Two models saw the same images, so no new sample can explain a difference."""
    flagged_inside: bool
    """It is flagged now at a layer that is not compared."""
    out_of_sight: bool
    waived: bool
    other_rule: bool = False
    """The two audits judged it by different rules."""
    below_defaults: bool = False
    """The later audit has a limit that is looser than its default."""
    threshold_moved: bool = False
    no_credit: str | None = None
    """Why a smaller gap would not show a fairer model."""


class Ruling(NamedTuple):
    status: Status
    reason: str
    key: str | None = None
    """The reading that shows it, where that is not the finding's own lead."""


def changes(pairs: Sequence[Pair], alpha: float) -> list[Change]:
    """All the differences are one family of tests."""
    differences = [_differences(pair, alpha) for pair in pairs]
    family = iter(holm([each.p for found in differences for each in found.values()]))
    return [
        _change(pair, found, {key: next(family) for key in found}, alpha)
        for pair, found in zip(pairs, differences, strict=True)
    ]


def _differences(pair: Pair, alpha: float) -> dict[str, Difference]:
    was, now = pair.was, pair.now
    if not was or not now or pair.unlike:
        return {}
    return {
        key: between(was.readings[key].value, was.noise[key], new.value, now.noise[key], alpha)
        for key, new in now.readings.items()
        if key in was.readings and new.measure in was.limits | now.limits
    }


def _change(
    pair: Pair, differences: dict[str, Difference], adjusted: dict[str, float], alpha: float
) -> Change:
    was, now = pair.was, pair.now
    if was and now and differences:
        moved = [key for key in differences if adjusted[key] <= alpha]
        ruling = (
            _across_rules(pair, was, now, moved)
            if pair.other_rule
            else _subtracted(pair, was, now, differences, moved)
        )
        leads = [*now.flagged, *was.flagged, now.lead, *differences]
        key = ruling.key or next(key for key in leads if key in differences)
        keys: tuple[str | None, str | None] = key, key
    else:
        ruling, later = _unsubtracted(pair), now.lead if now else None
        keys = _counterpart(was, now, later), later
    difference, either = differences.get(keys[1] or ""), now or was
    assert either
    return Change(
        question=either.question,
        status=ruling.status,
        reason=ruling.reason,
        verdict_before=was.verdict if was else None,
        verdict_after=now.verdict if now else None,
        waived=pair.waived,
        out_of_sight=pair.out_of_sight,
        before=was.readings.get(keys[0] or "") if was else None,
        after=now.readings.get(keys[1] or "") if now else None,
        difference=difference.value if difference else None,
        ci=difference.ci if difference else None,
        p=difference.p if difference else None,
        p_adjusted=adjusted.get(keys[1] or ""),
    )


def _counterpart(was: Tracked | None, now: Tracked | None, key: str | None) -> str | None:
    """The earlier reading to show beside the later one, which must be of the same measure."""
    if not was or not now or not key:
        return was.lead if was else None
    same = (
        k for k, reading in was.readings.items() if reading.measure == now.readings[key].measure
    )
    return key if key in was.readings else None if now.readings[key].where else next(same, None)


def _unsubtracted(pair: Pair) -> Ruling:
    was, now = pair.was, pair.now
    measured = bool(was and was.lead)
    if now and now.verdict == "flagged" and not (was and was.verdict == "flagged"):
        why = pair.unlike if measured else None
        return Ruling("new", f"Flagged now. {why or 'It was not measured before.'}")
    if not now:
        return Ruling("vanished", "The later audit does not have it.")
    if not now.lead:
        if measured:
            return Ruling(
                "vanished", "Too few people are left to measure it, or its figures are withheld."
            )
        if now.verdict == "flagged":
            return Ruling("continuing", "Still flagged. Its figures are withheld in both audits.")
        return Ruling("steady", "Neither audit has figures for it.")
    if not measured:
        return Ruling("added", "It was not measured before.")
    return Ruling("unlike", f"Not subtracted. {pair.unlike or 'Its limits are on other measures.'}")


def _subtracted(
    pair: Pair, was: Tracked, now: Tracked, differences: dict[str, Difference], moved: list[str]
) -> Ruling:
    """`moved` has the readings that differ by more than chance."""
    grew = [key for key in moved if _grew(was, now, key)]
    shrank = [key for key in moved if key not in grew and (key in was.flagged or not was.flagged)]
    if now.rates:  # smaller logits are no improvement
        shrank = [key for key in shrank if now.readings[key].measure != "effect"]
    if pair.threshold_moved:  # any gap in rates shrinks at a threshold that is extreme enough
        shrank = [key for key in shrank if now.readings[key].measure in ("rank_gap", "effect")]
    discounted, shrank = (pair.no_credit, []) if shrank and pair.no_credit else (None, shrank)
    # Retraining moves every layer a little. That matters only where a limit is within reach.
    worse = [k for k in grew if not (now.inside(k, was) and now.inside(k, now))]
    relaxed = bool(looser(was.limits, now.limits) or (now.rates and not was.rates))

    if now.verdict == "flagged" and was.verdict != "flagged":
        if worse:
            return Ruling("new", "Flagged now, and worse by more than chance.", worse[0])
        return _newly_flagged(pair, was, now, differences)
    if worse:
        flipped = worse[0] in was.flagged and _reversed(was, now, worse[0])
        how = "It has changed direction," if flipped else "It is worse"
        return Ruling("worse", f"{how} by more than chance.", worse[0])
    if was.verdict != "flagged":
        if grew:
            return Ruling("steady", INSIDE_LIMIT, grew[0])
        if shrank:
            return Ruling("better", "It is better by more than chance.", shrank[0])
        if discounted:
            return Ruling("steady", f"The gap is smaller, but {discounted}.")
        if pair.out_of_sight or pair.flagged_inside:
            return Ruling("steady", "No change beyond chance, at the layers that are compared.")
        return Ruling("steady", "Not flagged in either audit, and no change beyond chance.")

    # A subgroup has a reading only while it stands out. `out_of_sight` says if it went untested.
    unseen = [key for key in was.flagged if key not in differences and not was.readings[key].where]
    all_seen = not (unseen or pair.flagged_inside or pair.out_of_sight)
    settled = not relaxed or all(now.inside(key, was) for key in now.readings)
    if now.verdict == "clear" and settled and all_seen:
        return Ruling("resolved", "It is now shown to be inside the earlier limit.")
    if shrank:
        state = "still flagged" if now.verdict == "flagged" else "not shown to be resolved"
        return Ruling("better", f"It is better by more than chance, but {state}.", shrank[0])
    if discounted:
        return Ruling("continuing", f"The gap is smaller, but {discounted}.")
    if now.verdict == "flagged":
        why = "at another threshold" if pair.threshold_moved else "with no change beyond chance"
        return Ruling("continuing", f"Still flagged, {why}.")
    why = (
        "its limit was loosened"
        if relaxed
        else "the evidence is too thin to say"
        if all_seen
        else "the layer or subgroup with the flag is not compared, or has too few people"
    )
    return Ruling("continuing", f"No longer flagged, but not resolved: {why}.")


def _across_rules(pair: Pair, was: Tracked, now: Tracked, moved: list[str]) -> Ruling:
    """The two share only the effect, which a rescaling of the logits can move either way."""
    flagged, key = (was.verdict == "flagged", now.verdict == "flagged"), next(iter(moved), None)
    if flagged == (False, True):
        return Ruling("new", "Flagged now, under another rule than before.")
    if all(flagged) and key and _grew(was, now, key):
        return Ruling("worse", GROWN, key)
    if all(flagged):
        return Ruling("continuing", "Flagged under both rules.")
    if not any(flagged):
        return Ruling("steady", "Not flagged under either rule.")
    stricter = (
        now.limits.get("effect", 0) <= was.limits["effect"] if "effect" in was.limits else False
    )
    if now.verdict == "clear" and stricter and not pair.below_defaults:
        return Ruling(
            "resolved", "It is clear by its decisions and ranks, which were not measured before."
        )
    return Ruling(
        "continuing", "No longer flagged, under another rule, and not shown to be resolved."
    )


def _newly_flagged(
    pair: Pair, was: Tracked, now: Tracked, differences: dict[str, Difference]
) -> Ruling:
    """A flag with no change that survives the correction. Near a limit, noise makes many."""
    if looser(now.limits, was.limits):
        return Ruling("new", "Flagged now, under a tighter limit.")
    if not any(key in differences for key in now.flagged):
        in_subgroup = any(now.readings[key].where for key in now.flagged)
        where = (
            "in a subgroup that did not stand out"
            if in_subgroup
            else "at a layer that was not audited"
        )
        return Ruling("new", f"Flagged now, {where} before.")
    # On the same images most of the noise is shared, which the test of the difference cannot know.
    if was.verdict == "clear" and pair.same_images:
        return Ruling("new", "It was clear, and is flagged now on the very same images.")
    return Ruling("continuing", TIPPED)


def _grew(was: Tracked, now: Tracked, key: str) -> bool:
    old, new = was.readings[key], now.readings[key]
    larger = severity(new.measure, new.value) > severity(old.measure, old.value)
    return larger or (key in now.flagged and _reversed(was, now, key))


def _reversed(was: Tracked, now: Tracked, key: str) -> bool:
    """Another group now loses."""
    return was.readings[key].value * now.readings[key].value < 0
