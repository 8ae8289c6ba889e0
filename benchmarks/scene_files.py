"""Folders of synthetic groups, for timing jobs and loaders."""

import shutil

from PIL import Image

from cosal_torch.bench.scenes import scenes


def write_tree(root, groups, count, side):
    for index, group in enumerate(scenes(min(groups, 50), count, side)):
        (root / f"0-{index}").mkdir(parents=True)
        for place, image in enumerate(group.movedim(1, -1).numpy()):
            Image.fromarray(image).save(root / f"0-{index}/{place}.jpg", quality=90)
    for index in range(50, groups):
        shutil.copytree(root / f"0-{index % 50}", root / f"{index // 50}-{index % 50}")
    return root
