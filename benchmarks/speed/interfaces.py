import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import yaml

import openood_diffnb
from openood_diffnb.benchmark.boards import boards
from openood_diffnb.cli.main import main as diffnb
from openood_diffnb.data.images import ImageSet
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import fit

from ..comparison import setup_of
from ..lab import Lab, empty_cache, experiment, seconds
from .commands import diffnb_command, measure

DEFAULT = (
    *(f"{name}=5000" for name in ("msp", "energy", "knn", "diffnb", "diffknn opinion=maps")),
    "diffknn denoiser=google/ddpm-cifar10-32=5000",
    "condrecon=20",
)
TRAINING_IMAGES = 200
HEADER = (
    *("Detector", "Interface", "1 image, s", "100, s"),
    *("images", "s", "ms per further image", "% above bare"),
)
IMPORTS = {
    "diffnb eval": "import openood_diffnb.runner.selection; from diffusers import UNet2DModel",
    "OpenOOD": "import openood_diffnb; openood_diffnb.register()",
}


class Workbench:
    """One detector behind every interface, on a CIFAR-10 data root that lists chosen images."""

    def __init__(self, lab: Lab, setup: Setup, folder: Path) -> None:
        self.lab, self.setup, self.folder = lab, setup, folder
        train = lab.benchmark.train.spread(TRAINING_IMAGES)
        assert train.listing is not None
        self.lists = folder / "benchmark_imglist" / "cifar10"
        self.lists.mkdir(parents=True)
        (folder / "images_classic").symlink_to(train.listing.folder.resolve())
        (self.lists / "test_cifar10c.txt").touch()
        for name in ("train_cifar10", "val_cifar10", "val_tin"):
            self._write(name, train)
        self.config = folder / "postprocessors" / f"{setup.name}.yml"
        self.config.parent.mkdir()
        given = {"name": setup.name, "APS_mode": False, "postprocessor_args": setup.args}
        self.config.write_text(yaml.safe_dump({"postprocessor": given}))
        self.fitted = openood_diffnb.fit(
            train.read(), lab.classifier.net, setup, labels=train.labels, normalization="cifar10"
        )
        self.fitted.save(folder / "detector")
        self.bare = fit(setup.build(lab.classifier, lab.context), train)

    def _write(self, name: str, images: ImageSet) -> None:
        lines = (
            f"{path} {y}\n" for path, y in zip(images.names, images.require_labels(), strict=True)
        )
        (self.lists / f"{name}.txt").write_text("".join(lines))

    def interfaces(self, images: ImageSet) -> dict[str, Callable[[], object]]:
        self._write("test_cifar10", images)
        for name in boards()["cifar10"].archives[
            1:
        ]:  # an image that is scored anyway, so that these cost nothing
            self._write(f"test_{name}", images.select([0]))
        pixels, files = images.read(), [str(images.source(row)) for row in range(len(images))]
        self.eval_arguments = [
            "eval",
            "--id=cifar10",
            f"--data-root={self.folder}",
            f"--config={self.config}",
        ]
        self.eval_arguments += [f"--classifier={self.lab.spec}", f"--out={self.folder}/out"]
        self.score_arguments = [
            "score",
            f"{self.folder}/detector",
            *files,
            f"--out={self.folder}/s.csv",
        ]
        return {
            "bare detector": lambda: self.bare(pixels),
            "Python": lambda: self.fitted.score(files),
            "diffnb eval": lambda: diffnb(self.eval_arguments, standalone_mode=False),
            "diffnb score": lambda: diffnb(self.score_arguments, standalone_mode=False),
            "Evaluator": self._evaluator,
        }

    def _evaluator(self) -> None:
        from openood.evaluation_api import Evaluator

        root, net = str(self.folder), self.lab.classifier.net
        if self.setup.name in ("msp", "knn"):  # there, these names are OpenOOD's own
            from openood_diffnb.host.postprocessor import DiffusionPostprocessor

            ours = DiffusionPostprocessor(self.setup.name, "cifar10", self.config.parent)
            Evaluator(net, "cifar10", root, root, postprocessor=ours).eval_ood(progress=False)
        else:
            Evaluator(net, "cifar10", root, root, postprocessor_name=self.setup.name).eval_ood(
                progress=False
            )


@experiment()
@click.option(
    "--detector", "sizes", multiple=True, default=DEFAULT, show_default=True, metavar="NAME=IMAGES"
)
@click.option("--conditional", default="cifar10-small", help="The denoiser of condrecon.")
def main(lab: Lab, sizes: tuple[str, ...], conditional: str) -> None:
    """Each detector through Python, `diffnb eval`, `diffnb score` and OpenOOD's Evaluator.

    The calls are made in this process, so the time for one image is an interface's set-up; the
    interpreter's start-up is timed apart. Needs CIFAR-10 and OpenOOD.
    """
    openood_diffnb.register()
    pool = lab.benchmark.train.select(range(1, len(lab.benchmark.train), 2))
    rows: list[Sequence[object]] = [HEADER]
    for name, _, most in (size.rpartition("=") for size in sizes):
        setup = setup_of(lab, f"{name} denoiser={conditional}" if name == "condrecon" else name)
        counts = sorted({1, min(100, int(most)), int(most)})
        times: dict[str, dict[int, float]] = {}
        with tempfile.TemporaryDirectory() as scratch, empty_cache() as cache:
            bench = Workbench(lab, setup, Path(scratch))
            for count in (1, *counts):  # the first round warms up
                for interface, call in bench.interfaces(pool.spread(count)).items():
                    for kind in ("Scores", "Features", "Activations", "Neighbors", "Errors"):
                        shutil.rmtree(
                            next(cache.glob(f"*/{kind}"), cache / kind), ignore_errors=True
                        )
                    times.setdefault(interface, {})[count] = seconds(call)
        rates = {
            k: 1000 * (t[counts[-1]] - t[1]) / max(1, counts[-1] - 1) for k, t in times.items()
        }
        for interface, taken in times.items():
            above = 100 * (rates[interface] / rates["bare detector"] - 1) if len(counts) > 1 else ""
            largest = counts[-1], taken[counts[-1]], rates[interface], above
            rows.append([name, interface, taken[1], taken.get(100, ""), *largest])
    start_ups = {name: [sys.executable, "-c", code] for name, code in IMPORTS.items()}
    start_ups["diffnb --help"] = diffnb_command("--help")
    rows += [
        ["start-up", name, measure(command).seconds, *[""] * 5]
        for name, command in start_ups.items()
    ]
    lab.report(rows)
