"""`check_exports.sh` runs this twice: to write exports of awkward inputs, then to load them in each real tool.

A tool passes if it loads every image, upright, with labels of the right class that lie on the true mask.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

EXAMPLES = Path(__file__).parents[2] / "examples"
LEAST_IOU, MOST_PIXEL_GAP = 0.9, 4


def write(scratch):
    """The example photos, upright, turned and as PNGs, below folders named `train`, `val` and `images`."""
    import cosal_torch as ct

    turned = Image.Exif()
    turned[0x0112] = 6
    for path in EXAMPLES.glob("images/*/*.jpg"):
        for side in "train", "val":
            (folder := scratch / "in" / side / "images" / path.parent.name).mkdir(parents=True, exist_ok=True)
            if side == "train":
                Image.open(path).save(folder / f"{path.stem}.png")
            else:
                Image.open(path).transpose(Image.Transpose.ROTATE_90).save(folder / path.name, exif=turned, quality=95)
    ct.jobs.run(scratch / "in", scratch / "whole", export="coco,yolo")
    ct.jobs.run(scratch / "in", scratch / "split", export="coco,yolo", val=0.3)


def filled(polygon, shape):
    ImageDraw.Draw(mask := Image.new("1", shape[1::-1])).polygon([tuple(point) for point in polygon - 0.5], 1)
    return np.array(mask)


def polygon_files(out):
    return sorted((out / "annotations").iterdir())


def coco_detection(out, names):
    from torchvision.datasets import CocoDetection

    for annotations in names(out):
        dataset = CocoDetection(out / "images", annotations)
        coco = dataset.coco
        for number, (image, objects) in zip(dataset.ids, dataset):
            masks = [(coco.cats[one["category_id"]]["name"], coco.annToMask(one)) for one in objects]
            yield coco.imgs[number]["file_name"], np.array(image), masks


def with_supervision(out, form):
    from supervision import DetectionDataset

    if form == "coco":
        dataset = DetectionDataset.from_coco(out / "images", out / "annotations.json", force_masks=True)
    else:
        dataset = DetectionDataset.from_yolo(out / "images", out / "labels", out / "data.yaml", force_masks=True)
    for path, image, found in dataset:
        yield path, image[..., ::-1], [(dataset.classes[one], mask) for one, mask in zip(found.class_id, found.mask)]


def with_ultralytics(out):
    import cv2
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    data = check_det_dataset(str(out / "data.yaml"), autodownload=False)
    for side in {data["train"], data["val"]}:
        for label in YOLODataset(side, data=data, task="segment", augment=False).labels:
            image = cv2.imread(label["im_file"])[..., ::-1]
            masks = [filled(polygon * label["shape"][::-1], image.shape) for polygon in label["segments"]]
            yield (
                label["im_file"],
                image,
                [(data["names"][int(one[0])], mask) for one, mask in zip(label["cls"], masks)],
            )


def with_datumaro(out):
    import datumaro

    dataset = datumaro.Dataset.import_from(str(out), "coco_instances")
    names = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        image = item.media.data[..., ::-1]
        polygons = [one for one in item.annotations if one.type == datumaro.AnnotationType.polygon]
        masks = [(names[one.label].name, filled(np.reshape(one.points, (-1, 2)), image.shape)) for one in polygons]
        yield item.media.path, image, masks


def with_label_studio(out):
    for annotations in polygon_files(out):
        tasks = out.parent / "tasks.json"
        command = ["label-studio-converter", "import", "coco", "-i", annotations, "-o", tasks]
        subprocess.run(command, check=True, capture_output=True)
        for task in json.loads(tasks.read_text()):
            path = out / "images" / task["data"]["image"].split("=")[-1].split("/")[-1]
            image = np.array(ImageOps.exif_transpose(Image.open(path)))  # as a browser shows it
            shapes = [one["value"] for one in task["annotations"][0]["result"] if one["type"] == "polygonlabels"]
            scale = np.array(image.shape[1::-1]) / 100
            yield path, image, [(one["polygonlabels"][0], filled(one["points"] * scale, image.shape)) for one in shapes]


TOOLS = {
    "pycocotools and CocoDetection, run lengths": partial(coco_detection, names=lambda out: [out / "annotations.json"]),
    "pycocotools and CocoDetection, polygons": partial(coco_detection, names=polygon_files),
    "supervision, COCO": partial(with_supervision, form="coco"),
    "supervision, YOLO": partial(with_supervision, form="yolo"),
    "Ultralytics": with_ultralytics,
    "Datumaro": with_datumaro,
    "Label Studio's converter": with_label_studio,
}


def score(path, image, masks):
    """The IoU of an image's labels with the truth, or zero if its pixels or its classes are wrong."""
    *_, group, stem = Path(path).stem.split("__")
    photo = np.array(Image.open(EXAMPLES / f"images/{group}/{stem}.jpg"))
    truth = np.array(Image.open(EXAMPLES / f"masks/{group}/{stem}.png")) > 0
    if image.shape != photo.shape or np.abs(image.astype(int) - photo).mean() > MOST_PIXEL_GAP:
        return 0
    found = sum((mask > 0 for name, mask in masks if name == f"images/{group}"), np.zeros(truth.shape)) > 0
    return (found & truth).sum() / (found | truth).sum()


def load(scratch):
    count, lines = len(list((scratch / "in").rglob("*.*"))), []
    for name, tool in TOOLS.items():
        for out in scratch / "whole", scratch / "split":
            scores = [score(*item) for item in tool(out)]
            verdict = "ok" if len(scores) == count and min(scores) > LEAST_IOU else "FAILED"
            lines.append(f"{verdict}: {name}, {out.name}: {len(scores)} of {count} images, IoU from {min(scores):.3f}")
    print(*lines, sep="\n")
    return any(line.startswith("FAILED") for line in lines)


if __name__ == "__main__":
    sys.exit({"write": write, "load": load}[sys.argv[1]](Path(sys.argv[2])))
