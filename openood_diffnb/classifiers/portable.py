"""A classifier as an ONNX graph, which loads anywhere without its code and without pickles."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..core.errors import DiffNBError
from ..core.hashing import digest
from ..core.processes import log, tell
from ..data.cropping import Size
from .base import Classifier, MissingOutput

INPUT = "images"


class OnnxClassifier(Classifier):
    """The graph takes RGB `images` in [0, 1], and its outputs have our names."""

    def __init__(
        self, graph: bytes, size: Size, device: torch.device, batch_size: int | None = None
    ) -> None:
        super().__init__(size, device, batch_size)
        self.graph, self._session = graph, _open_session(graph, device)
        self._names = [output.name for output in self._session.get_outputs()]
        count = self._session.get_inputs()[0].shape[0]
        self._fixed_batch = count if isinstance(count, int) else None

    def run(self, images: Tensor, names: Sequence[str]) -> Sequence[Tensor]:
        if missing := set(names) - set(self._names):
            raise MissingOutput.of(min(missing), self._names)
        count, size = len(images), self._fixed_batch or len(images)
        images = images.cpu()
        whole = images[torch.arange(count + -count % size) % count] if count % size else images
        results = [self._pass(piece, names) for piece in whole.split(size)]
        return [torch.cat(column)[:count].to(self.device) for column in zip(*results, strict=True)]

    def _pass(self, images: Tensor, names: Sequence[str]) -> list[Tensor]:
        try:
            outputs = self._session.run(list(names), {INPUT: images.contiguous().numpy()})
        except Exception as error:  # ONNX Runtime's errors share no base class
            kind = torch.OutOfMemoryError if "allocate memory" in str(error) else DiffNBError
            raise kind(f"the classifier's ONNX graph failed: {error}") from error
        return list(map(torch.from_numpy, outputs))

    def fingerprint(self, names: Sequence[str]) -> str:
        return digest(self.graph, self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.graph, self.shape, self.device, self.batch_size)


def _open_session(graph: bytes, device: torch.device) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.log_severity_level = 4
    # Threads that spin while they wait would take the cores from the rest of the detector.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        number = torch.cuda.current_device() if device.index is None else device.index
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": number}))
    try:
        session = onnxruntime.InferenceSession(graph, settings, providers)
    except Exception as error:
        raise DiffNBError(f"cannot load the classifier's ONNX graph: {error}") from error
    if "CUDAExecutionProvider" in session.get_providers():
        tell("The classifier's ONNX graph runs on %s", device)
    elif device.type != "cpu":
        advice = "; install onnxruntime-gpu in place of onnxruntime" * (device.type == "cuda")
        log.warning("The classifier's ONNX graph runs on the CPU, not on %s%s", device, advice)
    return session
