import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, UNet2DModel
from sklearn.neighbors import NearestNeighbors
from torch import nn

from openood_diffnb import DiffNBError
from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.benchmark.normalization import KNOWN
from openood_diffnb.detectors.base import InDistribution
from openood_diffnb.detectors.classifier import TorchClassifier
from openood_diffnb.detectors.probe import class_evidence, ordinary_views
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.diffusion.noise import Noise, image_generators
from openood_diffnb.images import ImageSet

VARIANTS = [
    ("msp", {}),
    ("knn", {}),
    ("diffknn", {}),
    ("diffnb", {}),
    ("diffnb", {"neighborhood": "random", "sampler": "ddpm", "space": "image"}),
    ("diffnb", {"neighborhood": "knn", "inversion_steps": 3, "space": "feature2"}),
    ("diffnb", {"sampler": "pndm", "steps": 1, "space": "feature", "normalize": True}),
    ("diffnb", {"sampler": "pf", "repeats": 1, "timestep": 50, "guided_share": 1}),
    ("diffnb", {"sampler": "pf+", "steps": 1, "repeats": 3}),
    ("condrecon", {"trials": 2, "timesteps": "random"}),
    ("condrecon", {"trials": 2, "score": "unconditional"}),
]


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_a_score_ignores_batch_order_and_train_mode(build, benchmark, name, options):
    detector, pixels = build(name, **options), benchmark.test.read(range(5))
    detector.shares_work = False
    pred, conf = detector(pixels)
    detector.classifier.net.train()
    singly = [detector(image[None]) for image in pixels.flip(0)][::-1]
    assert torch.equal(torch.cat([p for p, _ in singly]), pred)
    torch.testing.assert_close(torch.cat([c for _, c in singly]), conf, atol=1e-3, rtol=1e-4)
    assert len(conf.unique()) == 5


def test_knn_matches_scikit_learn(build, benchmark, classifier):
    def unit(images):
        feature = classifier.net(images.read() / 127.5 - 1, return_feature=True)[1]
        return nn.functional.normalize(feature).detach().numpy()

    index = NearestNeighbors(n_neighbors=7).fit(unit(benchmark.train.spread(120)))
    expected = -(index.kneighbors(unit(benchmark.val))[0][:, -1] ** 2)
    np.testing.assert_allclose(build("knn", K=7)(benchmark.val.read())[1], expected, atol=1e-5)


@torch.no_grad()
def test_diffnb_matches_the_algorithm_written_with_diffusers(
    build, benchmark, classifier, conditional
):
    pixels = benchmark.test.read(range(3))
    unet = UNet2DModel.from_pretrained(conditional, subfolder="unet")
    scheduler = DDIMScheduler(clip_sample=False)
    scheduler.set_timesteps(50)
    x = pixels / 127.5 - 1
    logits = classifier.net(x)
    distances = []
    for repeat in range(4):
        noise = Noise(image_generators(pixels, 0, repeat), (3, 8, 8), x.device)()
        z = scheduler.add_noise(x, noise, torch.tensor(300))
        for t in range(300, 0, -20):
            eps = (
                3 * unet(z, t, logits.argmax(1)).sample - 2 * unet(z, t, torch.full((3,), 6)).sample
            )
            z = scheduler.step(eps, t, z).prev_sample
        distances.append((classifier.net(z.clamp(-1, 1)) - logits).abs().sum(1))
    detector = build("diffnb_paper", normalize=False)
    torch.testing.assert_close(detector(pixels)[1], -sum(distances) / 4, atol=2e-3, rtol=1e-4)
    assert detector.denoiser.passes == 3 * 120


def test_condrecon_shares_noise_between_classes_and_prunes(build, benchmark):
    detector, pixels = (
        build("condrecon", trials=3, timesteps="random"),
        benchmark.test.read(range(2)),
    )
    errors = detector.errors(pixels, torch.tensor([[0, 1, 2, 3, 4, 5, 1]] * 2))
    torch.testing.assert_close(errors[:, 1], errors[:, 6])
    torch.testing.assert_close(detector(pixels)[1], -errors.amin(1) / errors[:, :6].mean(1))
    pruned = build("condrecon", trials=3, candidates=2)
    pruned(pixels)
    assert pruned.denoiser.passes == 2 * 3 * 2


def test_the_binary_score_declares_outlier_data(build, train_tiny, benchmark, tmp_path):
    binary = str(train_tiny(tmp_path, one_class=1, label_dropout=0, steps=2).out)
    detector, pixels = build("condrecon_poster", denoiser=binary), benchmark.test.read(range(4))
    posters = (-detector.errors(pixels, torch.tensor([[0, 1]] * 4)).double()).softmax(1)[:, 0]
    assert torch.equal(detector(pixels)[1].argsort(), posters.argsort())
    assert detector.declarations()["outlier_data"]


def test_a_training_image_is_inverted_once_and_only_when_needed(build, benchmark):
    options = {"neighborhood": "knn", "inversion_steps": 5, "repeats": 2, "steps": 1}
    pixels = benchmark.train.spread(120).read([17])
    first, second = build("diffnb", **options), build("diffnb", **options, timestep=100)
    first(pixels), second(pixels)
    assert first.nearest_training_rows(pixels, 2)[0, 0] == 17
    assert (first.denoiser.passes, second.denoiser.passes) == (2 * 5 + 2, 2)


def test_a_large_batch_times_repeats_is_split(build, benchmark, monkeypatch):
    monkeypatch.setattr("openood_diffnb.diffusion.denoiser.CPU_ACTIVATION_BUDGET", 5 * 8 * 8 * 8)
    detector, sizes = build("diffnb", repeats=16, steps=1), []
    detector.denoiser.unet.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    detector(benchmark.test.read(range(3)))
    assert (max(sizes), sum(sizes)) == (5, 3 * 16 * 2)


def test_diffknn_separates_photos_from_digits(build, benchmark, unconditional):
    detector = build("diffknn", denoiser=unconditional)
    confs = [detector(benchmark.test_sets[name].read())[1].numpy() for name in ("digits", "photos")]
    assert auroc(*confs) > 99
    assert detector.state["steady"][:2].tolist() == [True, False]  # a digit has no mirror image


def test_diffknn_does_the_denoisers_work_once(build, benchmark, classifier):
    pixels = benchmark.val.read()
    before = build("diffknn")(pixels)[1]
    classifier.net.fc.bias.data[0] += 1
    other = TorchClassifier(classifier.net, classifier.normalization, 8)
    second = (
        Setup.named("diffknn")
        .assigned(build("diffknn").options.model_dump())
        .build(other, benchmark.data)
    )
    second.denoiser.run_unet = None
    second.retune(benchmark.train.spread(120), K=3)
    assert not torch.equal(second(pixels)[1], before)


def test_a_view_that_the_data_contains_counts_as_ordinary():
    belief = torch.tensor([[0.5, 0.0, 0.5, 0.0], [0.0, 0.98, 0.0, 0.02]])  # 2 views × 2 classes
    ordinary = ordinary_views(belief.log(), torch.tensor([0, 1]), 2)
    assert ordinary.tolist() == [[True, True], [True, False]]
    torch.testing.assert_close(
        class_evidence(belief.log(), ordinary).exp().diag(), torch.tensor([1, 0.98])
    )


@pytest.mark.parametrize(
    "layout",
    [
        {
            "in_channels": 1,
            "out_channels": 2,
            "time_embedding_type": "learned",
            "num_train_timesteps": 1000,
        },
        {"num_class_embeds": 3, "resnet_time_scale_shift": "scale_shift"},
        {"class_embed_type": "identity"},
        {"class_embed_type": "timestep"},
    ],
)
def test_diffknn_takes_any_unet_and_100_classes(layout, random_pixels, tmp_path):
    blocks = {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D"]}
    UNet2DModel(8, block_out_channels=[8], norm_num_groups=4, **blocks, **layout).save_pretrained(
        tmp_path
    )
    net = nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.ReLU(), nn.Linear(16, 100))
    setup = Setup.named("diffknn").assigned({"denoiser": str(tmp_path), "views": "rotation"})
    detector = setup.build(TorchClassifier(net, KNOWN["half"], 8), InDistribution())
    train = ImageSet.from_pixels(random_pixels(200), torch.arange(200) % 100)
    detector.fit(train)
    flat = torch.zeros(2, 3, 8, 8, dtype=torch.uint8)
    assert detector(flat)[1].max() < detector(train.read())[1].min()


def test_hooks_find_features_without_forward_flags(classifier, benchmark):
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = classifier.net

        def forward(self, x):
            return self.inner(x)

    plain, pixels = TorchClassifier(Plain(), classifier.normalization, 8), benchmark.val.read()
    for ours, theirs in (("feature", "feature"), ("feature2", "feature3")):
        torch.testing.assert_close(plain.outputs(pixels, ours), classifier.outputs(pixels, theirs))


def test_a_network_that_cannot_take_channels_last_still_runs(random_pixels):
    class Viewing(nn.Linear):
        def forward(self, x):
            return super().forward(x.view(len(x), -1))

    net, pixels = Viewing(192, 4), random_pixels(3)
    (logits,) = TorchClassifier(net, KNOWN["none"], 8).outputs(pixels, "logits")
    torch.testing.assert_close(logits, net(pixels / 255))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("diffnb", {"denoiser": "auto"}, "diffnb train --id"),
        ("diffknn", {"denoiser": "auto"}, "(?s)seen an OOD set.*diffnb train --id"),
        ("diffnb", {"space": "feature9"}, "no `feature9`"),
        ("diffnb", {"timestep": 1000}, "past the denoiser's last"),
        ("diffnb", {"denoiser": "./nowhere"}, "neither a folder"),
        ("condrecon", {"score": "binary"}, "has 6 classes, but 2"),
    ],
)
def test_bad_options_name_the_cause(build, name, options, message):
    with pytest.raises(DiffNBError, match=message):
        build(name, **options)


def test_the_conditional_neighbourhood_never_falls_back(build, unconditional):
    with pytest.raises(DiffNBError, match=r"(?s)class-conditional.*diffnb train"):
        build("diffnb", denoiser=unconditional)
