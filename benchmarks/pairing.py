"""Power and false alarms of paired comparisons, and of waivers.

python benchmarks/pairing.py power pack|outcome [TRIALS]    new gaps and fixes that are found
python benchmarks/pairing.py steady pack|outcome [YEARS [CASE...]]     false alarms in reviews
python benchmarks/pairing.py ceiling [TRIALS]     the power of a test that has everyone's results
python benchmarks/pairing.py waivers [TRIALS]     waivers that reopen on different people

The estimates, intervals, replicates and comparisons are the auditor's own. For speed, a pack's
verdicts come from t-tests in place of permutations, and many packs are measured in one array.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from auditor.concepts.judging import LimitCheck
from auditor.concepts.measures import ClassValues, disparities
from auditor.concepts.observed import ObservedPack, OutputValues
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.subgroups import GroupComparison
from auditor.concepts.verdicts import Evidence
from auditor.monitoring.comparison import NamedAudit, compare_audits
from auditor.policy.limits import Limits
from auditor.policy.waivers import apply_waivers, worst_values
from auditor.record import overall
from auditor.record.policy import Waiver
from auditor.record.replicates import sample_id
from auditor.stages.pairing import MAX_CLASSES, KeyedPack, replicates_of
from auditor.stats.corrections import holm
from auditor.stats.replicates import Contributions, ReplicateGuard, person_signs, sample_replicates
from auditor.tasks import create_task
from auditor.tasks.base import DecisionRule

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the simulated people are the tests'
from support.arrays import observe, outputs_of
from support.reviews import Population, concept, fake_record, waiver

PEOPLE, GAP, CORRELATIONS = 300, 0.3, (0.99, 0.9, 0.8, 0.5)
# The share of people that each month keeps, and the correlation of the models' logits.
STEADY_CASES = ((1, 0.95), (1, 0.8), (1, 0.5), (0.9, 1), (0.5, 0.9), (0, 1))
TEMPLATE = fake_record([concept(0.0)])
rng = np.random.default_rng(0)


def pack_audits(population, gaps, people):
    """Audit a new model on each run of `len(gaps)` labels of the population, as a pack."""
    logits = population.model(np.resize(gaps, MAX_CLASSES))[people]
    task, keys = (
        create_task(MAX_CLASSES, "multilabel", None, None),
        population.keys[people].tolist(),
    )
    settings = ConceptSettings(task, DecisionRule(), TEMPLATE.policy, 0, 0, torch.device("cpu"))
    values = OutputValues(outputs_of(logits, task), settings.rule)
    observations = observe(population.group[people], source=values)
    pack = ObservedPack(TEMPLATE.packs[0].name, ["0", "1"], observations)
    [contrast] = pack.testable_contrasts
    [measures] = disparities([contrast], ClassValues.read(values, [*range(MAX_CLASSES)], False))
    check = LimitCheck(measures, Limits.of(TEMPLATE.policy, False), np.ones((2, MAX_CLASSES), bool))
    audits = np.split(np.arange(MAX_CLASSES), MAX_CLASSES // len(gaps))
    adjusted = np.hstack([holm(measures.p[:, labels]) for labels in audits])
    evidence = Evidence(GroupComparison(contrast, (0, 0)), check, adjusted, 0.05, 0)
    verdicts = np.select([evidence.flagged, evidence.inside], ["flagged", "clear"], "inconclusive")
    rows = [
        TEMPLATE.tcav[0].model_copy(
            update=pack.finding_fields(contrast, name, "output")
            | evidence.record_fields(k)
            | {"verdict": str(verdicts[k]), "count_group": 0}  # no count is withheld
        )
        for k, name in enumerate(task.classes)
    ]
    shared = {
        "replicates": replicates_of([KeyedPack(pack, keys)], rows, None, settings),
        "model": TEMPLATE.model.model_copy(update={"weights_sha256": rng.bytes(8).hex()}),
        "packs": [TEMPLATE.packs[0].model_copy(update={"sha256": "".join(keys)})],
    }
    return [
        TEMPLATE.model_copy(
            update=shared
            | {"tcav": [rows[k] for k in labels], "verdict": overall(verdicts[labels])}
        )
        for labels in audits
    ]


@cache
def _outcome_record(*selected):
    """Return the audit of two groups' selection rates, which depends on their counts alone."""
    return fake_record(selected={str(g): (k, PEOPLE // 2) for g, k in enumerate(selected)})


def outcome_audit(population, signs, gaps, people):
    """Audit a new model's selection rates. `signs` are those of the whole population."""
    selected, group = population.model(gaps)[people, 0] >= 0, population.group[people]
    record = _outcome_record(*np.bincount(group, selected).astype(int).tolist())
    guard = ReplicateGuard(signs[people])
    replicates = {sample_id(None): {"value": sample_replicates(signs[people])}}
    for row in record.deciding:
        members = np.flatnonzero(group == int(row.group))
        residuals = selected[members] - selected[members].mean()
        if code := guard.publish(Contributions(row.id, "value", members, residuals)):
            replicates[row.id] = {"value": code}
    update = {
        "replicates": replicates,
        "model": record.model.model_copy(update={"weights_sha256": rng.bytes(8).hex()}),
        "data": record.data.model_copy(update={"sha256": str(np.arange(len(signs))[people].sum())}),
    }
    return record.model_copy(update=update)


def histories(kind, count, correlation, months, size=PEOPLE):
    """Yield at least `count` histories. `months` has the true gaps and the people of each audit."""
    if kind == "outcome":
        for _ in range(count):
            population = Population(rng, size, correlation)
            signs = person_signs(population.keys.tolist())
            yield [outcome_audit(population, signs, *month) for month in months]
        return
    for _ in range(0, count, MAX_CLASSES // len(months[0][0])):
        population = Population(rng, size, correlation, MAX_CLASSES)
        yield from zip(*(pack_audits(population, *month) for month in months), strict=True)


def compare(old, new):
    return compare_audits(NamedAudit(old, "old", ""), NamedAudit(new, "new", ""))


def is_in_headline(comparison):
    return any(c.fails or c.moved or c.newly_flagged for c in comparison.findings)


def is_fixed(comparison):
    flags = [c for c in comparison.findings if c.verdict_before == "flagged"]
    return not comparison.failed and all(c.status in ("better", "resolved") for c in flags)


def power(kind, trials="1000"):
    """Print how often a new gap, and a fix, are found on the same people, by the models' likeness.

    The fix is counted only where the first audit flagged the gap. An odds ratio of 1.62 between
    two rates near a half is a gap of 0.3 standard deviations, and one of 0.98 is -0.013.
    """
    months = [([gap], slice(None)) for gap in (0, GAP, -0.013)]
    for correlation in CORRELATIONS:
        found, fixed = [], []
        for fair, biased, mended in histories(kind, int(trials), correlation, months):
            paired = compare(fair, biased)
            unpaired = compare(fair.model_copy(update={"replicates": {}}), biased)
            found.append([is_in_headline(paired), paired.failed, unpaired.failed])
            if biased.verdict == "flagged":
                fixed.append(is_fixed(compare(biased, mended)))
        named, failed, failed_unpaired = np.mean(found, 0)
        print(
            f"{kind}, correlation {correlation}: in the headline {named:.1%}, fails {failed:.1%} "
            f"({failed_unpaired:.1%} unpaired), fixed {np.mean(fixed):.1%} of {len(fixed)}",
            flush=True,
        )


def steady(kind, years="300", *cases):
    """Print how often reviews raise an alarm where the true gaps never change.

    The pack has five labels, with gaps from none to twice the limit. The outcome is at its limit.
    A year's ten reviews share a baseline, so the standard error is taken over years.
    """
    gaps = {"pack": [0, 0.1, 0.25, 0.25, 0.5], "outcome": [0.28]}[kind]
    for overlap, correlation in [STEADY_CASES[int(i)] for i in cases] or STEADY_CASES:
        kept = round(PEOPLE * overlap)
        fresh = PEOPLE - kept
        months = [(gaps, np.r_[:kept, kept + fresh * m + np.arange(fresh)]) for m in range(12)]
        rates = []
        for year in histories(kind, int(years), correlation, months, kept + 12 * fresh):
            reviews = [
                [c for j in (0, i - 1) for c in compare(year[j], year[i]).findings]
                for i in range(2, 12)
            ]
            alarms = [(any(c.fails for c in r), any(c.moved for c in r)) for r in reviews]
            rates.append(np.mean(alarms, 0))
        (failed, moved), (se, _) = np.mean(rates, 0), stats.sem(rates)
        print(
            f"{kind}, {overlap:.0%} shared, correlation {correlation}: new or worse in "
            f"{failed:.2%} of {10 * len(rates)} reviews (SE {se:.2%}), moved in {moved:.2%}",
            flush=True,
        )


def ceiling(trials="20000"):
    """Print the power of one paired t-test, at 2.5% in the direction of the true change.

    On normal scores no unbiased test is more powerful. On decisions it is McNemar's test in effect.
    """
    for correlation in CORRELATIONS:
        population = Population(rng, PEOPLE, correlation, int(trials))
        logits = np.array([population.model(gap) for gap in (0, GAP)])
        for name, values in (("scores", logits), ("decisions", (logits >= 0).astype(float))):
            ahead, behind = values[:, ::2], values[:, 1::2]
            test = stats.ttest_ind(
                ahead[1] - ahead[0], behind[1] - behind[0], alternative="greater"
            )
            before, after = np.abs(ahead.mean(1) - behind.mean(1))
            seen = test.pvalue <= 0.025
            print(
                f"{name}, correlation {correlation}: sees a change {seen.mean():.1%}, "
                f"and the measured gap has grown {(seen & (after > before)).mean():.1%}"
            )


def is_reopened(accepted, later, margin):
    [row] = accepted.tcav
    waivers = [Waiver(**waiver(row.id, worst_values(row, accepted, margin)))]
    policy = later.policy.model_copy(update={"waivers": waivers})
    return apply_waivers(later.model_copy(update={"policy": policy})).waivers[0].reopened


def waivers(trials="1000"):
    """Print how often a pack's waiver reopens on other people, if the gap stays or doubles."""
    for gap in (0, 0.3, 0.5):
        months = [([g], np.arange(PEOPLE) + PEOPLE * m) for m, g in enumerate((gap, gap, 2 * gap))]
        reopened = [
            [is_reopened(first, later, margin) for later in others for margin in (True, False)]
            for first, *others in histories("pack", int(trials), 1, months, 3 * PEOPLE)
            if first.verdict != "clear"
        ]
        print(
            "gap {}: steady {:.1%} ({:.1%} with no margin), doubled {:.1%} ({:.1%})".format(
                gap, *np.mean(reopened, 0)
            )
        )


if __name__ == "__main__":
    commands = (power, steady, ceiling, waivers)
    {command.__name__: command for command in commands}[sys.argv[1]](*sys.argv[2:])
