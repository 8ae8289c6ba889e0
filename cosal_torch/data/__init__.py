"""Feeding groups of images through a DataLoader. Workers decode and shrink; the main process computes."""

from cosal_torch.data.batches import Batch, GroupBatchSampler, collate
from cosal_torch.data.datasets import ClassPairs, GroupFolder, GroupList, SingleImages
from cosal_torch.data.inference import predict

__all__ = ["Batch", "ClassPairs", "GroupBatchSampler", "GroupFolder", "GroupList", "SingleImages", "collate", "predict"]
