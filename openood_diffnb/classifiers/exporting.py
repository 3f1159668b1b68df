"""From PyTorch to ONNX."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import DiffNBError
from .base import Classifier
from .network import TorchClassifier
from .portable import INPUT, OnnxClassifier


def to_onnx(net: Any, example: Tensor, dynamic: bool = True, **options: Any) -> Any:
    """The graph of a module or an exported program, as a `ModelProto`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    options |= {"input_names": [INPUT], "verbose": False}
    shapes = ({0: torch.export.Dim.DYNAMIC},) if dynamic else None
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(net, (example,), dynamic_shapes=shapes, **options)
    except Exception as error:  # tracing runs the user's code
        raise DiffNBError(f"the classifier cannot be exported to ONNX: {error}") from error
    assert program is not None
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        del part.metadata_props[:]  # stack traces, with the paths and lines of the user's code
        part.doc_string = ""
    return model


class _Graph(nn.Module):
    def __init__(self, classifier: TorchClassifier, names: Sequence[str]) -> None:
        super().__init__()
        self.net, self.watched = classifier.net, classifier.watched
        self.classifier, self.names = classifier, names

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(output.float() for output in self.classifier.run(images, self.names))


def export_classifier(classifier: Classifier, names: Sequence[str]) -> OnnxClassifier:
    """Export the named outputs, normalisation included, and check them against the network's."""
    if isinstance(classifier, OnnxClassifier):
        return classifier
    assert isinstance(classifier, TorchClassifier)
    example = torch.zeros(3, 3, *classifier.shape, device=classifier.device)
    model = to_onnx(_Graph(classifier, names).eval(), example, output_names=list(names))
    portable = OnnxClassifier(model.SerializeToString(), classifier.shape, torch.device("cpu"))
    for ours, theirs in zip(portable.trial(*names), classifier.trial(*names), strict=True):
        if (ours - theirs.cpu()).abs().max() > 1e-2 * theirs.abs().max().item():
            raise DiffNBError("the classifier's ONNX export does not reproduce its outputs")
    return portable
