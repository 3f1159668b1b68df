"""A toy benchmark, classifier and denoisers, built once."""

import os
import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from PIL import Image

from openood_diffnb.benchmark.datasets import load_benchmark
from openood_diffnb.benchmark.digits import write_digits
from openood_diffnb.classifiers.loading import load_model
from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.cli.main import main
from openood_diffnb.core.cache import Cache
from openood_diffnb.data.lists import write_list
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import fit
from openood_diffnb.training.classifier import train_classifier
from openood_diffnb.training.recipe import load_observer_recipe, load_recipe
from openood_diffnb.training.starting import train_network

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")
os.environ["DIFFNB_DEVICE"] = "cpu"
# One thread here and in child processes, so that their rounding is the same on every machine.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
torch.cpu._is_avx512_bf16_supported = lambda: False  # and the same precision

TINY = {"widths": [8, 16], "steps": 20, "batch_size": 16, "grid_images": 0, "validation_images": 8}
TINY["precision"] = "fp32"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache for every test."""
    monkeypatch.setenv("DIFFNB_CACHE", str(tmp_path / "cache"))
    return Cache(tmp_path / "cache")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """The demo's digits, with every fourth image of the validation and test lists."""
    root = tmp_path_factory.mktemp("digits")
    write_digits(root)
    for path in (root / "lists").glob("*.txt"):
        if path.stem != "train":
            path.write_text("".join(path.read_text().splitlines(keepends=True)[::4]))
    return root


@pytest.fixture(scope="session")
def benchmark(data):
    return load_benchmark(str(data / "digits.yml"), data)


@pytest.fixture(scope="session")
def checkpoint(benchmark, tmp_path_factory):
    path = tmp_path_factory.mktemp("classifier") / "best.ckpt"
    train_classifier(benchmark.train, benchmark.normalization, path, 8, 8, shift=0, flip=False)
    return path


@pytest.fixture
def classifier(checkpoint, benchmark):
    return TorchClassifier(load_model(str(checkpoint)).net, benchmark.normalization, 8)


@pytest.fixture(scope="session")
def train_tiny(benchmark):
    def train(out, configs=("small",), **overrides):
        recipe = load_recipe(configs, {**TINY, **overrides})
        return train_network(recipe, benchmark.train, benchmark.val, 6, 8, out)

    return train


@pytest.fixture(scope="session")
def conditional(train_tiny, tmp_path_factory):
    return str(train_tiny(tmp_path_factory.mktemp("conditional")).out)


@pytest.fixture(scope="session")
def unconditional(train_tiny, tmp_path_factory):
    return str(train_tiny(tmp_path_factory.mktemp("unconditional"), conditional=False).out)


@pytest.fixture(scope="session")
def trained(train_tiny, tmp_path_factory):
    """A denoiser that has learned the digits' classes."""
    settings = {"widths": [16, 32], "steps": 700, "batch_size": 32, "lr": 5e-3, "warmup": 20}
    return str(train_tiny(tmp_path_factory.mktemp("trained"), **settings).out)


@pytest.fixture(scope="session")
def teach(benchmark):
    """Train a teacher or a student, briefly."""

    def train(kind, out, **overrides):
        brief = {"steps": 5, "batch_size": 32, "warmup": 5, "flip": False, "precision": "fp32"}
        small = {"widths": [8, 16, 32], "blocks": [0, 1, 0], "zoomed": 0, "mixed": 0.15}
        own = small if kind == "student" else {"zoomed": 0, "jitter": 0, "mixed": 0}
        recipe = load_observer_recipe(kind, [], brief | own | overrides)
        return train_network(recipe, benchmark.train, benchmark.val, 6, 8, out, ["digits"])

    return train


@pytest.fixture(scope="session")
def teacher(teach, unconditional, tmp_path_factory):
    settings = {"pretrained": unconditional, "steps": 300, "lr": 0.01, "erased": 0}
    return str(teach("teacher", tmp_path_factory.mktemp("teacher"), **settings).out)


@pytest.fixture(scope="session")
def student(teach, teacher, tmp_path_factory):
    out = tmp_path_factory.mktemp("student")
    return str(teach("student", out, teacher=teacher, steps=400, lr=0.02, erased=0).out)


@pytest.fixture
def build(classifier, benchmark, conditional):
    """A fitted detector by name, with the conditional denoiser unless another is given."""

    def fitted(name, cache=None, classifier=classifier, **options):
        setup = Setup.named(name)
        if "denoiser" in setup.args and "student" not in options:
            options = {"denoiser": conditional, **options}
        detector = setup.assigned(options).build(classifier, benchmark.context())
        return fit(detector, benchmark.train.spread(120), cache)

    return fitted


@pytest.fixture(scope="session")
def folders(benchmark, tmp_path_factory):
    """An engineer's digits: `train/<class>/`, `calibration/`, `unseen/` and `new/`."""
    root = tmp_path_factory.mktemp("folders")
    sets = {
        "train": benchmark.train.spread(120),
        "calibration": benchmark.test,
        "unseen": benchmark.val,
        "new": benchmark.test_sets["photos"].spread(6),
    }
    for name, images in sets.items():
        for row, (image, label) in enumerate(zip(images.read(), images.labels, strict=True)):
            folder = root / name / (f"digit {label}" if name == "train" else "")
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{row}.png")
    return root


@pytest.fixture(scope="session")
def write_cifar():
    """Writes random images in the layout of OpenOOD's CIFAR-10 benchmark."""

    def write(root):
        torch.manual_seed(0)
        lists = root / "benchmark_imglist/cifar10"
        outside = ("cifar100", "tin", "mnist", "svhn", "texture", "places365")
        splits = [("train", "cifar10", 60), ("val", "cifar10", 10), ("val", "tin", 10)]
        for split, name, count in splits + [("test", name, 10) for name in ("cifar10", *outside)]:
            coarse = torch.randint(256, (count, 3, 4, 4), dtype=torch.uint8)
            pixels = coarse.repeat_interleave(8, 2).repeat_interleave(8, 3)
            labels = [row * 10 // count if name == "cifar10" else -1 for row in range(count)]
            write_list(
                lists / f"{split}_{name}.txt",
                root / "images_classic",
                f"{name}/{split}",
                pixels,
                labels,
            )
        (lists / "test_cifar10c.txt").touch()

    return write


@pytest.fixture
def diffnb():
    """Run the command in this process. An exception that a user would see as a traceback fails."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def eval_arguments(data, checkpoint):
    return ["eval", "--id", data / "digits.yml", "--data-root", data, "--classifier", checkpoint]


@pytest.fixture
def fit_arguments(folders, checkpoint):
    return [
        "fit",
        "--images",
        folders / "train",
        "--classifier",
        checkpoint,
        "--normalization=half",
    ]


@pytest.fixture
def python():
    """Run a new interpreter."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


@pytest.fixture
def random_pixels():
    def make(count, size=8):
        random = torch.Generator().manual_seed(count)
        return torch.randint(256, (count, 3, size, size), generator=random, dtype=torch.uint8)

    return make
