"""A diffusers UNet as a noise predictor, with classifier-free guidance."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from ..errors import DiffNBError
from ..hashing import digest
from ..images import resize, to_pixels
from .head import ClassHead
from .samplers import NoisePredictor
from .schedule import Schedule, Time
from .taps import tapped
from .winograd import use_winograd

Precision = Literal["fp32", "fp16", "bf16"]
# Images per pass are limited by the size of the widest activation, in values. A CPU is fastest
# while that fits its cache; on a GPU the limit keeps a pass to a few gigabytes.
CPU_ACTIVATION_BUDGET, GPU_ACTIVATION_BUDGET = 24 * 2**17, 512 * 2**17


@dataclass(frozen=True)
class Card:
    """What is known about how a denoiser was trained."""

    classes: int | None = None  # None if it came from elsewhere; 0 if unconditional
    no_class_trained: bool = True
    outlier_data: bool = False
    patch: int = 1  # the UNet sees squares of this many pixels a side as channels
    training: dict[str, Any] = field(default_factory=dict)


class Denoiser(nn.Module):
    """Predicts the noise in images scaled to [-1, 1]. The last label stands for "no class"."""

    def __init__(
        self, unet: Any, scheduler: Any, card: Card, source: str, head: ClassHead | None = None
    ) -> None:
        super().__init__()
        self.unet, self.scheduler, self.head = unet, scheduler, head
        self.card, self.source = card, source
        self.schedule = Schedule(scheduler.alphas_cumprod)
        size = unet.config.sample_size
        channels = unet.config.in_channels // card.patch**2
        if size is None or channels not in (1, 3):
            raise DiffNBError(f"the denoiser {source} needs a sample_size, and 1 or 3 channels")
        height, width = (size, size) if isinstance(size, int) else size
        self.shape: tuple[int, int, int] = (channels, height * card.patch, width * card.patch)
        self.label_count: int = head.label_count if head else unet.config.num_class_embeds or 0
        self.precision: Precision = "fp32"
        self.passes = 0  # images sent through the whole UNet so far

    @property
    def device(self) -> torch.device:
        return self.unet.conv_in.weight.device

    @property
    def max_batch(self) -> int:
        budget = GPU_ACTIVATION_BUDGET if self.device.type == "cuda" else CPU_ACTIVATION_BUDGET
        places = self.shape[1] * self.shape[2] // self.card.patch**2
        return max(1, budget // (places * self.unet.conv_in.out_channels))

    @cached_property
    def fingerprint(self) -> str:
        layout = {k: v for k, v in self.unet.config.items() if not k.startswith("_")}
        target = self.scheduler.config.prediction_type
        return digest(self.state_dict(), layout, self.scheduler.alphas_cumprod, target)

    def freeze(
        self, device: torch.device, precision: Precision = "fp32", compile: bool = False
    ) -> Self:
        """Prepare for inference on `device`."""
        if precision != "fp32" and device.type != "cuda":
            raise DiffNBError(f"precision={precision} needs a CUDA device; this is {device}")
        self.precision = precision
        self.eval().requires_grad_(False).to(device)
        self.speed_up(frozen_unet=True, compile=compile)
        return self

    def speed_up(self, frozen_unet: bool, compile: bool) -> None:
        nn.Module.to(self, memory_format=torch.channels_last)
        if frozen_unet and not compile and self.device.type == "cpu":
            use_winograd(self.unet)
        if compile:  # with CUDA graphs, unless gradients have to outlive a pass
            self.unet.compile(mode="reduce-overhead" if frozen_unet else "default")

    def encode(self, pixels: Tensor) -> Tensor:
        """uint8 RGB images of any size to the denoiser's input."""
        x = resize(pixels.to(self.device) / 127.5 - 1, self.shape[1:])
        return x.mean(1, keepdim=True) if self.shape[0] == 1 else x

    @staticmethod
    def decode(x: Tensor) -> Tensor:
        return to_pixels((x + 1) / 2).expand(-1, 3, -1, -1).cpu()

    def as_seen(self, pixels: Tensor) -> Tensor:
        """uint8 RGB images at the denoiser's size, and grey if it has one channel."""
        return self.decode(self.encode(pixels))

    def forward(self, x: Tensor, t: Time, labels: Tensor | None = None) -> Tensor:
        """eps(x_t, t, y). Labels of shape N × K give K predictions per image: N × K × C × H × W."""
        times = torch.as_tensor(t, dtype=torch.float32).to(x.device).expand(len(x))
        if labels is None:
            labels = x.new_full((len(x),), self.label_count - 1, dtype=torch.long)
        table = labels.view(len(x), -1)
        if self.head is None:  # one pass per label; a class head shares the pass between them
            x, times = (part.repeat_interleave(table.shape[1], 0) for part in (x, times))
            table = table.reshape(-1, 1)
        pieces = zip(*(part.split(self.max_batch) for part in (x, times, table)), strict=True)
        return torch.cat([self._pass(*piece) for piece in pieces]).view(*labels.shape, *x.shape[1:])

    def _pass(self, x: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        self.passes += len(x)
        with tapped(ClassHead.taps(self.unet) if self.head else []) as activations:
            output = self.run_unet(x, times, labels[:, 0], eager=self.head is not None)
        output = output[:, None, : self.shape[0]].float()
        if self.head is not None:
            output = output + self.head([a.float() for a in activations], times, labels)
        target = self.scheduler.config.prediction_type
        if target == "epsilon":
            return output
        signal, spread = self.schedule.scales(times, output)
        if target == "v_prediction":
            return signal * output + spread * x[:, None]
        return (x[:, None] - signal * output) / spread

    def run_unet(self, x: Tensor, times: Tensor, labels: Tensor, eager: bool = False) -> Tensor:
        """The bare UNet's output. `eager` bypasses compilation, which would miss our hooks."""
        config = self.unet.config
        if config.time_embedding_type == "learned":
            times = times.round().long()
        condition = labels if self.unet.class_embedding is not None else None
        if config.class_embed_type == "identity":
            condition = x.new_zeros(len(x), self.unet.time_embedding.linear_2.out_features)
        dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(self.precision)
        network = self.unet.forward if eager else self.unet
        x = nn.functional.pixel_unshuffle(x, self.card.patch)
        x = x.contiguous(memory_format=torch.channels_last)
        with torch.autocast(x.device.type, dtype) if dtype else nullcontext():
            output = network(x, times, condition).sample
        return nn.functional.pixel_shuffle(output.float(), self.card.patch)

    def predictor(
        self, labels: Tensor | None = None, guidance: float = 0, unguided_below: float = 0
    ) -> NoisePredictor:
        """(1 + w) eps(x_t, y) - w eps(x_t, none) (DiffNB, Eq. 4), both halves in one batch.

        Below the timestep `unguided_below`, w is 0 and the second half is not computed.
        """

        def predict(x: Tensor, t: Time) -> Tensor:
            guided = torch.as_tensor(t) >= unguided_below
            if labels is None or not guidance or not guided.any():
                return self(x, t, labels)
            both = torch.stack([labels, torch.full_like(labels, self.label_count - 1)], 1)
            conditional, unconditional = self(x, t, both).unbind(1)
            weight = (guidance * guided).to(x).view(-1, 1, 1, 1)
            return conditional + weight * (conditional - unconditional)

        return predict

    def require_classes(self, classes: int, with_no_class: bool) -> None:
        """Check that the labels are the `classes` classes, and "no class" if that is needed."""
        known = self.card.classes
        counts: Sequence[int] = [known] if known else [self.label_count - 1, self.label_count]
        if classes not in counts:
            raise DiffNBError(
                f"the denoiser {self.source} has {counts[0]} classes, but {classes} are needed"
            )
        if with_no_class and (self.label_count == classes or not self.card.no_class_trained):
            raise DiffNBError(
                f"the denoiser {self.source} was not trained with a 'no class' label, which "
                "guidance and unconditional denoising need; use a class and guidance=0"
            )
