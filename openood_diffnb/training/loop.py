"""The training loop, with exact resume, on one process or several."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch.nn.parallel import DistributedDataParallel

from ..core.batching import Batching
from ..core.destinations import Destination
from ..core.errors import DiffNBError
from ..core.execution import autocast, fastest_precision, pick_device
from ..core.files import Tensors, prefixed, read_json, under, write_json, write_tensors, write_text
from ..core.processes import gather, is_main, on_main, progress, rank, tell, world_size
from ..data.images import ImageSet
from ..denoisers.addon import trainable
from ..networks import Network
from . import folder
from .examples import Batch, Examples, Objective
from .optimisation import SAVE_SECONDS, optimizer_tensors, restore_optimizer, set_learning_rate
from .recipe import Optimisation

TIMED_STEPS = 3  # after the first, which may compile
CPU_MICRO_BATCH_FACTOR = 4  # gradients accumulate over pieces of this many `max_batch`es


class Training[NetworkT: Network, RecipeT: Optimisation](ABC):
    """Minimises an objective, saving the EMA weights to `out`.

    All randomness comes from the seed and the step, so a run that resumes from the saved state
    repeats exactly what an unbroken run does.
    """

    card_file: ClassVar[str]

    def __init__(
        self,
        network: NetworkT,
        recipe: RecipeT,
        train: ImageSet,
        val: ImageSet,
        out: Path,
        batch_size: int | None = None,
    ) -> None:
        from diffusers.training_utils import EMAModel

        self.network, self.recipe, self.out = network, recipe, out
        device, network.batch_size = pick_device(), batch_size
        if recipe.batch_size < world_size():
            raise DiffNBError(f"batch_size must be at least the {world_size()} processes")
        with self._claimed():  # refused before the images are read
            network.to(device).speed_up(recipe.compile)
        factor = CPU_MICRO_BATCH_FACTOR if device.type == "cpu" else 1
        self.batching = Batching(network.limited(factor * network.max_batch), device)
        self.precision = (
            fastest_precision(device) if recipe.precision == "auto" else recipe.precision
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        self.weights = trainable(network)
        self.optimizer = self._optimizer()
        self.objective = self._objective()
        self.model: Any = self.objective
        if world_size() > 1:
            self.model = DistributedDataParallel(self.model)
        self.ema = EMAModel(self.weights.values(), decay=recipe.ema, foreach=True)
        self.examples = self._examples(train)
        self.validation = self._examples(val.spread(recipe.validation_images)).fixed()
        self.fingerprint = self.examples.fingerprint
        self.step = 0
        self.history: list[dict[str, float]] = []
        self.seconds = 0.0
        self._announced = False
        if on_main((out / folder.STATE_FILE).exists):
            self._resume()

    @property
    def kind(self) -> str:
        return "denoiser"

    @abstractmethod
    def _objective(self) -> Objective: ...

    @abstractmethod
    def _examples(self, images: ImageSet) -> Examples: ...

    def _optimizer(self) -> torch.optim.Optimizer:
        lr, decay = self.recipe.lr, self.recipe.weight_decay
        return torch.optim.AdamW(self.weights.values(), lr, weight_decay=decay, fused=True)

    def _write(self, scratch: Path) -> None:
        self.network.write(scratch)

    def _illustrate(self, scratch: Path) -> None:  # noqa: B027
        """Add what shows how well the network does."""

    def _claimed(self) -> AbstractContextManager[Destination | None]:
        """The folder, in the first process."""
        return folder.destination(self.out) if is_main() else nullcontext()

    def run(self, until: int | None = None) -> float:
        """Train to step `until` (the recipe's last by default), or until the time budget is spent.

        Returns the mean training loss of this call, or NaN if there was nothing left to do.
        """
        until = self.recipe.steps if until is None else until
        budget = self.recipe.minutes * 60 or math.inf
        losses: list[float] = []
        start = saved = time.monotonic()
        earlier = self.seconds
        with self._claimed() as out, progress("Training", until, "step", initial=self.step) as bar:
            for batch in self.examples.batches(range(self.step, until)):
                losses.append(self.train_step(batch))
                now = time.monotonic()
                if len(losses) == 1:
                    warm = now
                elif len(losses) == 1 + TIMED_STEPS:
                    self._announce((now - warm) / TIMED_STEPS)
                self.seconds = earlier + now - start
                if out and self.step % self.recipe.validate_every == 0 and self.step < until:
                    self._publish(out)
                if out and now - saved > SAVE_SECONDS:
                    self._save_state(out)
                    saved = time.monotonic()
                bar.set_postfix(loss=f"{losses[-1]:.4f}", refresh=False)
                bar.update()
                if budget < math.inf and gather(now - start > budget)[0]:
                    break
            if out:
                self._publish(out)
        return sum(losses) / len(losses) if losses else math.nan

    def _announce(self, step_seconds: float) -> None:
        if not self._announced:
            left = self.recipe.steps - self.step
            expected = timedelta(seconds=round(left * step_seconds))
            tell("Expected time for the remaining %d steps: %s", left, expected)
        self._announced = True

    def train_step(self, batch: Batch) -> float:
        recipe = self.recipe
        self.network.train()
        with autocast(self.network.device, self.precision):
            self.batching.measure(self.objective, batch)
        total = self.batching.retrying(partial(self._accumulate, batch), len(batch))
        if not math.isfinite(total):
            raise DiffNBError(f"the loss is not finite at step {self.step}; try a lower lr")
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.weights.values(), recipe.clip)
        cosine_steps = recipe.steps if recipe.cosine else None
        set_learning_rate(self.optimizer, recipe.lr, self.step, recipe.warmup, cosine_steps)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.ema.step(self.weights.values())
        self.step += 1
        return total / len(batch)

    def _accumulate(self, batch: Batch, size: int) -> float:
        """Find the gradient, at most `size` examples at a time. Returns the sum of their errors."""
        recipe, total = self.recipe, 0.0
        self.optimizer.zero_grad()
        pieces = math.ceil(len(batch) / size)  # of nearly equal size, for batch norms
        torch.manual_seed(hash((recipe.seed, self.step, rank())) % 2**32)  # for dropout
        for first, end in pairwise(len(batch) * n // pieces for n in range(pieces + 1)):
            last = end == len(batch)
            with nullcontext() if last or world_size() == 1 else self.model.no_sync():
                with autocast(self.network.device, self.precision):
                    errors, losses = self.model(batch[first:end])
                # Gradients are averaged over processes, whose shares may differ in size.
                self.scaler.scale(losses.sum() * world_size() / recipe.batch_size).backward()
            total += errors.sum().item()
        return total

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        self.ema.store(self.weights.values())
        self.ema.copy_to(self.weights.values())
        self.network.eval()
        try:
            # These few passes are not worth compiling anew.
            eager = (
                torch.compiler.set_stance("force_eager") if self.recipe.compile else nullcontext()
            )
            with torch.no_grad(), eager:
                yield
        finally:
            self.ema.restore(self.weights.values())

    def _publish(self, out: Destination) -> None:
        """Validate the EMA weights, and write them, the state, some samples and the log."""
        with self._averaged():
            loss = self.objective.mean_error(self.validation)
        earlier = [row for row in self.history if row["step"] < self.step]
        self.history = [*earlier, {"step": self.step, "validation_loss": loss}]
        tell("Step %d: validation loss %.5f", self.step, loss)
        self._save_state(out)
        best = all(loss <= row["validation_loss"] for row in earlier)
        with self._averaged(), out.writing(keep_earlier=True) as scratch:
            if best or not self.recipe.keep_best or not (self.out / self.card_file).exists():
                self._save_network(scratch, loss)
            else:
                self._note_progress(scratch)
            self._illustrate(scratch)
            rows = (f"{row['step']},{row['validation_loss']:.6f}\n" for row in self.history)
            write_text(scratch / folder.LOG_FILE, "step,validation_loss\n" + "".join(rows))

    def _save_network(self, scratch: Path, validation_loss: float) -> None:
        facts = {
            "recipe": self.recipe.model_dump(),
            "steps": self.step,
            "reached": self.step,
            "seconds": round(self.seconds),
            "images": len(self.examples.images),
            "validation_loss": validation_loss,
        }
        self.network.card = self.network.card.replace(training=self.network.card.training | facts)
        self._write(scratch)

    def _note_progress(self, scratch: Path) -> None:
        """Keep the saved weights, which are better, but record how far the run has come."""
        manifest = read_json(self.out / self.card_file)
        manifest["card"]["training"] |= {"recipe": self.recipe.model_dump(), "reached": self.step}
        write_json(scratch / self.card_file, manifest)

    def _statistics(self) -> Tensors:
        """Those of the batch norms, which training changes too."""
        return {
            k: v for k, v in self.network.named_buffers() if ".running_" in k or "_tracked" in k
        }

    def _save_state(self, out: Destination) -> None:
        notes = {
            "format": folder.STATE_FORMAT,
            "kind": self.kind,
            "recipe": self.recipe.identity(),
            "data": self.fingerprint,
            "step": self.step,
            "steps": self.recipe.steps,
            "seconds": self.seconds,
            "history": self.history,
            "scaler": self.scaler.state_dict(),
        }
        tensors = {
            **prefixed("weights", self.weights | self._statistics()),
            **prefixed("ema", dict(zip(self.weights, self.ema.shadow_params, strict=True))),
            **prefixed("optimizer", optimizer_tensors(self.optimizer)),
        }
        with out.writing(keep_earlier=True) as scratch:
            write_tensors(scratch / folder.STATE_FILE, tensors, notes)

    def _resume(self) -> None:
        tensors, notes = on_main(lambda: folder.read_state(self.out))
        if notes["kind"] != self.kind:
            raise DiffNBError(f"{self.out} holds a {notes['kind']}; choose another --out")
        wanted = self.recipe.identity()
        changed = [f"{k}={v}" for k, v in notes["recipe"].items() if wanted.get(k) != v]
        if changed or not self.examples.match(notes["data"]):
            raise DiffNBError(
                f"{self.out} was trained with {', '.join(changed) or 'other images'}; use the "
                "same to continue it, or another --out"
            )
        self.step, self.seconds, self.history = notes["step"], notes["seconds"], notes["history"]
        self.network.load_state_dict(under("weights", tensors), strict=False)
        for name, average in zip(self.weights, self.ema.shadow_params, strict=True):
            average.copy_(tensors[f"ema.{name}"])
        self.ema.optimization_step = self.step
        restore_optimizer(self.optimizer, under("optimizer", tensors))
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        tell("Resuming from step %d", self.step)
