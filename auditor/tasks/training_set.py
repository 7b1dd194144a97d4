"""The labelled examples that a model was trained on."""

from auditor.config import DataConfig
from auditor.config.explain import TrainingConfig
from auditor.data.image_sets import OVER_LIMIT, ImageSet
from auditor.data.loading import load_data
from auditor.data.ordering import draw_order
from auditor.errors import InputError
from auditor.tasks.true_labels import TrueLabels

FEWEST_LABELLED = 100


class TrainingSet:
    """The training examples. Labels are checked at once, but no photo is read until ranking."""

    def __init__(self, config: TrainingConfig, labels: TrueLabels, seed: int) -> None:
        self.labels = labels
        self.images: ImageSet = load_data(DataConfig(**config.model_dump(exclude={"limit"})))
        self.images.name, rows = "training", self.images.rows
        self.images.exclude(rows.label == "", "no label")
        self.labelled = len(self.images.used)
        if self.labelled < FEWEST_LABELLED:
            raise InputError(
                f"{config.path} has {self.labelled} labelled images, and at least "
                f'{FEWEST_LABELLED} are needed. Give a table with a "label" column, or set '
                "explain.training.label, or give a folder with a subfolder for each class."
            )
        try:
            labels.read(rows.label, 0)
        except InputError as error:
            raise InputError(
                f"The training images' labels cannot be read. {error} Say what each value means "
                "with explain.training.labels."
            ) from None
        order = draw_order(self.images.used.file, seed, "training").sort_values()
        self.images.exclude(order > order.iloc[: config.limit].max(), OVER_LIMIT)
