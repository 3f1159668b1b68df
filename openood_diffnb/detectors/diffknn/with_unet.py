"""DiffKNN with a probe on a frozen denoiser's activations as the second opinion."""

from typing import Any

import torch
from torch import Tensor

from ...core.files import Tensors, under
from ...data.images import ImageSet
from ..with_denoiser import DiffusionDetector
from .activations import Activations
from .classes import matching_columns
from .opinion import SecondOpinion
from .options import DiffKNNOptions
from .probe import class_evidence, run_probe
from .with_network import NetworkDiffKNN, Opinion


class UNetDiffKNN(NetworkDiffKNN, DiffusionDetector[DiffKNNOptions]):
    needs_labels = True

    def prepare(self) -> None:
        super().prepare()
        self.require_timestep(self.options.timestep)
        activations = Activations(self.denoiser.backbone(), self.options.timestep)
        self.opinion = SecondOpinion(activations, self.probe_recipe(view_share=1))

    @property
    def chunk_size(self) -> int:
        return min(4 * self.denoiser.max_batch, self.classifier.max_chunk)

    def declarations(self) -> dict[str, Any]:
        declared = super().declarations()
        probe = "a probe trained on the in-distribution labels"
        return {**declared, "extra_model": f"{declared['extra_model']} and {probe}"}

    def learn_opinion(self, images: ImageSet, pred: Tensor) -> Tensors:
        state = self.opinion(images)
        del state["held_out_votes"]
        return state | {"columns": matching_columns(pred, torch.tensor(images.labels))}

    def consult(self, pixels: Tensor) -> Opinion:
        texture, content = self.opinion.describe(pixels)
        hidden, logits = run_probe(under("probe", self.state), content)
        return Opinion(texture, content, hidden, class_evidence(logits, self.state["ordinary"]))
