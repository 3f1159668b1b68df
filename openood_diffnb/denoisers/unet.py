"""A diffusers UNet as a denoiser."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..core.errors import DiffNBError
from ..core.execution import autocast
from ..core.hashing import digest
from ..diffusion.schedule import Schedule
from ..networks import Card
from .base import Denoiser
from .pipelines import write_pipeline
from .winograd import use_winograd

# Images per pass are limited by the size of the widest activation, in values. A CPU is fastest
# while that fits its cache; on a GPU the limit keeps a pass to a few gigabytes.
CPU_ACTIVATION_BUDGET, GPU_ACTIVATION_BUDGET = 24 * 2**17, 512 * 2**17


class UNetDenoiser(Denoiser):
    """One pass for each image and label. The UNet may predict the noise, v or the image."""

    def __init__(self, unet: Any, scheduler: Any, card: Card, source: str) -> None:
        size, channels = unet.config.sample_size, unet.config.in_channels / card.patch**2
        if size is None or channels not in (1, 3):
            raise DiffNBError(f"the denoiser {source} needs a sample_size, and 1 or 3 channels")
        height, width = (size, size) if isinstance(size, int) else size
        shape = (int(channels), height * card.patch, width * card.patch)
        labels = unet.config.num_class_embeds or 0
        super().__init__(Schedule(scheduler.alphas_cumprod), shape, labels, card, source)
        self.unet, self.scheduler = unet, scheduler

    @property
    def max_batch(self) -> int:
        budget = GPU_ACTIVATION_BUDGET if self.device.type == "cuda" else CPU_ACTIVATION_BUDGET
        places = self.shape[1] * self.shape[2] // self.card.patch**2
        return self.limited(budget // (places * self.unet.conv_in.out_channels))

    @cached_property
    def fingerprint(self) -> str:
        layout = {k: v for k, v in self.unet.config.items() if not k.startswith("_")}
        process = self.scheduler.alphas_cumprod, self.scheduler.config.prediction_type
        return digest(self.state_dict(), layout, self.card.patch, *process, self.precision)

    @property
    def description(self) -> str:
        return f"diffusion denoiser {self.name_and_size}"

    def speed_up(self, compile: bool) -> None:
        nn.Module.to(self, memory_format=torch.channels_last)
        frozen = not any(weight.requires_grad for weight in self.unet.parameters())
        if compile:  # with CUDA graphs, unless gradients have to outlive a pass
            self.unet.compile(mode="reduce-overhead" if frozen else "default")
        elif frozen and self.suits_winograd:
            use_winograd(self.unet)

    def backbone(self) -> Self:
        return self

    def save(self, folder: Path) -> dict[str, Any]:
        write_pipeline(self.unet, self.scheduler, folder)
        return {}

    def predict(self, x: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        x, times = (part.repeat_interleave(labels.shape[1], 0) for part in (x, times))
        (outputs,) = self.in_batches(self._pass, x, times, labels.flatten())
        return self.as_noise(outputs, x, times).unflatten(0, labels.shape)

    def in_batches(self, work: Callable[..., list[Tensor]], *columns: Tensor) -> list[Tensor]:
        """In training, the loop has split the batch already."""
        return work(*columns) if self.training else self.batching.map(work, *columns)

    def _pass(self, x: Tensor, times: Tensor, labels: Tensor) -> list[Tensor]:
        with autocast(x.device, self.precision):
            return [self.as_image(self.unet(*self.unet_inputs(x, times, labels)).sample)]

    def unet_inputs(
        self, x: Tensor, times: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        config = self.unet.config
        if config.time_embedding_type == "learned":
            times = times.round().long()
        condition = labels if self.unet.class_embedding is not None else None
        if config.class_embed_type == "identity":
            condition = x.new_zeros(len(x), self.unet.time_embedding.linear_2.out_features)
        patches = F.pixel_unshuffle(x, self.card.patch)
        return patches.contiguous(memory_format=torch.channels_last), times, condition

    def as_image(self, output: Tensor) -> Tensor:
        """A copy of the UNet's output in the image's shape, without any predicted variance."""
        return F.pixel_shuffle(output.float(), self.card.patch)[:, : self.shape[0]]

    def as_noise(self, output: Tensor, x: Tensor, times: Tensor) -> Tensor:
        target = self.scheduler.config.prediction_type
        if target == "epsilon":
            return output
        signal, spread = self.schedule.scales(times, output)
        if target == "v_prediction":
            return signal * output + spread * x
        return (x - signal * output) / spread

    def training_losses(
        self, x: Tensor, noise: Tensor, times: Tensor, labels: Tensor, unlabelled: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each example's mean squared error, and the loss to minimise.

        The examples marked `unlabelled` are the ones that teach "no class".
        """
        noisy = self.schedule.add_noise(x, noise, times)
        predicted = self(noisy, times, torch.where(unlabelled, self.no_class(x), labels))
        errors = self.squared_errors(predicted, noise, times)
        return errors, errors

    def squared_errors(self, predicted: Tensor, noise: Tensor, times: Tensor) -> Tensor:
        """Of the noise, or of v for a UNet that predicts v (Salimans and Ho 2022)."""
        error = predicted - noise
        if self.scheduler.config.prediction_type == "v_prediction":
            error = error / self.schedule.scales(times, error)[0]
        return error.square().mean((1, 2, 3))
