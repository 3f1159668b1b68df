import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, UNet2DModel

from benchmarks.lab import counting_passes
from openood_diffnb import DiffNBError, load_denoiser
from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.data.images import ImageSet
from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.diffnb.neighbors import nearest_in_pixels
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import Scorer, fit
from openood_diffnb.diffusion.noise import Noise, image_generators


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
    with counting_passes(detector.denoiser) as batches:
        torch.testing.assert_close(detector(pixels)[1], -sum(distances) / 4, atol=2e-3, rtol=1e-4)
    assert sum(batches) == 3 * 120


def test_a_large_batch_times_repeats_is_split(build, benchmark, monkeypatch):
    monkeypatch.setattr("openood_diffnb.denoisers.unet.CPU_ACTIVATION_BUDGET", 5 * 8 * 8 * 8)
    detector, sizes = build("diffnb", repeats=16, steps=1, guidance=2), []
    detector.denoiser.unet.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    detector(benchmark.test.read(range(3)))
    assert (max(sizes), sum(sizes)) == (5, 3 * 16 * 2)


def test_the_conditional_neighbourhood_never_falls_back(build, unconditional):
    with pytest.raises(DiffNBError, match=r"(?s)class-conditional.*diffnb train"):
        build("diffnb", denoiser=unconditional)


def test_a_training_image_is_inverted_once_and_only_when_needed(build, benchmark, cache):
    options = {"neighborhood": "knn", "inversion_steps": 5, "repeats": 2, "steps": 1}
    pixels, passes = benchmark.train.spread(120).read([17]), []
    for detector in (build("diffnb", **options), build("diffnb", **options, timestep=100)):
        with counting_passes(detector.denoiser) as batches:
            Scorer(detector, cache).score_pixels(pixels)
        passes.append(sum(batches))
        nearest = nearest_in_pixels(pixels, detector.state["images"], 2)[0, 0]
        assert torch.equal(detector.state["images"][nearest], pixels[0])
    assert passes == [2 * 5 + 2, 2]


def test_the_lookup_is_the_documented_formula(build, benchmark, classifier):
    from sklearn.decomposition import PCA

    def describe(images):
        logits, feature = classifier.outputs(images.read(), "logits", "feature")
        return images.read().flatten(1).double().numpy(), logits.numpy(), feature.sqrt().numpy()

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    bank, bank_logits, bank_roots = describe(benchmark.train.spread(120))
    pca, expected = PCA(10, svd_solver="full").fit(bank), []
    sketches = unit(pca.transform(bank) / pca.singular_values_**0.5)
    for image, logits, root in zip(*describe(benchmark.val), strict=True):
        members = np.flatnonzero(bank_logits.argmax(1) == logits.argmax())
        likeness = sketches[members] @ (pca.transform([image])[0] / pca.singular_values_**0.5)
        neighbors = members[np.argsort(-likeness)[:6]]
        apart = np.sort(((unit(bank_roots[neighbors]) - unit(root)) ** 2).sum(1))
        expected.append(-apart[:2].mean() / (logits.max() - logits.mean()) ** 0.5)
    detector = build("diffnb", denoiser="auto", components=10, repeats=6, closest=2)
    np.testing.assert_allclose(detector(benchmark.val.read())[1], expected, rtol=1e-3)
    assert "exact denoiser" in detector.declarations()["extra_model"]


@pytest.mark.parametrize("name", ["diffnb", "diffnb_paper"])
def test_the_bank_is_bounded_and_needs_no_labels(classifier, benchmark, name):
    setup = Setup.named(name).assigned({"bank_images": 40, "steps": 2})
    detector = fit(setup.build(classifier, Context()), ImageSet.from_pixels(benchmark.train.read()))
    assert len(detector.state["classes"]) == 40
    confs = (detector(benchmark.test_sets[x].read())[1].numpy() for x in ("digits", "photos"))
    assert auroc(*confs) > 90


def test_classes_in_another_order_are_refused(build, trained, tmp_path):
    build("diffnb", denoiser=trained)
    swapped = load_denoiser(trained)
    swapped.unet.class_embedding.weight[[0, 1]] = swapped.unet.class_embedding.weight[[1, 0]]
    swapped.write(tmp_path / "swapped")
    with pytest.raises(DiffNBError, match="label 0 draws class 1, label 1 draws class 0"):
        build("diffnb", denoiser=str(tmp_path / "swapped"))
