"""Write masks to train on, for the images of class folders: python pseudo_masks.py IMAGES OUT

An image in which nothing is found gets no file, since an empty mask would teach that its class is background.
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader

import cosal_torch as ct


def main(images, out):
    model = ct.CoSaliency("semantic").to("cuda" if torch.cuda.is_available() else "cpu")
    dataset = ct.data.GroupFolder(images, size=model.size)
    sampler = ct.data.GroupBatchSampler(dataset, max_images=256)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=ct.data.collate, num_workers=2)
    for batch, result in ct.data.predict(model, loader):
        for member, mask in zip(batch.members, result.masks()):
            if not mask.any():
                print(f"no object in {member.path}")
                continue
            path = out / f"{Path(member.path).relative_to(images)}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask.cpu().numpy()).save(path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
