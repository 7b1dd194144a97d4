"""A model whose bias can be set, fresh images for it, and made-up records that need neither."""

from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from unittest import mock
from uuid import uuid4

import numpy as np
import pytest
import tomli_w
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy import special
from torch import nn

from auditor import AuditRecord
from auditor.concepts.analysis import ClassSelection, OutputAnalysis
from auditor.concepts.findings import output_results
from auditor.concepts.observed import ObservedPack, OutputValues
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.subgroups import GroupComparison
from auditor.outcomes.assessment import assess
from auditor.outcomes.limits import Limit
from auditor.policy import waivers
from auditor.progress import Silent
from auditor.record import clock, finding_id, overall
from auditor.record.policy import Waiver
from auditor.stages.pairing import KeyedOutcomes, KeyedPack, replicates_of
from auditor.tasks import create_task
from auditor.tasks.base import DecisionRule
from auditor.tasks.binary import BinaryPredictions
from auditor.tasks.multiclass import MulticlassPredictions
from support import RECORDS, SIZE, settings, write_table
from support.arrays import observe, outputs_of

STORED = RECORDS / "format-1.json"
POINTS = 7 / 0.223  # of rank gap for each unit of log-odds, so that the two limits coincide
CONCEPT = finding_id("T", "tone", "dim", "bright", "accept")
OUTCOME = finding_id("O", "tone", "dim", "selection_rate", "")


@contextmanager
def on(day):
    """Set the records' clock to an ISO date or time, in UTC."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "now", lambda: datetime.fromisoformat(day).replace(tzinfo=UTC))
        yield


def files(folder):
    """Return the bytes of every file under a folder, by path."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class Screener(nn.Module):
    """Accepts on merit, which is green. Being dim, or less red, costs `gap` in log-odds."""

    def __init__(self, gap=0.0):
        super().__init__()
        self.features = nn.Conv2d(3, 3, 1, bias=False)
        self.features.weight.data = torch.eye(3).view(3, 3, 1, 1)
        self.register_buffer("weights", torch.tensor([5 * gap, 8, 0]))

    def forward(self, x):
        return self.features(x).mean((2, 3)) @ self.weights * 0.25


def write_batch(folder, size, seed):
    """Write `size` dim and `size` bright images, and return the path of their table.

    Merit is spread evenly in each group, so that the results follow the model and not luck.
    """
    rng, rows = np.random.default_rng(seed), []
    folder.mkdir(parents=True)
    for group, red in (("dim", 0.4), ("bright", 0.6)):
        for merit in 0.3 + 0.4 * (np.arange(size) + rng.random(size)) / size:
            pixels = rng.normal([red, merit, 0.5], 0.05, (SIZE, SIZE, 3))
            rows.append({"file": f"{len(rows)}.png", "tone": group})
            Image.fromarray((pixels * 255).round().astype(np.uint8)).save(folder / rows[-1]["file"])
    return write_table(folder / "labels.csv", rows)


def write_config(folder, gap, batch, pack, **policy):
    """Write the weights of a Screener and a config that audits it. Return the config's path."""
    save_file(Screener(gap).state_dict(), folder / "model.safetensors")
    model = {
        "source": "python:support.reviews:Screener",
        "weights": "model.safetensors",
        "classes": ["reject", "accept"],
        "name": "Portrait screener",
    }
    data = {"path": str(batch), "groups": ["tone"]}
    config = settings(
        pack, model=model, data=data, policy={"favourable": "accept", "threshold": 0.5} | policy
    )
    (folder / "audit.toml").write_text(tomli_w.dumps(config))
    return folder / "audit.toml"


def waiver(finding, worst, expires="2099-01-01"):
    who = {"reason": "A retrained model is due", "approver": "Model Risk"}
    return {"finding": finding, "worst": worst, "expires": expires, **who}


def concept(effect, se=0.03, verdict=None, tolerance=0.223, layer="output", **fields):
    """Return a finding whose rank gap is at its limit of 7 points where `effect` is 0.223."""
    if verdict is None:
        clear, flagged = abs(effect) + 1.96 * se < tolerance, abs(effect) > max(tolerance, 3 * se)
        verdict = "clear" if clear else "flagged" if flagged else "inconclusive"
    ci = (effect - 1.96 * se, effect + 1.96 * se)
    numbers = {"effect": effect, "se": se, "ci": ci, "rank_gap": POINTS * effect}
    numbers |= {"rank_ci": (POINTS * ci[0], POINTS * ci[1]), "judged": "given"}
    numbers |= {"rate_group": 0.5, "rate_versus": 0.5, "rate_ci": (-0.01, 0.01)}
    numbers |= {"rate_ratio": 1.0, "rate_ratio_low": 0.98}
    numbers["flagged_by"] = ["rank_gap"] if verdict == "flagged" else []
    update = numbers | {"verdict": verdict, "layer": layer} | fields
    update |= {"versus": fields["id"]} if "id" in fields and "versus" not in fields else {}
    return AuditRecord.load(STORED).tcav[3].model_copy(update=update)


def by_log_odds(*rows, **fields):
    """Return a record as release 0.2.0 would have judged it, with a verdict at each layer."""
    kept = AuditRecord.load(STORED).tcav[3].model_fields_set
    old = [type(row)(**row.model_dump(include=kept)) for row in rows]
    return fake_record(old, **fields).model_copy(update={"rule": "log-odds"})


def fake_record(
    concepts=(), selected=None, limits=(), model=None, favourable=1, images=None, **policy
):
    """Return a sealed record with these concept findings and outcomes, without running a model.

    `selected` maps each group to (people selected, people), with "" for an unknown group. `images`
    stands for the hash of the images. By default they are fresh ones.
    """
    images = {"sha256": images or uuid4().hex}
    base, outcomes, overview = AuditRecord.load(STORED), [], None
    if selected:
        score = np.concatenate([np.arange(n) < k for k, n in selected.values()]).astype(float)
        groups = {"tone": np.repeat(list(selected), [n for _, n in selected.values()])}
        values = BinaryPredictions(["no", "yes"], np.c_[1 - score, score], None, favourable)
        found = assess(values, groups, np.arange(len(score)), limits=[Limit(*v) for v in limits])
        outcomes = found.outcomes
        overview = found.overview()
    policy["waivers"] = [Waiver(**each) for each in policy.get("waivers", [])]
    update = {
        "created": clock.now(),
        "rule": "decisions",
        "tcav": list(concepts),
        "outcomes": outcomes,
        "outcome_overview": overview,
        "verdict": overall(row.verdict for row in [*concepts, *outcomes]),
        "model": base.model.model_copy(update=model),
        "policy": base.policy.model_copy(update=policy),
        "packs": [base.packs[0].model_copy(update=images)] if concepts else [],
        "data": base.data.model_copy(update=images),
        "method": base.method.model_copy(
            update={"layers": [row.layer for row in concepts]}
            | ({} if concepts else {"targets": []})
        ),
        "overlaps": [],
        "attribution": None,
    }
    return sealed(waivers.apply_waivers(base.model_copy(update=update)))


@cache
def _template():
    return fake_record([concept(0.0)])


def audit_of_logits(logits, group, keys, *, outcomes=False):
    """Return the record, with its replicates, of a model that gives these people these logits.

    `logits` is (people, labels). They are tested as a pack, or else, with `outcomes`, the first
    label is tested as the favourable class on an evaluation set. `keys` identify the people.
    """
    base, task = _template(), create_task(logits.shape[1], "multilabel", None, None)
    config = ConceptSettings(task, DecisionRule(), base.policy, 999, 0, torch.device("cpu"))
    packs, findings, measured, rows, overview = [], [], None, [], None
    if outcomes:
        p = special.expit(logits[:, 0])
        values = BinaryPredictions(["no", "yes"], np.c_[1 - p, p], None, 1)
        groups = {"tone": group.astype(str)}
        found = assess(values, groups, np.arange(len(p)))
        rows, overview = found.outcomes, found.overview()
        measured = KeyedOutcomes(values, groups, keys, rows)
    else:
        people = observe(group, source=OutputValues(outputs_of(logits, task), config.rule))
        pack = ObservedPack(base.packs[0].name, [*map(str, people.groups)], people)
        comparisons = [GroupComparison(contrast, (0, 0)) for contrast in pack.testable_contrasts]
        classes = ClassSelection([*range(logits.shape[1])], True, [])
        analysis = OutputAnalysis(pack, comparisons, classes, config)
        # The self-check would take most of the time, and no finding depends on it.
        with mock.patch("auditor.concepts.families.self_check", return_value=None):
            findings = output_results([analysis], config, Silent()).packs[0].findings
        packs = [KeyedPack(pack, keys)]
    images = {"sha256": sha256(" ".join(keys).encode()).hexdigest()}
    weights = {"weights_sha256": sha256(logits.tobytes()).hexdigest()}
    update = {
        "tcav": findings,
        "outcomes": rows,
        "outcome_overview": overview,
        "verdict": overall(row.verdict for row in [*findings, *rows]),
        "replicates": replicates_of(packs, findings, measured, config),
        "model": base.model.model_copy(update=weights),
        "packs": [base.packs[0].model_copy(update=images)] if packs else [],
        "data": base.data.model_copy(update=images),
    }
    return base.model_copy(update=update)


def audit_of_answers(right, labels, group, keys):
    """Return the record, with its replicates, of a classifier that is right about these people."""
    base, classes = _template(), [*map(str, range(labels.max() + 1))]
    task = create_task(len(classes), "multiclass", None, None)
    config = ConceptSettings(task, DecisionRule(), base.policy, 999, 0, torch.device("cpu"))
    outputs = np.eye(len(classes))[np.where(right, labels, (labels + 1) % len(classes))]
    values = MulticlassPredictions(classes, outputs, labels.astype(float), None)
    groups = {} if group is None else {"tone": group.astype(str)}
    found = assess(values, groups, np.arange(len(labels)))
    measured = KeyedOutcomes(values, groups, keys, found.outcomes)
    update = {
        "outcomes": found.outcomes,
        "outcome_overview": found.overview(),
        "replicates": replicates_of([], [], measured, config),
    }
    return base.model_copy(update=update)


class Population:
    """People in equal groups, and models whose scores of one person have this correlation."""

    def __init__(self, rng, size, correlation, labels=1, groups=2):
        self.rng, self.correlation = rng, correlation
        self.keys = np.array([rng.bytes(8).hex() for _ in range(size)])
        self.group = np.arange(size) % groups
        self.merit = rng.normal(size=(size, labels))

    def model(self, gap=0.0):
        """Return a newly trained model's logits. Group 1 is `gap` standard deviations behind."""
        noise, r = self.rng.normal(size=self.merit.shape), self.correlation
        behind = (self.group == 1)[:, None] - 0.5
        return r**0.5 * self.merit + (1 - r) ** 0.5 * noise - behind * np.asarray(gap)

    def audit(self, logits, people=slice(None), **options):
        keys = self.keys[people].tolist()
        return audit_of_logits(logits[people], self.group[people], keys, **options)


def sealed(record):
    """Seal a record, as if an audit had made it."""
    record.seal()
    return record
