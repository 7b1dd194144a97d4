"""Attribution for one audit."""

from collections.abc import Sequence

from auditor.attribution.samples import draw_samples
from auditor.config import AuditConfig
from auditor.data.packs import Pack
from auditor.evaluation import Evaluation
from auditor.models.layers import Layer
from auditor.models.network import Network
from auditor.models.sweeps import Sweeper
from auditor.progress import Progress
from auditor.record.annex import Sample
from auditor.record.attribution import Attribution
from auditor.tcav.study import Study


class Attributor:
    def __init__(self, network: Network, layers: list[Layer], config: AuditConfig) -> None:
        self.network, self.layers, self.config = network, layers, config

    def run(
        self,
        packs: Sequence[Pack],
        evaluation: Evaluation,
        study: Study,
        sweeper: Sweeper,
        progress: Progress,
    ) -> tuple[Attribution | None, list[Sample]]:
        count, seed = self.config.attribution.samples, self.config.run.seed
        samples = draw_samples(
            self.network, self.layers, packs, study.findings, count, seed, progress
        )
        return Attribution(samples=len(samples)) if samples else None, samples
