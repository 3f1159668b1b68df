"""A classifier as an ONNX graph, which loads anywhere without its code and without pickles."""

import logging
import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import DiffNBError
from ..core.hashing import digest
from .base import Classifier
from .network import TorchClassifier


class OnnxClassifier(Classifier):
    def __init__(self, graph: bytes, size: int, device: torch.device) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        self.graph, self.size, self.device = graph, size, device
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        settings.log_severity_level = 3
        # Threads that spin while they wait would take the cores from the denoiser.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        wanted = ["CUDAExecutionProvider"] * (device.type == "cuda") + ["CPUExecutionProvider"]
        providers = [name for name in wanted if name in onnxruntime.get_available_providers()]
        try:
            self._session = onnxruntime.InferenceSession(graph, settings, providers)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise DiffNBError(f"cannot load the classifier's ONNX graph: {error}") from error

    def run(self, images: Tensor, names: Sequence[str]) -> Sequence[Tensor]:
        outputs = self._session.run(list(names), {"images": images.cpu().contiguous().numpy()})
        return [torch.from_numpy(output).to(self.device) for output in outputs]

    def fingerprint(self, names: Sequence[str]) -> str:
        return digest(self.graph, self.size)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.graph, self.size, self.device)


class _Graph(nn.Module):
    def __init__(self, classifier: TorchClassifier, names: Sequence[str]) -> None:
        super().__init__()
        self.net, self.levels = classifier.net, classifier.levels
        self.classifier, self.names = classifier, names

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.classifier.run(images, self.names))


def export_classifier(classifier: Classifier, names: Sequence[str]) -> OnnxClassifier:
    """Export the named outputs, normalisation included, and check them against the network's."""
    if isinstance(classifier, OnnxClassifier):
        return classifier
    assert isinstance(classifier, TorchClassifier)
    example = torch.zeros(3, 3, classifier.size, classifier.size, device=classifier.device)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Graph(classifier, names).eval(),
                (example,),
                input_names=["images"],
                output_names=list(names),
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                verbose=False,
            )
        assert program is not None
        model = program.model_proto
        for part in (model.graph, *model.graph.node, *model.graph.value_info):
            del part.metadata_props[:]  # stack traces, with the paths and lines of the user's code
        graph = model.SerializeToString()
    except Exception as error:  # tracing runs the user's code
        raise DiffNBError(
            f"the classifier cannot be exported to ONNX, which a saved detector needs: {error}"
        ) from error
    portable = OnnxClassifier(graph, classifier.size, classifier.device)
    for ours, theirs in zip(portable.trial(*names), classifier.trial(*names), strict=True):
        if (ours - theirs).abs().max() > 1e-2 * theirs.abs().max():
            raise DiffNBError("the classifier's ONNX export does not reproduce its outputs")
    return portable
