"""The refiner, from working masks to sharper ones that know their objects."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cosal_torch.finishing.refining.fusion import Evidence, Fusion
from cosal_torch.finishing.refining.instance_ids import find_instance_ids
from cosal_torch.finishing.refining.proposals import Proposals, propose
from cosal_torch.finishing.refining.sam import BOTTOM_RIGHT, NEGATIVE, OUTLINE_SIDE, POSITIVE, SIDE, TOP_LEFT, Sam
from cosal_torch.functional.image.filters import resize
from cosal_torch.functional.image.shrinking import resize_images
from cosal_torch.functional.masks.cleaning import clean_masks
from cosal_torch.io.images import Size
from cosal_torch.io.originals import Original
from cosal_torch.marking import OutlinedPrompt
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

    def with_outlines(self, prompts: Sequence[Prompt], original: Original, image: Tensor | None = None) -> list[Prompt]:
        """Give one image's boxes the outlines of the things in them. `image` is the original at `SIDE`, if at hand.

        Clicks alone are left: SAM would often take a part for the whole.
        """
        if not (boxed := [one for one in prompts if one.all_boxes and one.mask is None]):
            return list(prompts)
        for prompt in boxed:
            prompt.check_fits(original.size)
        embeddings = self.sam.embed((original.read_shrunk(SIDE) if image is None else image)[None].to(self.device))
        return [self._outlined(one, embeddings, original.size) if one in boxed else one for one in prompts]

    def _outlined(self, prompt: Prompt, embeddings: list[Tensor], size: Size) -> Prompt:
        outline = torch.zeros(size, dtype=torch.bool)
        for left, top, right, bottom in prompt.all_boxes:
            clicks = [(x, y) for x, y in prompt.points if left <= x <= right and top <= y <= bottom]
            points = torch.tensor([(left, top), (right, bottom), *clicks, *prompt.negatives], device=self.device)
            meanings = [TOP_LEFT, BOTTOM_RIGHT] + [POSITIVE] * len(clicks) + [NEGATIVE] * len(prompt.negatives)
            logits, qualities = self.sam.outline(
                embeddings,
                (points / points.new_tensor(size[::-1]))[None, None],
                torch.tensor([[meanings]], device=self.device),
            )
            if not (mask := resize(logits[:, :, qualities.argmax()], size)[0, 0].cpu() > 0).any():
                return prompt  # or all of that box would count as background
            outline |= mask
        return OutlinedPrompt(**vars(prompt), outline=outline)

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
