"""What the co-segmenter is trained to do with a batch of episodes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.matching.groups import Groups
from cosal_torch.methods.stack import Stack
from cosal_torch.methods.support import SupportSet
from cosal_torch.models.backbones import BackboneFeatures
from cosal_torch.models.candidates import Ranking
from cosal_torch.models.cosegmenter import CoSegmenter
from training.corpus import Corpus
from training.episodes import Batch, Mark
from training.loop import mixed_precision
from training.losses import mask_loss, soft_iou, weighted_mean
from training.prompting import prompt
from training.scenes import Role, render
from training.teacher import Teacher

_LEAST_PRESENT = 5e-4  # of the image
_STRANGER_WEIGHT = 1.5
_RANKING_SHARPNESS = 20.0
_TEACHING_WEIGHT = 6.0
_ROUNDS = 2  # of revision, so that the decoder meets beliefs that have drifted


def _ranking_loss(ranking: Ranking, truth: Tensor, known: Tensor, groups: Groups) -> Tensor:
    """Each candidate's IoU in each image is predicted, and the best on the whole is to be preferred."""
    fits = soft_iou(ranking.beliefs, truth[:, None], known[:, None])
    merits = groups.padded(fits).mean(1)
    preference = F.cross_entropy(ranking.preferences, (_RANKING_SHARPNESS * merits).softmax(1), reduction="none")
    return 3 * F.binary_cross_entropy_with_logits(ranking.fits, fits) + 0.3 * weighted_mean(preference, merits.amax(1))


class Losses:
    def __init__(
        self, corpus: Corpus, size: int, backbone: Callable[[Tensor], BackboneFeatures], teacher: Teacher | None
    ) -> None:
        self.corpus, self.size, self.backbone, self.teacher = corpus, size, backbone, teacher

    def __call__(self, network: CoSegmenter, batch: Batch) -> dict[str, Tensor]:
        device = self.corpus.photos.device
        kinds, has_negative, is_salient = (torch.from_numpy(field).to(device, non_blocking=True) for field in batch[2:])
        with torch.no_grad():
            images, roles, instances = render(batch.layers, self.corpus, self.size)
            marks, marked = prompt(roles[:, ::2, ::2], instances[:, ::2, ::2], kinds, has_negative)
            groups, stack = Groups.of([batch.length] * (len(images) // batch.length), images), Stack.of(images, device)
            support = SupportSet.of(stack, groups).weights_for(stack, groups.group)
            features = self.backbone(images / 255)
        with mixed_precision(device):
            encoding = network.encode(images, features, marks)
            _, ranking, guesses = network.learn(encoding, groups, support, rounds=_ROUNDS)
            fine = network.draw(encoding, guesses[-1])

        def shares(side: int, *masks: Tensor) -> list[Tensor]:
            return [F.adaptive_avg_pool2d(mask[:, None].float(), side).flatten(1) for mask in masks]

        labels = roles == Role.TARGET, roles != Role.IGNORED
        truth, known, marked = shares(encoding.patches.side, *labels, marked)
        is_present, is_shown = truth.mean(1) > _LEAST_PRESENT, (kinds > Mark.NONE) & (kinds < Mark.ABSENT)
        is_sought, is_judged = is_present & (kinds != Mark.MASK), kinds == Mark.NONE
        first_truth = torch.where(is_shown[:, None], marked, truth)
        first_weights = is_present * (is_salient | is_shown) * torch.where(kinds == Mark.MASK, 0.2, 1)
        fine_truth, fine_known = shares(fine.shape[1], *labels)
        losses = {
            "salience": 0.6 * mask_loss(encoding.salience, first_truth, known, first_weights)
            + 0.2 * mask_loss(encoding.halfway_salience, first_truth, known, first_weights),
            "ranking": _ranking_loss(ranking, truth, known, groups),
            "fine": 1.5 * mask_loss(fine.flatten(1), fine_truth, fine_known, is_sought),
        }
        presence_weights = is_judged * torch.where(is_present, 1, _STRANGER_WEIGHT)
        rounds, presence = [], []
        for guess in guesses:
            for logits, weight in (guess.decoded.halfway_logits, 0.3), (guess.decoded.logits, 1.0):
                rounds.append(weight * mask_loss(logits, truth, known, is_present.float()))
            judged = F.binary_cross_entropy_with_logits(guess.presence, is_present.float(), reduction="none")
            presence.append(weighted_mean(judged, presence_weights))
        losses |= {"rounds": torch.stack(rounds).sum() / len(guesses), "presence": 1.5 * torch.stack(presence).mean()}
        if self.teacher:
            embedding = encoding.patches.embedding
            taught = self.teacher.embedding(images, batch.layers, embedding.shape[2])
            losses["distillation"] = _TEACHING_WEIGHT * (1 - (embedding * taught).sum(2).mean())
        return losses
