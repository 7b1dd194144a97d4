"""Each method against its known answer, and the faithfulness test against chance."""

from collections import OrderedDict
from contextlib import ExitStack
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients, LayerGradCam, Saliency
from support import PREPROCESS, convnet
from timm.models import SwinTransformer, VisionTransformer
from torch import nn

from auditor.attribution import baselines, faithfulness, gradients, superpixels, trial
from auditor.attribution.failures import NotApplicableError
from auditor.attribution.grids import Grid, choose_grids, resample
from auditor.attribution.job import GridCav, Job
from auditor.attribution.methods import METHODS, compute_maps
from auditor.config import ModelConfig
from auditor.models.loading import open_model

SIZE = 32
PATCH = np.s_[4:12, 20:28]


@pytest.fixture
def job_for():
    with ExitStack() as stack:

        def make(module, x=None, device="cpu", size=SIZE, **settings):
            config = ModelConfig(preprocess=PREPROCESS | {"size": size})
            model = stack.enter_context(open_model(config, module, device))
            x = (image() if x is None else x).to(model.device)
            target = min(1, len(model.task.classes) - 1)
            grid, _ = choose_grids(model, [], x, target)
            return Job(model, x, target, 8, grid=grid, **settings)

        yield make


def image(seed=0, count=1, size=(SIZE, SIZE)):
    """Faint noise, with a bright patch."""
    x = 0.2 * torch.randn(count, 3, *size, generator=torch.Generator().manual_seed(seed))
    x[(..., *PATCH)] += 1.5
    return x


class PatchReader(nn.Module):
    """Reads the patch and nothing else, through global average pooling and a linear head."""

    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.zeros(SIZE, SIZE))
        self.window[PATCH] = 1
        self.features, self.head = nn.Conv2d(3, 3, 1, bias=False), nn.Linear(3, 1)
        self.features.weight.data = torch.eye(3).view(3, 3, 1, 1)
        self.head.weight.data.fill_(10)

    def forward(self, x):
        return self.head(self.features(x * self.window).relu().mean((2, 3)))


def pooled_net(seed=0):
    torch.manual_seed(seed)
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 6, 3, 2, 1),
        act1=nn.Tanh(),
        conv2=nn.Conv2d(6, 8, 3, 2, 1),
        act2=nn.Tanh(),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        head=nn.Linear(8, 4),
    )
    layers["head"].weight.data *= 10
    return nn.Sequential(layers).eval()


def linear_net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE * SIZE, 1))


def vit():
    torch.manual_seed(0)
    return VisionTransformer(
        SIZE, 8, num_classes=3, embed_dim=16, depth=3, num_heads=2, reg_tokens=2
    )


def with_concept(job, cav=None):
    count = int(np.prod(job.grid.layer.shape))
    cav = torch.randn(count, generator=torch.Generator().manual_seed(1)) if cav is None else cav
    return replace(job, concept=GridCav(job.grid, cav))


def map_values(name, job):
    return compute_maps(name, job)[0].values


def close(a, b, share=1e-3):
    return (a - b).abs().max() <= share * b.abs().max() > 0


def test_the_gradient_is_a_linear_models_weights(job_for):
    model = linear_net()
    job, weights = job_for(model), model[1].weight.view(3, SIZE, SIZE)
    assert close(gradients.pixel_gradients(job, job.x)[0], weights)
    assert close(map_values("gradient", job), weights.abs().amax(0))


def test_the_gradient_equals_captums(job_for):
    job = job_for(pooled_net(), image(count=3))
    expected = Saliency(job.score).attribute(job.x.clone().requires_grad_(), abs=False)
    assert torch.equal(gradients.pixel_gradients(job, job.x), expected)


def test_smoothgrad_tends_to_the_gradient(job_for):
    job = job_for(pooled_net())
    plain = map_values("gradient", job)
    errors = [(gradients.smoothgrad(job, n)[0].values - plain).norm() for n in (0.3, 0.03, 3e-4)]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1e-3 * plain.norm() < errors[0]


@pytest.mark.parametrize("baseline_kind", ["blur", "black", "mean", "inpainting"])
@pytest.mark.parametrize("name", ["integrated_gradients", "shapley"])
def test_complete_methods_sum_to_the_change_in_score(job_for, name, baseline_kind):
    model = pooled_net()
    job = job_for(model, baseline_kind=baseline_kind)
    whole, without = model(torch.cat([job.x, job.baseline])).softmax(1)[:, 1].logit().tolist()
    [result] = compute_maps(name, job)
    assert result.total == pytest.approx(whole - without, abs=1e-5)
    assert result.values.sum() == pytest.approx(result.total, abs=1e-5)
    assert abs(result.total) > 1e-3


def test_baselines_are_what_they_are_called(job_for):
    job = job_for(pooled_net())
    modality, ramp = (
        job.model.modality,
        torch.linspace(-1, 1, SIZE).expand(1, 3, SIZE, SIZE),
    )
    black, mean, blur = (
        baselines.make_baseline(k, job.x, modality) for k in ("black", "mean", "blur")
    )
    assert not modality.preview(black[0]).any()
    assert close(mean[..., 5, 9], job.x.mean((2, 3)))
    assert close(blur.mean((2, 3)), job.x.mean((2, 3)))
    assert blur.diff().abs().mean() < 0.2 * job.x.diff().abs().mean()
    spotted = ramp.clone()
    spotted[..., 12:15, 12:15] = 1
    filled = baselines.make_baseline("inpainting", spotted, modality)
    assert close(filled[..., 12:15, 12:15], ramp[..., 12:15, 12:15], 0.01)


@pytest.mark.parametrize("instead_of", [None, 2])
def test_cam_and_grad_cam_agree_with_each_other_and_with_captum(job_for, instead_of):
    model = pooled_net()
    job = job_for(model, instead_of=instead_of)

    def score(x):
        logits = model(x)
        return logits[:, 1] - (logits[:, 2] if instead_of else logits[:, [0, 2, 3]].logsumexp(1))

    expected = LayerGradCam(score, model.act2).attribute(job.x)[0, 0]
    assert close(map_values("grad_cam", job), expected)
    assert close(map_values("cam", job), expected)


def test_a_contrast_is_the_difference_of_two_logits(job_for):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE * SIZE, 3))
    job = job_for(model, instead_of=2)
    weights = (model[1].weight[1] - model[1].weight[2]).view(3, SIZE, SIZE)
    assert close(
        map_values("integrated_gradients", job), (weights * (job.x - job.baseline))[0].sum(0)
    )


@pytest.mark.parametrize(
    ("build", "name", "why"),
    [(convnet, "cam", "pooling"), (vit, "cam", "pooling"), (linear_net, "grad_cam", "no layer")],
)
def test_a_method_says_why_it_does_not_apply(job_for, build, name, why):
    with pytest.raises(NotApplicableError, match=why):
        compute_maps(name, job_for(build()))


def test_lime_reports_its_fit(job_for):
    class Wild(PatchReader):
        def forward(self, x):
            return (1000 * super().forward(x) + 100 * x.sum((1, 2, 3))[:, None]).sin()

    assert compute_maps("lime", job_for(PatchReader()))[0].fit > 0.99
    assert compute_maps("lime", job_for(Wild()))[0].fit < 0.2


def test_shapley_values_equal_enumeration_on_eight_segments(job_for):
    job = job_for(convnet(), baseline_kind="black")
    segments = torch.arange(SIZE)[:, None] // 16 * 4 + torch.arange(SIZE) // 8
    shown = (torch.arange(256)[:, None, None] >> segments & 1).bool()
    scores = job.score(torch.where(shown[:, None], job.x, job.baseline)).double().numpy()
    orders = np.array(list(permutations(range(8))))
    after = (1 << orders).cumsum(1)
    gains = scores[after] - scores[after - (1 << orders)]
    expected = np.bincount(orders.ravel(), gains.ravel()) / len(orders)
    result = superpixels.shapley(job, segments)[0].values
    assert np.bincount(segments.ravel(), result.ravel()) == pytest.approx(expected, abs=1e-5)


def test_sampled_shapley_values_are_exact_for_pairwise_effects(job_for):
    class Square(nn.Module):
        def forward(self, x):
            return x.mean((1, 2, 3)) ** 2

    job = job_for(Square(), baseline_kind="black")
    # For (b + sum of d) squared, a part's value is d (2 b + sum of d).
    segments, d = superpixels.segment(job).ravel(), (job.x - job.baseline)[0].mean(0) / SIZE**2
    expected = segments.bincount(d.ravel()) * (2 * job.baseline.mean() + d.sum())
    assert len(expected) > 20
    assert close(segments.bincount(map_values("shapley", job).ravel()), expected)


def test_a_concept_map_sums_to_the_images_sensitivity(job_for):
    model = pooled_net()
    job = with_concept(job_for(model))
    move, features = job.grid.layer.unflat(job.concept.cav[None]), model[:4](job.x)
    up, down = (job.score_of(model[4:](features + h * move)) for h in (0.05, -0.05))
    assert map_values("concept", job).sum() == pytest.approx(float(up - down) / 0.1, rel=1e-2)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_peaks_on_the_patch_that_the_model_reads(job_for, name):
    job = job_for(PatchReader())
    job = with_concept(job, torch.ones(3 * SIZE * SIZE))
    result = resample(map_values(name, job), job.size)
    inside, outside = result[PATCH].clone(), result.clone()
    outside[PATCH] = 0
    # A window or a superpixel can straddle the patch's edge, and so tie with it.
    assert inside.max() >= outside.max()
    assert inside.mean() > 4 * outside.abs().mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_maps_follow_the_weights_and_the_seed_and_not_the_batch(job_for, name):
    job, other = (with_concept(job_for(pooled_net(seed))) for seed in (0, 1))
    state = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first = map_values(name, job)
    assert torch.equal(first, map_values(name, job))
    assert close(map_values(name, replace(job, batch_size=5)), first)
    assert (first - map_values(name, other)).norm() > 0.2 * first.norm()
    assert torch.equal(state[0], torch.get_rng_state())
    assert (state[1] == np.random.get_state()[1]).all()  # noqa: NPY002


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"cam"}))
def test_methods_run_on_a_transformer(job_for, name):
    result = map_values(name, with_concept(job_for(vit())))
    assert result.isfinite().all()
    assert result.any()


def test_a_vits_grid_skips_its_special_tokens_and_precedes_its_last_attention(job_for):
    grid = job_for(vit()).grid
    assert grid.layer.name == "blocks.2.norm1"
    tokens = torch.arange(3 + 16.0)[None, :, None].expand(1, 19, 16)
    assert torch.equal(grid(grid.layer.flat(tokens))[0, 0], torch.arange(3, 19.0).view(4, 4))


def test_a_swins_channels_come_last(job_for):
    model = SwinTransformer(SIZE, 4, num_classes=3, embed_dim=8, depths=(1, 1), num_heads=(1, 1))
    job = job_for(model)
    assert job.grid.index.shape == (16, 4, 4)
    assert Grid.of(job.model.layers["layers.0"], job.size).index.shape == (8, 8, 8)


@pytest.mark.parametrize("name", METHODS)
def test_maps_keep_the_shape_of_an_oblong_input(job_for, name):
    job = with_concept(job_for(pooled_net(), image(size=(20, 40)), size=[20, 40]))
    rows, columns = map_values(name, job).shape
    assert columns == 2 * rows


def test_batches_shrink_when_memory_runs_short(job_for):
    model = pooled_net()
    job = job_for(model)
    expected = map_values("occlusion", job)

    def limit(_, args):
        if len(args[0]) > 2:
            raise torch.OutOfMemoryError

    model.conv1.register_forward_pre_hook(limit)
    assert close(map_values("occlusion", job), expected)
    assert job.model.batch_size == 8


def score_maps(job_for, maps):
    job = job_for(PatchReader(), baseline_kind="black")
    jobs = [replace(job, x=image(i), seed=(i,)) for i in range(len(maps))]
    curves = [faithfulness.measure_curves(*each, 3) for each in zip(jobs, maps, strict=True)]
    return faithfulness.summarise_curves(curves, list("abcdefgh")[: len(maps)], 0), curves


def test_the_true_map_beats_random_and_its_reverse_does_not(job_for):
    window = PatchReader().window
    (good, curves), (bad, _) = score_maps(job_for, [window] * 8), score_maps(job_for, [-window] * 8)
    assert (good["p"], bad["p"]) == (1 / 256, 1)
    assert good["deletion"] < good["random"] < good["insertion"] == 0
    assert faithfulness.summarise_curves(curves, list("aabbccdd"), 0) == {}


@pytest.mark.slow
def test_random_maps_beat_random_no_more_often_than_the_level(job_for):
    rng = np.random.default_rng(0)
    result = [
        score_maps(job_for, torch.from_numpy(rng.normal(size=(6, 4, 4))).float())[0]["p"]
        for _ in range(60)
    ]
    assert sum(p <= 0.05 for p in result) <= 8  # 3 are expected; 9 happen once in 300 runs
    assert 0.38 < np.mean(result) < 0.64


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", METHODS)
def test_cuda_draws_the_same_maps_as_the_cpu(job_for, name):
    jobs = [with_concept(job_for(pooled_net(), device=device)) for device in ("cpu", "cuda")]
    cpu, cuda = (map_values(name, job) for job in jobs)
    assert close(cuda, cpu, 0.01)
    assert torch.equal(cuda, map_values(name, jobs[1]))
    if name != "concept":
        jobs = [replace(job, concept=None) for job in jobs]
    first, second = (vars(faithfulness.measure_curves(job, cpu, 3)) for job in jobs)
    assert second == pytest.approx(first, abs=1e-4)


class Cliff(nn.Module):
    """Its score climbs from -1 to 1 within a sliver of the path from black."""

    def __init__(self, shape):
        super().__init__()
        self.shape = shape

    def forward(self, x):
        return self.shape(x.mean((1, 2, 3)) + 0.83) + 1e-3 * x.mean((1, 2, 3))


def test_integrated_gradients_runs_until_it_is_complete_or_is_left_out(job_for):
    job = replace(job_for(Cliff(lambda m: torch.tanh(300 * m)), baseline_kind="black"), steps=12)
    plain = IntegratedGradients(job.score).attribute(job.x, job.baseline, n_steps=12)
    [result] = compute_maps("integrated_gradients", job)
    assert abs(plain.sum() / result.total - 1) > 0.05
    shares = (job.x - job.baseline)[0].sum(0) / (job.x - job.baseline).sum()
    torch.testing.assert_close(result.values, result.total * shares, rtol=0.05, atol=0)

    trials = [
        trial.Trial(replace(job_for(Cliff(torch.sign), baseline_kind="black"), steps=12), "a")
    ]
    trial.run_trials("integrated_gradients", trials, 3, lambda _: None)
    [drawn] = trial.overlays("integrated_gradients", trials)
    assert (drawn.jpeg, drawn.note[:34]) == (None, "The map is left out as unreliable.")


def test_integrated_gradients_equals_captums_where_the_first_steps_suffice(job_for):
    job = job_for(pooled_net())
    expected = IntegratedGradients(job.score).attribute(job.x, job.baseline, n_steps=job.steps)
    torch.testing.assert_close(map_values("integrated_gradients", job), expected[0].sum(0).float())
