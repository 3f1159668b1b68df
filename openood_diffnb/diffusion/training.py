"""Training a denoiser, with exact resume, on one process or several."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from ..errors import DiffNBError
from ..images import ImageSet, save_grid
from ..optimisation import SAVE_SECONDS, optimizer_tensors, restore_optimizer, set_learning_rate
from ..runtime import gather, is_main, log, on_main, pick_device, progress, rank, world_size
from ..storage import (
    check_format,
    prefixed,
    read_tensors,
    remove_leftovers,
    under,
    write_tensors,
    write_text,
)
from .denoiser import Denoiser
from .examples import Examples
from .generation import sample
from .loading import digest_of_weights, read_denoiser, save_denoiser, trainable
from .recipe import Recipe, build_denoiser

STATE_FORMAT = 1
STATE_FILE = "training_state.safetensors"
OUTPUTS = ("*.json", "*.safetensors", "unet", "scheduler", "samples", "log.csv")
CPU_MICRO_BATCH_FACTOR = 4  # gradients accumulate over pieces of this many `max_batch`es


class Training:
    """Minimises |eps - eps(x_t, t, y)|^2 (Ho et al. 2020, Eq. 14), saving the EMA weights to `out`.

    All randomness comes from the seed and the step, so a run that resumes from the saved state
    repeats exactly what an unbroken run does.
    """

    def __init__(
        self, denoiser: Denoiser, recipe: Recipe, train: ImageSet, val: ImageSet, out: Path
    ) -> None:
        from accelerate import Accelerator
        from diffusers.training_utils import EMAModel

        self.denoiser, self.recipe, self.out = denoiser, recipe, out
        if not (out / STATE_FILE).exists() and any(any(out.glob(name)) for name in OUTPUTS):
            raise DiffNBError(f"{out} holds files that training would overwrite; choose another")
        device = pick_device()
        precision = self._precision(device)
        self.accelerator = Accelerator(mixed_precision=precision, cpu=device.type == "cpu")
        denoiser.to(device).speed_up(frozen_unet=recipe.addon == "head", compile=recipe.compile)
        self.weights = trainable(denoiser)
        optimizer = torch.optim.AdamW(
            self.weights.values(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
        )
        self.model, self.optimizer = self.accelerator.prepare(denoiser, optimizer)
        self.ema = EMAModel(self.weights.values(), decay=recipe.ema, foreach=True)
        self.examples = Examples(train, recipe, denoiser)
        self.validation = Examples(val.spread(recipe.validation_images), recipe, denoiser).fixed()
        self.addon = self._describe_addon()
        self.step = 0
        self.history: list[dict[str, float]] = []
        self.seconds = 0.0
        if on_main((out / STATE_FILE).exists):
            self._resume()

    def _precision(self, device: torch.device) -> str:
        if self.recipe.precision == "auto" and device.type == "cuda":
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        if self.recipe.precision == "auto" and torch.cpu._is_avx512_bf16_supported():
            return "bf16"
        return {"auto": "no", "fp32": "no"}.get(self.recipe.precision, self.recipe.precision)

    def _describe_addon(self) -> dict[str, Any] | None:
        if self.recipe.addon == "none":
            return None
        base = Path(self.recipe.pretrained).expanduser()
        return {
            "kind": self.recipe.addon,
            "size": self.recipe.addon_size,
            "base": str(base.resolve()) if base.exists() else self.recipe.pretrained,
            "base_weights": digest_of_weights(read_denoiser(self.recipe.pretrained)),
        }

    def run(self, until: int | None = None) -> float:
        """Train to step `until` (the recipe's last by default), or until the time budget is spent.

        Returns the mean training loss of this call, or NaN if there was nothing left to do.
        """
        until = self.recipe.steps if until is None else until
        budget = self.recipe.minutes * 60 or math.inf
        losses: list[float] = []
        start = saved = time.monotonic()
        earlier = self.seconds
        with self._exclusive(), progress("Training", until, "step", initial=self.step) as bar:
            out_of_time = False
            while self.step < until and not out_of_time:
                losses.append(self.train_step())
                now = time.monotonic()
                self.seconds = earlier + now - start
                out_of_time = gather(now - start > budget)[0]
                if self.step % self.recipe.validate_every == 0 and self.step < until:
                    self._publish()
                if now - saved > SAVE_SECONDS:
                    self._save_state()
                    saved = time.monotonic()
                bar.set_postfix(loss=f"{losses[-1]:.4f}", refresh=False)
                bar.update()
            self._publish()
        return sum(losses) / len(losses) if losses else math.nan

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        self.out.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.out / ".lock", timeout=0) if is_main() else nullcontext():
                on_main(lambda: remove_leftovers(self.out))
                yield
        except Timeout as error:
            raise DiffNBError(f"another run is training into {self.out}") from error

    def train_step(self) -> float:
        recipe = self.recipe
        if recipe.batch_size < world_size():
            raise DiffNBError(f"batch_size must be at least the {world_size()} processes")
        self.denoiser.train()
        self.denoiser.unet.train(recipe.addon != "head")
        torch.manual_seed(hash((recipe.seed, self.step, rank())) % 2**32)  # for dropout
        batch = self.examples.batch(self.step)[rank() :: world_size()]
        size = self.denoiser.max_batch * (
            CPU_MICRO_BATCH_FACTOR if self.denoiser.device.type == "cpu" else 1
        )
        total = 0.0
        for first in range(0, len(batch), size):
            last = first + size >= len(batch)
            with nullcontext() if last else self.accelerator.no_sync(self.model):
                error, loss = batch[first : first + size].losses(self.denoiser, self.model)
                # Gradients are averaged over processes, whose shares may differ in size.
                self.accelerator.backward(loss * world_size() / recipe.batch_size)
            total += error.item()
        if not math.isfinite(total):
            raise DiffNBError(f"the loss is not finite at step {self.step}; try a lower lr")
        self.accelerator.clip_grad_norm_(self.weights.values(), recipe.clip)
        cosine_steps = recipe.steps if recipe.cosine else None
        set_learning_rate(self.optimizer, recipe.lr, self.step, recipe.warmup, cosine_steps)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.ema.step(self.weights.values())
        self.step += 1
        return total / len(batch)

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        self.ema.store(self.weights.values())
        self.ema.copy_to(self.weights.values())
        self.denoiser.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.ema.restore(self.weights.values())

    def _publish(self) -> None:
        """Validate the EMA weights, and write them, a sample grid, the log and the state."""
        if not is_main():
            return
        with self._averaged():
            loss = self.validation.errors(self.denoiser).mean().item()
        earlier = [row for row in self.history if row["step"] < self.step]
        self.history = [*earlier, {"step": self.step, "validation_loss": loss}]
        log.info("Step %d: validation loss %.5f", self.step, loss)
        if not (self.out / STATE_FILE).exists():  # it marks the folder as ours
            self._save_state()
        with self._averaged():
            if not self.recipe.keep_best or all(loss <= r["validation_loss"] for r in earlier):
                self._save_denoiser(loss)
            if count := self.recipe.grid_images:
                grid = sample(
                    self.denoiser, count, range(self.denoiser.card.classes or 0), steps=20
                )
                save_grid(grid, self.out / "samples" / f"step{self.step:07d}.png", columns=8)
        rows = (f"{row['step']},{row['validation_loss']:.6f}\n" for row in self.history)
        write_text(self.out / "log.csv", "step,validation_loss\n" + "".join(rows))
        self._save_state()

    def _save_denoiser(self, validation_loss: float) -> None:
        facts = {
            "recipe": self.recipe.model_dump(),
            "steps": self.step,
            "seconds": round(self.seconds),
            "images": len(self.examples.pixels),
            "validation_loss": validation_loss,
        }
        self.denoiser.card = replace(self.denoiser.card, training=facts)
        save_denoiser(self.denoiser, self.out, self.addon)

    def _save_state(self) -> None:
        if not is_main():
            return
        scaler = self.accelerator.scaler
        notes = {
            "format": STATE_FORMAT,
            "recipe": self.recipe.identity(),
            "data": self.examples.fingerprint,
            "step": self.step,
            "seconds": self.seconds,
            "history": self.history,
            "scaler": scaler.state_dict() if scaler else None,
        }
        tensors = {
            **prefixed("weights", self.weights),
            **prefixed("ema", dict(zip(self.weights, self.ema.shadow_params, strict=True))),
            **prefixed("optimizer", optimizer_tensors(self.optimizer)),
        }
        write_tensors(self.out / STATE_FILE, tensors, notes)

    def _resume(self) -> None:
        path = self.out / STATE_FILE
        tensors, notes = on_main(lambda: read_tensors(path))
        check_format(notes, STATE_FORMAT, path)
        wanted = self.recipe.identity()
        changed = [f"{k}={v}" for k, v in notes["recipe"].items() if wanted[k] != v]
        if changed or notes["data"] != self.examples.fingerprint:
            raise DiffNBError(
                f"{self.out} was trained with {', '.join(changed) or 'other images'}; use the "
                "same to continue it, or another --out"
            )
        self.step, self.seconds, self.history = notes["step"], notes["seconds"], notes["history"]
        self.denoiser.load_state_dict(under("weights", tensors), strict=False)
        for name, average in zip(self.weights, self.ema.shadow_params, strict=True):
            average.copy_(tensors[f"ema.{name}"])
        self.ema.optimization_step = self.step
        restore_optimizer(self.optimizer, under("optimizer", tensors))
        if notes["scaler"] and self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(notes["scaler"])
        log.info("Resuming from step %d", self.step)


def train_denoiser(
    recipe: Recipe, train: ImageSet, val: ImageSet, classes: int, size: int | None, out: Path
) -> Training:
    """Train a denoiser into `out`, or continue the run that is there."""
    training = Training(build_denoiser(recipe, classes, size), recipe, train, val, out)
    training.run()
    return training
