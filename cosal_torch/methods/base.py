"""What every co-saliency method is, and how one runs on groups of any size.

A method learns the common object from a few exemplars, then finds it in any other image. That keeps time
linear in a group's size and memory bounded.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cosal_torch.functional.matching.codebook import content_order
from cosal_torch.result import Finish
from cosal_torch.runtime.checks import check_number
from cosal_torch.runtime.chunks import in_chunks

Knowledge = dict[str, Tensor]
"""What was learnt from the exemplars of B groups. Every tensor's first axis is B."""


class Findings(NamedTuple):
    """(B, N, S, S) maps and (B, N) presence."""

    maps: Tensor
    presence: Tensor


class Method(nn.Module):
    """`size` is the side of the working image, and `exemplars` the most images of a group to learn from."""

    finish: Finish

    def __init__(self, size: int, exemplars: int) -> None:
        super().__init__()
        check_number("size", size, 32, 1024, whole=True)
        check_number("exemplars", exemplars, 2, 64, whole=True)
        if size % 16:
            raise ValueError(f"size must be a multiple of 16, got {size}")
        self.size, self.exemplars = int(size), int(exemplars)
        self._placement = nn.Buffer(torch.empty(0), persistent=False)  # follows `.to` where there are no weights

    @property
    def device(self) -> torch.device:
        return self._placement.device

    def learn(self, exemplars: Tensor) -> tuple[Findings, Knowledge]:
        """Find the object in (B, K, 3, S, S) uint8 exemplars, each judged by the others alone."""
        raise NotImplementedError

    def find(self, images: Tensor, knowledge: Knowledge) -> Findings:
        """Find the object in (B, M, 3, S, S) uint8 images that are not exemplars."""
        raise NotImplementedError

    @property
    def cost(self) -> int:
        """How many 128-pixel images one of its images is worth, in memory."""
        return max(1, self.size**2 // 128**2)


def exemplars_first(groups: Tensor, count: int) -> Tensor:
    """(B, N) image indices: `count` exemplars spread from dark to bright, then the rest, all by content alone."""
    order, total = content_order(groups), groups.shape[1]
    if total <= count:
        return order
    passed_over = (torch.arange(total, device=groups.device) * count + total // 2) % total >= count
    return order[:, passed_over.int().argsort(stable=True)]


def find_in_stream(method: Method, images: Tensor, knowledge: Knowledge, device: torch.device) -> Findings:
    """Find one group's object in (M, 3, S, S) images -> (M, S, S) maps and (M,) presence."""

    if not len(images):
        return Findings(images[:, 0].float(), images.new_empty(0, dtype=torch.float32))

    def find(chunk: Tensor) -> list[Tensor]:
        return [field[0] for field in method.find(chunk[None], knowledge)]

    return Findings(*in_chunks(find, [images], device, method.cost))


def find_in_groups(method: Method, groups: Tensor, device: torch.device) -> Findings:
    """Run on (B, N, 3, S, S) uint8 groups. Only chunks go to `device`; the findings stay with the groups."""
    batch, total = groups.shape[:2]
    maps = groups.new_empty((batch, total, *groups.shape[3:]), dtype=torch.float32)
    findings = Findings(maps, maps.new_empty((batch, total)))
    if not batch:
        return findings
    count = min(total, method.exemplars)
    order = exemplars_first(groups, count)
    group = torch.arange(batch, device=groups.device)[:, None]

    def record(where: tuple[Tensor, Tensor], found: Findings) -> None:
        findings.maps[where], findings.presence[where] = (field.to(groups.device) for field in found)

    if total == count:
        learnt = in_chunks(lambda chunk: method.learn(chunk)[0], [groups[group, order]], device, count * method.cost)
        record((group, order), Findings(*learnt))
        return findings
    for index in range(batch):
        exemplars, others = (group[index], order[index, :count]), (group[index], order[index, count:])
        found, knowledge = method.learn(groups[exemplars][None].to(device))
        record(exemplars, Findings(found.maps[0], found.presence[0]))
        record(others, find_in_stream(method, groups[others], knowledge, device))
    return findings
