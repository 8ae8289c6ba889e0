"""The refiner, from working masks to sharper ones that know their objects."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cosal_torch.finishing.refining.fusion import Evidence, Fusion
from cosal_torch.finishing.refining.instance_ids import find_instance_ids
from cosal_torch.finishing.refining.proposals import Proposals, propose
from cosal_torch.finishing.refining.sam import BOTTOM_RIGHT, NEGATIVE, OUTLINE_SIDE, POSITIVE, SIDE, TOP_LEFT, Sam
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.masks.cleaning import clean_masks
from cosal_torch.io.originals import Original
from cosal_torch.prompt import Prompt
from cosal_torch.runtime.chunks import each_chunk, pixel_cost

REFINED_SIDE = 256

_SUREST = 6.0  # log odds; a steeper step would be enlarged as a staircase
_MAP_SAY = 0.4  # the map is finer than SAM's outlines, so it has a second say at their edges


def _at(side: int, planes: Tensor) -> Tensor:
    return resize(planes[:, None].float(), (side, side))[:, 0].clamp(0, 1)


class Refiner:
    def __init__(self, name: str, device: torch.device) -> None:
        self.sam, self.fusion, self.device = Sam(name, device), Fusion.fitted().to(device), device

    def with_outline(self, prompt: Prompt, original: Original, image: Tensor | None = None) -> Prompt:
        """Give a box the mask of the thing in it. Clicks alone are left: SAM would often take a part for the whole.

        `image` is the original at `SIDE`, if that is at hand.
        """
        if prompt.box is None or prompt.mask is not None:
            return prompt
        prompt.check_fits(original.size)
        (height, width), image = original.size, original.read_shrunk(SIDE) if image is None else image
        points = torch.tensor([prompt.box[:2], prompt.box[2:], *prompt.points, *prompt.negatives], device=self.device)
        meanings = [TOP_LEFT, BOTTOM_RIGHT] + [POSITIVE] * len(prompt.points) + [NEGATIVE] * len(prompt.negatives)
        logits, qualities = self.sam.outline(
            self.sam.embed(image[None].to(self.device)),
            (points / points.new_tensor([width, height]))[None, None],
            torch.tensor([[meanings]], device=self.device),
        )
        mask = resize(logits[:, :, qualities.argmax()], original.size)[0, 0] > 0
        return replace(prompt, mask=mask.cpu()) if mask.any() else prompt

    def gather(self, images: Tensor, masks: Tensor, beliefs: Tensor) -> tuple[Proposals, Evidence]:
        """From (B, 3, SIDE, SIDE) uint8 images, and (B, S, S) masks and beliefs."""
        embeddings, beliefs = self.sam.embed(images), _at(OUTLINE_SIDE, beliefs)
        proposals = propose(self.sam, embeddings, _at(OUTLINE_SIDE, masks) > 0.5, beliefs)
        return proposals, Evidence.of(proposals, beliefs, embeddings[-1])

    def refine(self, images: Tensor, masks: Tensor, beliefs: Tensor) -> tuple[Tensor, Tensor]:
        """-> each pixel's object, counted from one, and the images, both at `REFINED_SIDE`."""
        proposals, evidence = self.gather(images, masks, beliefs)
        logits = self.fusion(evidence).clamp_(-_SUREST, _SUREST).view(-1, 1, OUTLINE_SIDE, OUTLINE_SIDE)
        logits = resize(logits, (REFINED_SIDE,) * 2)[:, 0] + _MAP_SAY * _at(REFINED_SIDE, beliefs).logit(1e-3)
        # Only a prompt or a frame makes a belief certain, and that stands.
        is_possible, is_certain = (_at(REFINED_SIDE, flags) > 0.5 for flags in (beliefs > 0, beliefs >= 1))
        support = logits.sigmoid().mul_(is_possible).maximum(is_certain)
        guides, before = resize_images(images, REFINED_SIDE), _at(REFINED_SIDE, masks) > 0.5
        after = clean_masks(support > 0.5, support, guides)
        # An absent object stays absent, and one that was found is not lost.
        is_redrawn = before.any((1, 2), keepdim=True) & after.any((1, 2), keepdim=True)
        return find_instance_ids(proposals, after.where(is_redrawn, before)), guides

    def refine_all(self, read: Callable[[slice], Tensor], masks: Tensor, beliefs: Tensor) -> tuple[Tensor, Tensor]:
        """`refine` in chunks, of the images that `read` gives at `SIDE`. The results are where the masks are."""
        instance_ids = masks.new_empty((len(masks), REFINED_SIDE, REFINED_SIDE), dtype=torch.uint8)
        guides = instance_ids.new_empty(len(masks), 3, REFINED_SIDE, REFINED_SIDE)

        def work(span: slice) -> tuple[Tensor, Tensor]:
            return self.refine(*(part.to(self.device) for part in (read(span), masks[span], beliefs[span])))

        for span, (chunk_ids, chunk_guides) in each_chunk(work, [pixel_cost(SIDE, SIDE)] * len(masks), self.device):
            instance_ids[span], guides[span] = chunk_ids, chunk_guides
        return instance_ids, guides
