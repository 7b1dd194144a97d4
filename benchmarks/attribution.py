"""Time each attribution method against Captum called directly, and score its faithfulness.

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
from auditor.attribution.grids import choose_grids
from auditor.attribution.job import GridCav, Job
from auditor.attribution.methods import METHODS, compute_maps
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


def captum_calls(job: Job) -> dict[str, Callable[[int], torch.Tensor]]:
    """Return, by method, a function that does the same work in Captum at a given batch size."""
    module = copy.deepcopy(job.model.source.module).to(job.x.device).requires_grad_(False)
    x, base, mask = job.x, job.baseline, superpixels.segment(job)[None, None]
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
            leaf(), nt_samples=gradients.NOISY_COPIES, nt_samples_batch_size=n
        ),
        "integrated_gradients": lambda n: attr.IntegratedGradients(score).attribute(
            x, base, n_steps=job.steps, internal_batch_size=n
        ),
        "occlusion": lambda n: attr.Occlusion(score).attribute(
            x, (3, 2 * stride, 2 * stride), (3, stride, stride), base, perturbations_per_eval=n
        ),
        "lime": lambda n: attr.Lime(score).attribute(
            x, base, feature_mask=mask, n_samples=superpixels.LIME_DRAWS, perturbations_per_eval=n
        ),
        "shapley": lambda n: attr.ShapleyValueSampling(score).attribute(
            x, base, feature_mask=mask, n_samples=superpixels.ORDERINGS, perturbations_per_eval=n
        ),
    }


def table_row(name: str, jobs: list[Job], batches: list[int]) -> str:
    """Time and score one method, and return its row of the Markdown table."""
    trials = [trial.Trial(job, str(i)) for i, job in enumerate(jobs)]
    trial.run_trials(name, trials, QUICK.curve_points, lambda _: None)
    score = trial.summarise(name, trials, 0)
    if score.p is None:
        return f"| `{name}` | {' '.join(score.problems)} |"
    repeats = 5 if name in ("gradient", "cam", "grad_cam", "concept") else 1

    def fastest(work: Callable[[], object]) -> float:
        return min(seconds(work) for _ in range(repeats))

    ours, ratio = fastest(partial(compute_maps, name, jobs[0])), ""
    if peer := captum_calls(jobs[0]).get(name):
        ratio = f"{ours / min(fastest(lambda n=n: peer(n).cpu()) for n in batches):.2f}"
    note = f"completeness error {score.completeness_error:.1%}" if score.completeness_error else ""
    note += f"R² {score.fit:.2f}" if score.fit else ""
    changes = " | ".join(f"{v:+.2f}" for v in (score.deletion, score.insertion, score.random))
    return f"| `{name}` | {ours:.2f} | {ratio} | {changes} | {score.p:.3f} | {note} |"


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
    with open_model(ModelConfig(source=args.model)) as model:
        prepare, target = model.modality.preprocess, model.task.index(args.target)
        lighter, x, darker = (
            prepare.normalise(
                torch.stack([prepare.pixels(Photo(str(path)).open(tone)) for path in paths])
            ).to(model.device)
            for tone in ("lighter", None, "darker")
        )
        grid, audited = choose_grids(model, model.choose_layers(None), x[:1], target)
        a, b = (
            model.forward(toned, [audited[-1].layer]).activations[0] for toned in (lighter, darker)
        )
        skin_tone = GridCav(audited[-1], (a - b).mean(0))
        job = Job(model, x, target, model.batch_size, grid=grid, steps=QUICK.path_steps)
        print("| Method | Seconds | Against Captum | Deletion | Insertion | Random | p | |")
        for name in args.methods:
            concept = skin_tone if name == "concept" else None
            jobs = [
                replace(job, x=one[None], concept=concept, seed=(i,)) for i, one in enumerate(x)
            ]
            print(table_row(name, jobs, args.batches), flush=True)


if __name__ == "__main__":
    main()
