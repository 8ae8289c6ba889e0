"""List the images that do not belong in their folder: python find_strangers.py IMAGES"""

import sys

import torch
from torch.utils.data import DataLoader

import cosal_torch as ct


def main(images):
    model = ct.CoSaliency().to("cuda" if torch.cuda.is_available() else "cpu")
    loader = DataLoader(ct.data.GroupFolder(images, size=model.size), batch_size=8, collate_fn=ct.data.collate)
    for batch, result in ct.data.predict(model, loader):
        for member, presence in zip(batch.members, result.presence.tolist()):
            if presence < 0.5:
                print(f"{presence:.2f} {member.path}")


if __name__ == "__main__":
    main(sys.argv[1])
