from typing import Any

import click
import numpy as np

from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.data.images import ImageSet
from openood_diffnb.report.plots import draw_histograms, draw_roc, panels
from openood_diffnb.training.recipe import load_recipe
from openood_diffnb.training.starting import train_network

from ..lab import Lab, experiment


@experiment(limit=5000)
@click.option("--one-class", type=click.IntRange(0), default=0, show_default=True)
@click.option("--unseen", type=int, multiple=True, help="Also train without these classes.")
@click.option("--config", "configs", multiple=True, help="Recipes to apply after `poster`.")
def main(lab: Lab, one_class: int, unseen: tuple[int, ...], configs: tuple[str, ...]) -> None:
    """The poster: one class against a trained "other" class, and its unconditional baseline.

    `--set` changes the training recipe. Checkpoints are selected by validation loss.
    """
    limit, lab.limit = lab.limit or 1, None  # it applies once the test set is split by class
    benchmark = lab.benchmark
    dataset, test = benchmark.dataset, benchmark.test
    rest = [label for label in range(dataset.num_classes) if label != one_class]
    held_out = f"classes {', '.join(map(str, unseen))}"

    def of_classes(classes: list[int]) -> ImageSet:
        return test.select(np.flatnonzero(np.isin(test.require_labels(), classes)).tolist())

    external = {name: s for name, s in benchmark.test_sets.items() if name != benchmark.name}
    sets = {
        f"class {one_class}": of_classes([one_class]),
        "the rest": of_classes(rest),
        **({held_out: of_classes(list(unseen))} if unseen else {}),
        **external,
    }
    sets = {name: images.spread(limit) for name, images in sets.items()}
    variants: dict[str, dict[str, Any]] = {
        "conditional (outlier data)": {},
        "unconditional": {"conditional": False},
        **({f"without {held_out} (outlier data)": {"held_out": list(unseen)}} if unseen else {}),
    }
    protocol = {"one_class": one_class, "label_dropout": 0, "balanced": True, "keep_best": True}
    figure, axes = panels(1, 1 + len(variants), 3.9, 3.4)
    rows: list[list[object]] = [["AUROC", *list(sets)[1:]]]
    for number, (name, changes) in enumerate(variants.items(), 1):
        recipe = load_recipe(["poster", *configs], {**lab.assignments, **protocol, **changes})
        folder = lab.out / f"poster-class{one_class}-{number}"
        train_network(
            recipe, benchmark.train, benchmark.val, dataset.num_classes, dataset.image_size, folder
        )
        score = "binary" if recipe.conditional else "unconditional"
        detector = lab.detector(
            "condrecon_poster", denoiser=str(folder), score=score, compile=False
        )
        inside, others, *outside = lab.confs(detector, sets).values()
        rows.append([name, *(auroc(inside, conf) for conf in (others, *outside))])
        draw_roc(axes[0, 0], [(inside, conf) for conf in (others, *outside)], name)
        xlabel = "error as the class − error as other" if recipe.conditional else "error"
        draw_histograms(
            axes[0, number], {f"class {one_class}": -inside, "the rest": -others}, xlabel
        )
        axes[0, number].set_title(name, fontsize=10)
        axes[0, number].locator_params("x", nbins=5)
    axes[0, 0].set_title("mean ± 1 s.d. over the OOD sets", fontsize=10)
    axes[0, 0].legend(fontsize=7, frameon=False, loc="lower right")
    lab.report(rows, figure, sets)
