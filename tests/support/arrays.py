"""The concept tests on plain arrays, with no images and no model."""

import numpy as np
import torch

from auditor import AuditConfig
from auditor.concepts import hidden
from auditor.concepts.analysis import Analysis, Classes
from auditor.concepts.findings import output_results
from auditor.concepts.plan import Labelled, Plan
from auditor.concepts.subgroups import Comparison
from auditor.inference.outputs import Outputs
from auditor.inference.rows import RowStore
from auditor.progress import Silent
from auditor.stages import provenance
from auditor.stats.contrasts import Comparisons
from auditor.tasks import create_task
from auditor.tasks.base import DecisionRule


def labelled(group, subject=None, stratum=None):
    group, n = np.asarray(group, int), len(group)
    subject = np.arange(n) if subject is None else subject
    stratum = np.zeros(n, int) if stratum is None else stratum
    names = [*map(str, range(group.max() + 1))]
    return Labelled("p", names, Comparisons(group, subject, stratum, len(names), None))


def plan(task, width, permutations=1999, **policy):
    head, config = create_task(width, task, None, None), AuditConfig.parse({"policy": policy})
    return Plan(
        head, DecisionRule(), provenance.policy(config, head), permutations, 0, torch.device("cpu")
    )


def outputs_of(logits, head):
    store, keys = RowStore(logits.shape[1]), range(len(logits))
    store.put(keys, logits)
    return Outputs(store, keys, head)


def audit(group, logits, task="regression", subject=None, stratum=None, **settings):
    """The findings and the self-check, of the pack's own comparisons."""
    settings = {"tolerance": 1e-6} | settings if task == "regression" else settings
    pack, own = labelled(group, subject, stratum), plan(task, logits.shape[1], **settings)
    comparisons = [Comparison(contrast, (0, 0)) for contrast in pack.testable]
    classes = Classes([*range(len(own.task.classes))], False, [])
    analysis = Analysis(pack, comparisons, outputs_of(logits, own.task), classes, own)
    results = output_results([analysis], own, Silent())
    return results.packs[0].rows, results.self_check


def measured(group, products):
    """`products` is (images, classes, target images), for one hidden layer."""
    flat = products.reshape(len(group), 1, -1).astype(np.float32)
    columns = list(np.arange(flat.shape[2]).reshape(products.shape[1:]))
    sketch = np.eye(2, dtype=np.float32)[np.asarray(group, int)]
    return hidden.Measured(labelled(group), np.arange(len(group)), flat, columns, [sketch])


def hidden_gaps(group, products):
    pack = measured(group, products)
    return hidden.EffectEstimator(pack)(pack.pack.testable[0])


def hidden_rows(group, products):
    pack = measured(group, products)
    return hidden.layer_results([pack], ["0"], ["hidden"], plan("multilabel", 1), Silent()).rows
