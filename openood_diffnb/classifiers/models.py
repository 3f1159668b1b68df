"""A user's model as they have it, before it is a classifier."""

import os
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from PIL import Image
from torch import nn

from ..core.errors import DiffNBError
from ..core.execution import pick_device
from ..data.cropping import Shape
from ..data.preprocessing import Pipeline, Preprocessing
from .base import Classifier
from .exporting import to_onnx
from .network import TorchClassifier
from .portable import OnnxClassifier


@dataclass(frozen=True)
class Model:
    """`net` is a module, an exported program or an ONNX `ModelProto`."""

    net: Any
    architecture: str
    origin: str = ""  # where its weights are from
    transform: Callable[[Image.Image], Any] | None = None  # its own, if it says
    as_published: bool = False  # a library's weights, to which that transform is sure to belong

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        if self.transform is None:
            return None
        pipeline = Pipeline(self.transform)
        return Preprocessing(pipeline.normalization, pipeline.as_crop())

    @property
    def is_graph(self) -> bool:
        """Whether its layers are out of a hook's reach, so that it runs as ONNX."""
        return not isinstance(self.net, nn.Module) or isinstance(self.net, torch.fx.GraphModule)

    @cached_property
    def _graph(self) -> Any:
        """The ONNX form of a model that states its input."""
        if not isinstance(self.net, nn.Module | torch.export.ExportedProgram):
            return self.net
        program: Any = self.net
        inputs = [node for node in program.graph.nodes if node.op == "placeholder"]
        if (value := inputs[-1].meta.get("val")) is None:
            return None
        sides = [side if isinstance(side, int) else side.node.hint for side in value.shape]
        dynamic = isinstance(self.net, nn.Module) and not isinstance(value.shape[0], int)
        return to_onnx(self.net, torch.zeros(sides, dtype=value.dtype), dynamic)

    @property
    def shape(self) -> Shape | None:
        """The height and width that a graph is fixed to."""
        if not self.is_graph or not self._graph:
            return None
        from .graphs import input_layout

        return input_layout(self._graph)[2]

    def classifier(
        self,
        preprocessing: Preprocessing,
        batch_size: int | None = None,
        feature_layer: str | None = None,
    ) -> Classifier:
        normalization, shape, device = (
            preprocessing.normalization,
            preprocessing.crop.shape,
            pick_device(),
        )
        if not self.is_graph or not self._graph:
            return TorchClassifier(
                self.net.to(device), normalization, shape, batch_size, feature_layer
            )
        from .graphs import adapt_graph

        if feature_layer:
            raise DiffNBError("--feature-layer needs a PyTorch module, not a graph")
        if self.shape not in (None, shape):
            raise DiffNBError(f"the classifier takes images of {self.shape}, not of {shape}")
        graph = self._graph
        found = OnnxClassifier(
            adapt_graph(graph, normalization, shape, False), shape, device, batch_size
        )
        if found.classes > 1:
            return found
        return OnnxClassifier(
            adapt_graph(graph, normalization, shape, True), shape, device, batch_size
        )


def read_program(path: Path) -> Any:
    """An ONNX or `torch.export` file's model, or None for any other file."""
    members = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    if any(re.search(r"/(custom|opaque)_obj_[^/]*$|/aotinductor/", name) for name in members):
        raise DiffNBError(f"{path} holds pickled objects or machine code, which are never run")
    if any(name.endswith("/constants.pkl") for name in members):
        raise DiffNBError(
            f"{path} is TorchScript, which PyTorch has dropped; export the network with "
            "torch.export or to ONNX"
        )
    try:
        if path.suffix.lower() == ".onnx":
            import onnx

            return onnx.load(path)
        if any(name.endswith("archive_format") for name in members) or path.suffix == ".pt2":
            with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"), path.open("rb") as file:
                return torch.export.load(file)
    except Exception as error:  # each reader has errors of its own
        raise DiffNBError(f"cannot read the model in {path}: {error}") from error
    return None
