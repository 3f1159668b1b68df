import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import click
import yaml
from PIL import Image

import openood_diffnb
from openood_diffnb.benchmark.boards import boards
from openood_diffnb.benchmark.datasets import load_benchmark
from openood_diffnb.benchmark.evaluation import suited_to, wrap_model
from openood_diffnb.cli.main import main as diffnb
from openood_diffnb.core.files import write_text
from openood_diffnb.data.images import ImageSet
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import fit
from openood_diffnb.detectors.stages import ImageStage

from ..comparison import setup_of
from ..lab import Lab, empty_cache, experiment, seconds
from .commands import diffnb_command, measure

DEFAULT = tuple(f"{name}=5000" for name in ("msp", "energy", "knn", "diffnb", "diffknn"))
TRAINING_IMAGES = 200
HEADER = (
    *("Detector", "Interface", "1 image, s", "100, s"),
    *("images", "s", "ms per further image", "% above bare"),
)
IMPORTS = {
    "diffnb eval": "import openood_diffnb.runner.selection; from diffusers import UNet2DModel",
    "OpenOOD": "import openood_diffnb; openood_diffnb.register()",
}


def distinct_files(images: ImageSet, count: int, folder: Path) -> list[Path]:
    """The images' files, and then flipped copies of them, since a repeat would be found stored."""
    files = [Path(str(images.source(row))).resolve() for row in range(len(images))]
    for flip, original in islice(product(Image.Transpose, files), max(0, count - len(files))):
        files.append(folder / f"{len(files)}{original.suffix}")
        with Image.open(original) as image:
            image.transpose(flip).save(files[-1], quality=90)
    return files[:: max(1, len(files) // count)][:count]


class Workbench:
    """One detector behind every interface, on a board's data root that lists chosen images."""

    def __init__(self, lab: Lab, board: str, setup: Setup, folder: Path) -> None:
        from openood.evaluation_api.datasets import DATA_INFO, benchmarks_dict

        self.lab, self.board, self.setup, self.folder = lab, board, setup, folder
        for name, kind in product(benchmarks_dict[board], ("images_classic", "images_largescale")):
            (folder / kind / name / name).mkdir(parents=True)  # so that OpenOOD downloads nothing
        info, train = DATA_INFO[board], lab.benchmark.train.spread(TRAINING_IMAGES)
        self.lists, files = info["id"], distinct_files(train, len(train), folder)
        for group in (info["csid"], info["ood"], info["ood"]["near"], info["ood"]["far"]):
            for entry in group.values():
                if "imglist_path" in entry:
                    self._write(entry, files[:1])
        self._write(self.lists["train"], files, train.labels)
        self._write(self.lists["val"], files[1:2])
        self.config = folder / "postprocessors" / f"{setup.name}.yml"
        self.config.parent.mkdir()
        given = {"name": setup.name, "APS_mode": False, "postprocessor_args": setup.args}
        self.config.write_text(yaml.safe_dump({"postprocessor": given}))
        self.data = suited_to(load_benchmark(board, folder), {"": lab.model})
        classifier = wrap_model(lab.model, self.data)
        self.bare = fit(setup.build(classifier, self.data.context()), self.data.train)
        chosen = setup.assigned(self.bare.options.model_dump())
        self.fitted = openood_diffnb.fit(
            files, lab.spec, chosen, labels=train.labels, normalization=self.data.normalization
        )
        self.fitted.save(folder / "detector")

    def _write(
        self, entry: Any, files: Sequence[Path], labels: Sequence[int] | None = None
    ) -> None:
        start = self.folder / entry["data_dir"]
        pairs = zip(files, labels or [0] * len(files), strict=True)
        lines = (f"{os.path.relpath(path, start)} {y}\n" for path, y in pairs)
        write_text(self.folder / entry["imglist_path"], "".join(lines))

    def interfaces(self, paths: Sequence[Path]) -> dict[str, Callable[[], object]]:
        self._write(self.lists["test"], paths)
        pixels, files = load_benchmark(self.board, self.folder).test.read(), list(map(str, paths))
        self.eval_arguments = [
            "eval",
            f"--id={self.board}",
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

        root, net = str(self.folder), self.lab.model.net
        if self.setup.name in ("msp", "knn"):  # there, these names are OpenOOD's own
            from openood_diffnb.host.postprocessor import DiffusionPostprocessor

            ours = DiffusionPostprocessor(self.setup.name, self.board, self.config.parent)
            Evaluator(net, self.board, root, root, postprocessor=ours).eval_ood(progress=False)
        else:
            Evaluator(net, self.board, root, root, postprocessor_name=self.setup.name).eval_ood(
                progress=False
            )


@experiment()
@click.option(
    "--detector", "sizes", multiple=True, default=DEFAULT, show_default=True, metavar="NAME=IMAGES"
)
@click.option("--board", type=click.Choice(list(boards())), help="Lay the images out as this one.")
def main(lab: Lab, sizes: tuple[str, ...], board: str | None) -> None:
    """Each detector through Python, `diffnb eval`, `diffnb score` and OpenOOD's Evaluator.

    The calls are made in this process, so the time for one image is an interface's set-up; the
    interpreter's start-up is timed apart. Needs OpenOOD.
    """
    openood_diffnb.register()
    pool = lab.benchmark.train
    rows: list[Sequence[object]] = [HEADER]
    for name, _, most in (size.rpartition("=") for size in sizes):
        setup = setup_of(lab, name)
        counts = sorted({1, min(100, int(most)), int(most)})
        times: dict[str, dict[int, float]] = {}
        with tempfile.TemporaryDirectory() as scratch, empty_cache() as cache:
            bench = Workbench(lab, board or lab.identity, setup, Path(scratch))
            files = distinct_files(pool, counts[-1], Path(scratch))
            for count in (1, *counts):  # the first round warms up
                for interface, call in bench.interfaces(files[:count]).items():
                    for kind in (
                        "Scores",
                        *(stage.__name__ for stage in ImageStage.__subclasses__()),
                    ):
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
