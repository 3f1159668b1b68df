import pytest
import torch
import yaml
from diffusers import DDPMPipeline
from torch import nn

from benchmarks.lab import counting_passes
from openood_diffnb import DiffNBError, load_denoiser
from openood_diffnb.core.config import CONFIGS
from openood_diffnb.training.building import build_denoiser
from openood_diffnb.training.denoising import NoisyExamples
from openood_diffnb.training.folder import destination
from openood_diffnb.training.recipe import load_recipe
from openood_diffnb.training.starting import choose_recipe

X = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(4)


def test_training_lowers_the_loss_and_diffusers_opens_the_result(train_tiny, tmp_path):
    run = train_tiny(
        tmp_path, conditional=False, steps=60, warmup=0, lr=0.01, validate_every=10, grid_images=2
    )
    losses = [row["validation_loss"] for row in run.history]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.5  # predicting no noise at all scores 1
    assert len(list(tmp_path.glob("samples/*.png"))) == 6
    assert DDPMPipeline.from_pretrained(tmp_path)(num_inference_steps=2).images[0].size == (8, 8)


def test_resume_is_exact(train_tiny, tmp_path):
    whole = train_tiny(tmp_path / "whole", steps=9, dropout=0.2, flip=True)
    for step in (1, 2, 3):  # a spent time budget stops each run after one step
        assert (
            train_tiny(tmp_path / "parts", steps=9, dropout=0.2, flip=True, minutes=1e-9).step
            == step
        )
    parts = train_tiny(tmp_path / "parts", steps=9, dropout=0.2, flip=True)
    assert load_denoiser(parts.out).fingerprint == load_denoiser(whole.out).fingerprint


def test_training_protects_what_is_in_its_folder(train_tiny, tmp_path):
    train_tiny(tmp_path / "run", steps=1)
    with pytest.raises(DiffNBError, match=r"trained with lr=0\.002"):
        train_tiny(tmp_path / "run", lr=0.1)
    with destination(tmp_path / "run"), pytest.raises(DiffNBError, match="another run"):
        train_tiny(tmp_path / "run", steps=2)
    (tmp_path / "model_index.json").write_text("{}")
    with pytest.raises(DiffNBError, match="would overwrite"):
        train_tiny(tmp_path)


@pytest.mark.parametrize("addon", ["none", "head", "lowrank"])
def test_conditioning_starts_at_the_pretrained_model(unconditional, addon):
    recipe = load_recipe(["small"], {"pretrained": unconditional, "addon": addon})
    fresh = build_denoiser(recipe, 6, 8).eval()
    torch.testing.assert_close(fresh(X, 100, LABELS), load_denoiser(unconditional)(X, 100))


def test_a_fine_tuned_denoiser_keeps_its_parents_recipe_and_outlier_data(train_tiny, tmp_path):
    parent = train_tiny(tmp_path, steps=1, one_class=2)
    card = build_denoiser(load_recipe(["small"], {"pretrained": str(parent.out)}), 2, 8).card
    assert card.outlier_data
    assert card.training["parent"]["recipe"]["one_class"] == 2


@pytest.mark.parametrize("addon", ["head", "lowrank"])
def test_an_addon_stores_only_its_own_weights(train_tiny, unconditional, tmp_path, addon):
    run = train_tiny(
        tmp_path / "a", pretrained=unconditional, addon=addon, addon_size=4, ema=0, warmup=0
    )
    loaded = load_denoiser(run.out)
    assert not (run.out / "unet").exists()
    torch.testing.assert_close(
        loaded(X, 99, LABELS), run.network.eval()(X, 99, LABELS), atol=5e-3, rtol=0
    )
    assert not torch.equal(loaded(X, 99, LABELS), loaded(X, 99, LABELS.flip(0)))
    loaded.write(tmp_path / "whole")
    torch.testing.assert_close(
        load_denoiser(tmp_path / "whole")(X, 99, LABELS), loaded(X, 99, LABELS)
    )


def test_a_head_gives_both_halves_of_the_guidance_in_one_pass(train_tiny, unconditional, tmp_path):
    denoiser = load_denoiser(train_tiny(tmp_path, pretrained=unconditional, addon="head").out)
    with counting_passes(denoiser) as batches:
        denoiser.predictor(LABELS, guidance=2)(X, 100)
    assert sum(batches) == len(X)
    torch.testing.assert_close(denoiser(X, 100), load_denoiser(unconditional)(X, 100))


def test_a_heads_classes_average_to_the_unconditional_prediction(
    train_tiny, unconditional, benchmark, tmp_path
):
    run = train_tiny(tmp_path, pretrained=unconditional, addon="head", steps=150, focus_timestep=99)
    denoiser, images = load_denoiser(run.out), benchmark.test
    x = denoiser.encode(images.read())
    times, labels = torch.full((len(x),), 10.0), torch.arange(6).expand(len(x), 6)
    by_class, logits = denoiser.predict_and_classify(x, times, labels)
    posterior = logits.softmax(1)
    mean = torch.einsum("nk,nkchw->nchw", posterior, by_class)
    torch.testing.assert_close(mean, denoiser(x, 10))
    assert (posterior.argmax(1) == torch.tensor(images.labels)).float().mean() > 0.7


def test_the_posters_protocol_selects_and_balances_classes(benchmark):
    options = {"one_class": 2, "held_out": "4,5", "batch_size": 2000, "widths": "8"}
    recipe = load_recipe(["poster"], options)
    denoiser = build_denoiser(recipe, 6, 8)
    examples = NoisyExamples(benchmark.train, recipe, denoiser)
    assert denoiser.card.outlier_data
    assert len(examples.images) == sum(label < 4 for label in benchmark.train.labels)
    assert examples.batch(0).labels.float().mean() == pytest.approx(0.5, abs=0.05)

    recipe = load_recipe(["poster", "unconditional"], options)
    baseline = build_denoiser(recipe, 6, 8)
    assert not baseline.card.outlier_data
    assert len(
        NoisyExamples(benchmark.train, recipe, baseline).images
    ) == benchmark.train.labels.count(2)


def test_the_papers_unet_has_its_size():
    count = sum(p.numel() for p in build_denoiser(load_recipe(), 10, 32).parameters())
    assert round(count / 1e6, 1) == 35.8  # 35.7 M and the label table


def test_train_takes_a_folder_of_classes(diffnb, folders, tmp_path):
    options = [f"--set={pair}" for pair in ("widths=8,16", "steps=2", "image_size=8", "lr=1e-4")]
    diffnb("train", "--images", folders / "train", "--config", "small", *options, "--out", tmp_path)
    denoiser = load_denoiser(tmp_path)
    assert (denoiser.card.classes, denoiser.shape) == (6, (3, 8, 8))


def test_a_patch_unet_minimises_the_error_of_v_as_diffusers_defines_it():
    denoiser = build_denoiser(load_recipe(["guide"], {"widths": "8,8"}), 6, 8).eval()
    noise, times = torch.randn(X.shape), torch.tensor([5, 300, 700, 999])
    noisy, v = (
        f(X, noise, times) for f in (denoiser.scheduler.add_noise, denoiser.scheduler.get_velocity)
    )
    patches = denoiser.unet(nn.functional.pixel_unshuffle(noisy, 2), times, LABELS).sample
    expected = (nn.functional.pixel_shuffle(patches, 2) - v).square().mean((1, 2, 3))
    errors, _ = denoiser.training_losses(X, noise, times.float(), LABELS, torch.zeros(4).bool())
    torch.testing.assert_close(errors, expected, rtol=1e-3, atol=0)


def test_the_guides_attention_does_not_saturate_as_activations_grow():
    unet, queries = build_denoiser(load_recipe(["guide"], {"widths": "8,8"}), 6, 8).unet, []
    (attention,), maps = unet.mid_block.attentions, torch.randn(2, 8, 4, 4)
    attention.to_q.register_forward_hook(lambda _, inputs, output: queries.append(output))
    for scale in (1, 4000):
        attention(scale * maps)
    torch.testing.assert_close(*queries, atol=1e-3, rtol=0)


def test_a_cpu_gets_a_recipe_that_will_finish(diffnb, eval_arguments, tmp_path):
    for configs in ([], ["unconditional"]):
        recipe = choose_recipe(configs, {}, 224, 50_000, tmp_path)
        assert (recipe.widths, recipe.image_size, recipe.steps) == ([64, 128, 128], 32, 19200)
    assert choose_recipe(["diffnb_paper"], {}, 32, 50_000, tmp_path) == load_recipe()
    output = diffnb(
        "train", *eval_arguments[1:5], "--set=steps=6", "--set=grid_images=0", "--out", tmp_path
    )
    assert "Expected time for the remaining 2 steps: 0:00:" in output
    assert choose_recipe([], {}, 224, 50_000, tmp_path).widths == [
        32,
        64,
    ]  # it continues as it began


def test_an_unconditional_denoiser_needs_no_classes(diffnb, folders, tmp_path):
    arguments = ["train", "--images", folders / "new", "--config=small", "--set=widths=8"]
    arguments += ["--set=steps=1", "--set=grid_images=0", "--set=batch_size=2", "--out", tmp_path]
    assert "one subfolder per class" in diffnb(*arguments, status=1)
    diffnb(*arguments, "--config=unconditional")
    assert load_denoiser(tmp_path).label_count == 0


def test_the_best_weights_are_kept_and_the_run_still_counts_as_finished(train_tiny, tmp_path):
    settings = {"keep_best": True, "validate_every": 1, "ema": 0, "warmup": 0, "cosine": False}
    run = train_tiny(tmp_path, steps=4, lr=0.5, **settings)
    best, card = (
        min(run.history, key=lambda row: row["validation_loss"]),
        load_denoiser(tmp_path).card,
    )
    assert card.training["steps"] == best["step"] < 4
    assert card.unfinished is None


@pytest.mark.parametrize(
    "path", sorted(CONFIGS.glob("denoisers/*.yml")), ids=lambda path: path.stem
)
def test_a_packaged_recipe_sets_what_it_says(path, tmp_path):
    given = yaml.safe_load(path.read_text())["trainer"]["trainer_args"]
    base = {"pretrained": "a/b"} if "addon" in given else {}
    recipe = choose_recipe([path.stem], base, 32, 50_000, tmp_path)
    assert (given | base).items() <= recipe.model_dump().items()


def test_a_set_that_does_not_fit_in_memory_trains_alike(train_tiny, tmp_path, monkeypatch):
    held = train_tiny(tmp_path / "held", steps=4, cosine=False)
    train_tiny(
        tmp_path / "streamed", steps=1, cosine=False
    )  # its state has a hash of all the pixels
    monkeypatch.setattr("openood_diffnb.training.examples.HELD_BYTES", 0)
    for steps in (2, 4):
        streamed = train_tiny(tmp_path / "streamed", steps=steps, cosine=False)
    assert streamed.examples._held is None
    torch.testing.assert_close(streamed.weights, held.weights, rtol=0, atol=0)
