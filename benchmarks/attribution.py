"""Seconds per image and faithfulness for each method, and its time against Captum called directly.

python benchmarks/attribution.py timm:resnet50.a1_in1k FACES_FOLDER
"""

import argparse
import copy
import random
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from captum import attr

from auditor.attribution import gradients, superpixels, trial
from auditor.attribution.attributor import QUICK
from auditor.attribution.grids import survey
from auditor.attribution.job import Concept, Job
from auditor.attribution.methods import METHODS, explain
from auditor.config import ModelConfig
from auditor.data.images import Photo
from auditor.models.devices import choose_device
from auditor.models.loading import open_model


def seconds(work: Callable[[], object]) -> float:
    # On one CPU thread, processor time is the same as elapsed time, less other programs' share.
    alone = torch.get_num_threads() == 1 and choose_device("auto").type == "cpu"
    clock = time.process_time if alone else time.perf_counter
    start = clock()
    work()
    return clock() - start


def direct(job: Job) -> dict[str, Callable[[int], torch.Tensor]]:
    """The same work on the plain module, by batch size."""
    module = copy.deepcopy(job.network.source.module).to(job.x.device).requires_grad_(False)
    x, base, mask = job.x, job.baseline, superpixels.superpixels(job)[None, None]
    stride = -(-job.size[0] // 10)

    def score(x: torch.Tensor) -> torch.Tensor:
        return job.score_of(module(x))

    def leaf() -> torch.Tensor:
        return x.clone().requires_grad_()

    layer = module.get_submodule(job.grid.layer.name)
    return {
        "gradient": lambda _: attr.Saliency(score).attribute(leaf()),
        "grad_cam": lambda _: attr.LayerGradCam(score, layer).attribute(leaf()),
        "smoothgrad": lambda n: attr.NoiseTunnel(attr.Saliency(score)).attribute(
            leaf(), nt_samples=gradients.COPIES, nt_samples_batch_size=n
        ),
        "integrated_gradients": lambda n: attr.IntegratedGradients(score).attribute(
            x, base, n_steps=job.steps, internal_batch_size=n
        ),
        "occlusion": lambda n: attr.Occlusion(score).attribute(
            x, (3, 2 * stride, 2 * stride), (3, stride, stride), base, perturbations_per_eval=n
        ),
        "lime": lambda n: attr.Lime(score).attribute(
            x, base, feature_mask=mask, n_samples=superpixels.DRAWS, perturbations_per_eval=n
        ),
        "shapley": lambda n: attr.ShapleyValueSampling(score).attribute(
            x, base, feature_mask=mask, n_samples=superpixels.ORDERS, perturbations_per_eval=n
        ),
    }


def row(name: str, jobs: list[Job], batches: list[int]) -> str:
    trials = [trial.Trial(job, str(i)) for i, job in enumerate(jobs)]
    trial.run(name, trials, QUICK[1], lambda _: None)
    score = trial.summary(name, trials, 0)
    if score.p is None:
        return f"| `{name}` | {' '.join(score.problems)} |"
    repeats = 5 if name in ("gradient", "cam", "grad_cam", "concept") else 1

    def best(work: Callable[[], object]) -> float:
        return min(seconds(work) for _ in range(repeats))

    own, ratio = best(partial(explain, name, jobs[0])), ""
    if peer := direct(jobs[0]).get(name):
        ratio = f"{own / min(best(lambda n=n: peer(n).cpu()) for n in batches):.2f}"
    note = f"completeness error {score.completeness_error:.1%}" if score.completeness_error else ""
    note += f"R² {score.fit:.2f}" if score.fit else ""
    changes = " | ".join(f"{v:+.2f}" for v in (score.deletion, score.insertion, score.random))
    return f"| `{name}` | {own:.2f} | {ratio} | {changes} | {score.p:.3f} | {note} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a timm: or torchvision: source")
    parser.add_argument("faces", type=Path, help="a folder of JPEG photos")
    parser.add_argument("--target", default="Windsor tie")
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--batches", nargs="+", type=int, default=[4, 8, 32], help="for Captum")
    args = parser.parse_args()

    paths = random.Random(0).sample(sorted(args.faces.rglob("*.jpg")), args.images)
    with open_model(ModelConfig(source=args.model)) as network:
        prepare, target = network.modality.preprocess, network.task.index(args.target)
        lighter, x, darker = (
            prepare.normalise(
                torch.stack([prepare.pixels(Photo(str(path)).open(tone)) for path in paths])
            ).to(network.device)
            for tone in ("lighter", None, "darker")
        )
        grid, audited = survey(network, network.choose_layers(None), x[:1], target)
        a, b = (
            network.forward(each, [audited[-1].layer]).activations[0] for each in (lighter, darker)
        )
        skin_tone = Concept(audited[-1], (a - b).mean(0))
        job = Job(network, x, target, network.batch_size, grid=grid, steps=QUICK[0])
        print("| Method | Seconds | Against Captum | Deletion | Insertion | Random | p | |")
        for name in args.methods:
            concept = skin_tone if name == "concept" else None
            jobs = [
                replace(job, x=one[None], concept=concept, seed=(i,)) for i, one in enumerate(x)
            ]
            print(row(name, jobs, args.batches), flush=True)


if __name__ == "__main__":
    main()
