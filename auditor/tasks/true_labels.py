"""Reads a column of true labels for any one class, where the audit reads it for the favourable."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditor.config.inputs import LabelledConfig
from auditor.stats.contrasts import Floats
from auditor.tasks.base import Task
from auditor.tasks.evaluation_set import label_reader


@dataclass(frozen=True)
class TrueLabels:
    """Reads the labels of the table that `config` describes, as the model's task reads them."""

    task: Task
    favourable: int | None
    config: LabelledConfig | None

    def read(self, cells: pd.Series, class_index: int) -> Floats:
        """Return each cell's value, or NaN where it says nothing of this class."""
        task, texts = self.task, sorted(set(cells) - {""})
        positive = self.favourable if task.exclusive else class_index
        reader = label_reader(task, positive, self.config, None)
        values = task.read_labels(reader, texts)
        # A number, or a yes or no, describes only one output: the favourable one.
        if positive != self.favourable and not task.lists_classes(reader, texts):
            values = {}
        return np.array([values.get(text, np.nan) for text in cells], float)
