"""What the diffusion detectors share: choosing, loading and checking the denoiser."""

from typing import Any, NoReturn, TypeVar

from pydantic import Field

from ..config import Options
from ..diffusion.denoiser import Denoiser, Precision
from ..diffusion.loading import PUBLIC_CIFAR10, load_denoiser
from ..errors import DiffNBError
from ..runtime import log
from .base import Detector


class DenoiserOptions(Options):
    denoiser: str = Field(min_length=1)
    resize: bool
    precision: Precision
    compile: bool
    seed: int = Field(ge=0, lt=2**32)


OptionsT = TypeVar("OptionsT", bound=DenoiserOptions)


class DiffusionDetector(Detector[OptionsT]):
    denoiser: Denoiser
    _loaded: tuple[Any, ...] = ()

    @property
    def needs_classes(self) -> bool:
        return False

    def prepare(self) -> None:
        super().prepare()
        options, size = self.options, self.classifier.size
        wanted = (
            self._denoiser_source(),
            self.classifier.device,
            options.precision,
            options.compile,
        )
        if wanted != self._loaded:
            self.denoiser, self._loaded = load_denoiser(*wanted), wanted
            if self.saw_ood_data:
                log.warning(
                    "%s was trained on CIFAR-10, an OOD set of this benchmark: the figures are a "
                    "sanity check, not a result",
                    PUBLIC_CIFAR10,
                )
        source, (_, height, width) = self.denoiser.source, self.denoiser.shape
        if (height, width) != (size, size) and not options.resize:
            raise DiffNBError(
                f"the denoiser {source} has the wrong size: it takes {height} × {width} images, "
                f"and these are {size} × {size}. If that is intended, --set resize=true."
            )
        if self.needs_classes and not self.denoiser.label_count:
            self._ask_for_denoiser(f"this needs a class-conditional denoiser, and {source} is not")

    def _denoiser_source(self) -> str:
        if self.options.denoiser != "auto":
            return self.options.denoiser
        if self.needs_classes:
            self._ask_for_denoiser("this needs a class-conditional denoiser, and none is set")
        if self.data.name != "cifar10":
            self._ask_for_denoiser(
                "this needs a denoiser of your in-distribution images: one that has seen an OOD "
                f"set makes the result invalid ({PUBLIC_CIFAR10} suits CIFAR-10 only)"
            )
        return PUBLIC_CIFAR10

    def _ask_for_denoiser(self, reason: str) -> NoReturn:
        start = f" --config addon_lowrank --set pretrained={PUBLIC_CIFAR10}"
        recipe = start if self.data.name == "cifar10" else ""
        raise DiffNBError(
            f"{reason}. Train one with\n"
            f"    diffnb train {self.data.train_arguments}{recipe} --out runs/denoiser\n"
            "and then set the option denoiser=runs/denoiser."
        )

    def require_timestep(self, timestep: int) -> None:
        if timestep > self.denoiser.schedule.last:
            raise DiffNBError(
                f"timestep {timestep} is past the denoiser's last, {self.denoiser.schedule.last}"
            )

    @property
    def saw_ood_data(self) -> bool:
        base = self.denoiser.card.training.get("recipe", {}).get("pretrained")
        return self.data.name == "cifar100" and PUBLIC_CIFAR10 in (self.denoiser.source, base)

    def models(self) -> dict[str, str]:
        return {**super().models(), "denoiser": self.denoiser.fingerprint}

    def declarations(self) -> dict[str, Any]:
        millions = sum(weight.numel() for weight in self.denoiser.parameters()) / 1e6
        return {
            "outlier_data": self.denoiser.card.outlier_data or self.saw_ood_data,
            "extra_model": f"diffusion denoiser ({millions:.1f} M parameters)",
        }
