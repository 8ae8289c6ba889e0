"""Write `pysodmetrics.npz`. Run it where `pysodmetrics` is installed: that package caps NumPy's version."""

from pathlib import Path

import numpy as np
import py_sod_metrics as sod

generator = np.random.default_rng(0)
y, x = np.mgrid[:21, :30]
shapes = [np.hypot(y - cy, x - cx) < radius for cy, cx, radius in [(10, 15, 7), (3, 4, 5), (14, 20, 1), (9, 9, 16)]]
shapes += [y < 0, y >= 0]
cases = [
    (np.clip(saliency, 0, 255).astype(np.uint8), mask)
    for mask in shapes
    for saliency in (mask * 120 + generator.normal(70, 25, y.shape), generator.random(y.shape) * 256, mask * 255, y * 0)
]

scores = []
for saliency, mask in cases:
    switches = {"with_dynamic": True, "with_adaptive": True, "with_binary": True}
    handlers = {"p": sod.PrecisionHandler, "r": sod.RecallHandler, "iou": sod.IOUHandler}
    counted = sod.FmeasureV2({name: handler(**switches) for name, handler in handlers.items()})
    found = {}
    for measure in sod.Fmeasure(), sod.Emeasure(), sod.Smeasure(), sod.MAE(), counted:
        measure.step(saliency, mask.astype(np.uint8) * 255)
        found |= measure.get_results()
    scores.append(
        {
            "precision": found["p"]["adaptive"],
            "recall": found["r"]["adaptive"],
            "adaptive_f": found["fm"]["adp"],
            "adaptive_e": found["em"]["adp"],
            "mae": found["mae"],
            "s_measure": found["sm"],
            "iou": found["iou"]["binary"],
            "precision_curve": found["pr"]["p"][::-1],
            "recall_curve": found["pr"]["r"][::-1],
            "f_curve": found["fm"]["curve"][::-1],
            "e_curve": found["em"]["curve"][::-1],
        }
    )
columns = {name: np.array([score[name] for score in scores]) for name in scores[0]}
maps, masks = map(np.array, zip(*cases))
np.savez_compressed(Path(__file__).with_name("pysodmetrics.npz"), maps=maps, masks=masks, **columns)
