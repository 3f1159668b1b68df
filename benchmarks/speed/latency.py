import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import openood_diffnb

from ..lab import Lab, experiment, seconds

WARM_UP = 3


@experiment(limit=200)
@torch.no_grad()
def main(lab: Lab) -> None:
    """Milliseconds for one JPEG at a time: the default detector beside a model's own pipeline."""
    model, train, test = lab.model, lab.benchmark.train, lab.benchmark.test
    assert model.transform is not None, "this needs a timm or transformers model"
    paths = [str(train.source(row)) for row in range(len(train))]
    fitted = openood_diffnb.fit(paths, model, labels=train.labels)
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(folder)
        loaded = openood_diffnb.load(folder)
    logits, features = fitted.detector.classifier.trial("logits", "feature")

    def bare(data: bytes) -> None:
        assert model.transform is not None
        x = model.transform(Image.open(io.BytesIO(data)).convert("RGB"))[None]
        model.net(x.to(logits.device)).argmax().item()

    calls: dict[str, Callable[[bytes], object]] = {
        "the classifier and its transform": bare,
        "fitted detector": fitted.score,
        "saved detector": loaded.score,
        "given logits and features": lambda _: loaded.score(logits=logits[0], features=features[0]),
    }
    files = [Path(str(test.source(row))).read_bytes() for row in range(len(test))]
    # In turn for each image, so that a slow spell of the machine touches all alike.
    times = [
        [seconds(partial(call, data)) for call in calls.values()]
        for data in files[:WARM_UP] + files
    ]
    figures = 1000 * np.percentile(times[WARM_UP:], [50, 99], axis=0).T
    rows = [
        [name, *row, row[0] / figures[0, 0]]
        for name, row in zip(calls, figures.tolist(), strict=True)
    ]
    header = ["", "median, ms", "99th percentile, ms", "median over the classifier's"]
    lab.report([header, *rows], sets={"train": train, "scored": test})
