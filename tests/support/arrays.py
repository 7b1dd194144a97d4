"""Run the concept tests on plain arrays, with no examples and no model."""

import numpy as np
import torch

from auditor import AuditConfig
from auditor.concepts import hidden
from auditor.concepts.analysis import ClassSelection, OutputAnalysis
from auditor.concepts.findings import output_results
from auditor.concepts.observed import ObservedPack, OutputValues
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.subgroups import GroupComparison
from auditor.inference.outputs import Outputs
from auditor.inference.rows import RowStore
from auditor.progress import Silent
from auditor.stages import provenance
from auditor.stats.observations import Observations
from auditor.tasks import create_task
from auditor.tasks.base import DecisionRule


def observe(group, person=None, stratum=None, reference=None, source=None, sets=None):
    """Return observations in which, by default, each example is a person in one stratum."""
    group, n = np.asarray(group, int), len(group)
    person = np.arange(n) if person is None else np.asarray(person)
    stratum = np.zeros(n, int) if stratum is None else np.asarray(stratum)
    return Observations(group, person, stratum, group.max() + 1, reference, source, sets)


def crossed(people, sets, per_person, groups=2):
    """Return each example's group, person and matched set, with the sets dealt out in turn."""
    block, group = np.divmod(np.arange(people * per_person * groups), groups)
    return group, block // per_person, block % sets


def outputs_of(logits, task):
    store, keys = RowStore(logits.shape[1]), range(len(logits))
    store.put(keys, logits)
    return Outputs(store, keys, task)


def audit(group, logits, task="regression", person=None, stratum=None, sets=None, **options):
    """Return the findings of one pack's overall comparisons at the output, and the self-check."""
    options = {"tolerance": 1e-6} | options if task == "regression" else options
    settings = _settings(task, logits.shape[1], **options)
    values = OutputValues(outputs_of(logits, settings.task), settings.rule)
    pack = _pack(observe(group, person, stratum, source=values, sets=sets))
    comparisons = [GroupComparison(contrast, (0, 0)) for contrast in pack.testable_contrasts]
    classes = ClassSelection([*range(len(settings.task.classes))], False, [])
    analysis = OutputAnalysis(pack, comparisons, classes, settings)
    results = output_results([analysis], settings, Silent())
    return results.packs[0].findings, results.self_check


def hidden_effects(group, products):
    """Estimate the effects at one hidden layer. `products` is (examples, classes, targets)."""
    measured = _pack_products(group, products)
    return hidden.EffectEstimator(measured).estimate(measured.pack.testable_contrasts[0])


def hidden_findings(group, products):
    """Return the findings for one class at one hidden layer."""
    packs, settings = [_pack_products(group, products)], _settings("multilabel", 1)
    return hidden.layer_results(packs, ["0"], ["hidden"], settings, Silent()).findings


def _pack(observations):
    return ObservedPack("p", [*map(str, observations.groups)], observations)


def _settings(task_name, width, permutations=1999, **policy):
    task, config = create_task(width, task_name, None, None), AuditConfig.parse({"policy": policy})
    resolved = provenance.policy(config, task)
    return ConceptSettings(task, DecisionRule(), resolved, permutations, 0, torch.device("cpu"))


def _pack_products(group, products):
    flat = products.reshape(len(group), 1, -1).astype(np.float32)
    columns = list(np.arange(flat.shape[2]).reshape(products.shape[1:]))
    sketch = np.eye(2, dtype=np.float32)[np.asarray(group, int)]
    return hidden.PackProducts(
        _pack(observe(group)), np.arange(len(group)), flat, columns, [sketch]
    )
