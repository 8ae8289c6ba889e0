"""Train a small classifier with salient crops and saliency-guided mixing: python train.py IMAGES"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from cosal_torch.transforms import SaliencyMix, SalientCrop

EPOCHS = 20


def main(folder):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = ImageFolder(folder, v2.Compose([v2.ToImage(), SalientCrop(scale=0.8), v2.Resize((64, 64))]))
    loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=2, persistent_workers=True)
    classes = len(dataset.classes)
    mix = SaliencyMix(classes)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, classes)
    )
    optimiser = torch.optim.Adam(model.to(device).parameters(), 1e-2)

    for epoch in range(EPOCHS):
        for images, labels in loader:
            images, targets = mix(images.to(device), labels.to(device))  # before normalising
            loss = nn.functional.cross_entropy(model(images / 255 - 0.5), targets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

    with torch.no_grad():
        hits = [model(images.to(device) / 255 - 0.5).argmax(1).cpu() == labels for images, labels in loader]
    print(f"accuracy {torch.cat(hits).float().mean():.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
