"""The one training loop: its options, its schedule, its checkpoints and the file that it writes."""

import argparse
import copy
import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset

from cosal_torch.runtime.devices import resolve_device
from cosal_torch.runtime.precision import network_dtype
from training.muon import Muon, suits_muon

_WARM_UP = 0.03  # of the run
_WEIGHT_DECAY = 0.05
_GREATEST_GRADIENT = 2.0
_AVERAGE_DECAY = 0.99
_REPORT_SECONDS = 30


class Recipe(NamedTuple):
    steps: int
    batch: int
    """Images in a step."""
    rate: float
    """The peak learning rate."""
    out: Path
    seed: int = 0
    minutes: float | None = None
    workers: int = 0
    checkpoint: Path | None = None
    device: torch.device = torch.device("cpu")

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        """Options that replace the fields of this recipe."""
        for name, kind, purpose in [
            ("steps", int, "how long to train"),
            ("minutes", float, "fit the schedule to this time instead; the steps that it took are recorded"),
            ("batch", int, "images in a step"),
            ("rate", float, "the peak learning rate"),
            ("seed", int, "of the weights and of the batches"),
            ("workers", int, "processes that draw batches"),
            ("checkpoint", Path, "a file to keep up to date, and to resume from"),
            ("device", torch.device, "CUDA where there is one"),
            ("out", Path, "the weights to write"),
        ]:
            parser.add_argument(f"--{name}", type=kind, help=purpose)

    def with_options(self, options: argparse.Namespace) -> "Recipe":
        given = {name: value for name in self._fields if (value := getattr(options, name)) is not None}
        return self._replace(**given)._replace(device=resolve_device(options.device))


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware is faster for it. Unlike float16, it needs no scaling of gradients."""
    return torch.autocast(device.type, torch.bfloat16, enabled=network_dtype(device) != torch.float32)


class _Batches(Dataset):
    """Each step has a generator of its own, so a run draws the same batches with any workers, and after resuming."""

    def __init__(self, draw: Callable[[np.random.Generator], Any], seed: int) -> None:
        self.draw, self.seed = draw, seed

    def __getitem__(self, step: int) -> Any:
        return self.draw(np.random.default_rng([self.seed, step]))


def _rate_share(progress: float) -> float:
    return min(1, 0.01 + progress / _WARM_UP) * (1 + math.cos(math.pi * progress)) / 2


class _Run:
    """All that a checkpoint holds."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.network, self.recipe, self.step, self.seconds = network, recipe, 0, 0.0
        hidden, others = ([one for one in network.parameters() if suits_muon(one) == flag] for flag in (True, False))
        adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
        self.optimisers = [Muon(hidden, _WEIGHT_DECAY), adam]
        self.average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(_AVERAGE_DECAY))
        self.parts: list[nn.Module | torch.optim.Optimizer] = [network, self.average, *self.optimisers]
        if recipe.checkpoint and recipe.checkpoint.exists():
            saved = torch.load(recipe.checkpoint, map_location=recipe.device)
            self.step, self.seconds = saved["progress"]
            for part, state in zip(self.parts, saved["states"]):
                part.load_state_dict(state)

    @property
    def progress(self) -> float:
        return self.seconds / (60 * self.recipe.minutes) if self.recipe.minutes else self.step / self.recipe.steps

    def descend(self, loss: Tensor) -> None:
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), _GREATEST_GRADIENT)
        if norm.isfinite():
            for optimiser in self.optimisers:
                optimiser.param_groups[0]["lr"] = self.recipe.rate * _rate_share(self.progress)
                optimiser.step()
            self.average.update_parameters(self.network)
        self.network.zero_grad()
        self.step += 1

    def save_checkpoint(self) -> None:
        if self.recipe.checkpoint:
            states = [part.state_dict() for part in self.parts]
            partial = self.recipe.checkpoint.with_suffix(".partial")
            torch.save({"progress": (self.step, self.seconds), "states": states}, partial)
            os.replace(partial, self.recipe.checkpoint)

    def write_weights(self) -> None:
        """The running average, in half precision."""
        state = self.average.module.state_dict()
        weights = {name: (one.half() if one.is_floating_point() else one).contiguous() for name, one in state.items()}
        facts = {"steps": self.step, "batch": self.recipe.batch, "rate": self.recipe.rate, "seed": self.recipe.seed}
        safetensors.torch.save_file(weights, self.recipe.out, {"recipe": json.dumps(facts)})


def _batches(draw: Callable[[np.random.Generator], Any], recipe: Recipe, first_step: int) -> Iterator[Any]:
    """As they were drawn: small arrays come faster through a pipe than as tensors in shared memory."""
    dataset, steps = _Batches(draw, recipe.seed), count(first_step)
    return iter(DataLoader(dataset, None, sampler=steps, num_workers=recipe.workers, collate_fn=copy.copy))


def train(
    build: Callable[[], nn.Module],
    draw: Callable[[np.random.Generator], Any],
    losses_of: Callable[[Any, Any], Mapping[str, Tensor]],
    recipe: Recipe,
) -> None:
    """Train the network that `build` makes, and write its weights to `recipe.out`.

    `draw` makes a step's batch on the CPU. `losses_of(network, batch)` gives named losses, which are summed.
    """
    torch.manual_seed(recipe.seed)
    run = _Run(build().to(recipe.device).train(), recipe)
    history: dict[str, list[Tensor]] = defaultdict(list)
    started, reported = time.monotonic() - run.seconds, run.seconds
    for batch in _batches(draw, recipe, run.step):
        if run.progress >= 1:
            break
        torch.manual_seed(hash((recipe.seed, run.step)))
        losses = losses_of(run.network, batch)
        run.descend(torch.stack(list(losses.values())).sum())
        run.seconds = time.monotonic() - started
        for name, loss in losses.items():
            history[name].append(loss.detach())
        if run.seconds - reported > _REPORT_SECONDS:
            means = ", ".join(f"{name} {torch.stack(values).mean():.3f}" for name, values in history.items())
            print(f"{run.progress:.0%}, step {run.step}: {means}", flush=True)
            history.clear()
            reported = run.seconds
            run.save_checkpoint()
    run.save_checkpoint()
    run.write_weights()
