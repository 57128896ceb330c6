"""The manual's validator in the real Ultralytics, against its own mAP and against `evaluate`."""

import csv
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import obbtool

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="needs ultralytics"),
]
GUIDE = Path(__file__).parent.parent / "docs/ultralytics.md"
# An untrained model finds nothing, so each image's labels, with noise, replace its output.
SCRIPT = """
import json, torch

class ExactValidator(ExactValidator):
    def update_metrics(self, preds, batch):
        torch.manual_seed(self.batch_i)
        for number, pred in enumerate(preds):
            truth = self._prepare_batch(number, batch)
            boxes = truth["bboxes"].repeat(2, 1)
            pred["bboxes"] = boxes + torch.randn(boxes.shape) * torch.tensor([1, 1, 1, 1, 0.1])
            pred["cls"] = truth["cls"].repeat(2)
            pred["conf"] = torch.rand(len(boxes)).sort(descending=True).values
        super().update_metrics(preds, batch)

model = YOLO("yolo11n-obb.yaml")
settings = dict(data="set/data.yaml", imgsz=128, batch=2, plots=False, device="cpu", workers=0)
model.train(ExactTrainer, epochs=1, project=PROJECT, name="train", **settings)
saving = dict(save_txt=True, save_conf=True, project=PROJECT, name="val")
metrics = model.val(ExactValidator, **saving, **settings)
with open("figures.json", "w") as file:
    json.dump([metrics.exact.map, metrics.box.map, model.trainer.best_fitness], file)
"""


@pytest.mark.parametrize("rules", ['"coco", max_dets=-1', '"ultralytics"'])
def test_the_validator_agrees_in_training_and_after_it(rules, rng, save):
    save("set/data.yaml", "train: images\nval: images\nnames: [car, ship]\n")
    Path("set/images").mkdir()
    for image in range(6):
        Image.new("RGB", (256, 192)).save(f"set/images/{image}.png")
        rboxes = rng.uniform([50, 50, 30, 14, 0], [200, 140, 60, 28, 3], (2 * image, 5))
        # The labels are not rectangles for exact IoU, so that fitting one would show.
        noise = rng.normal(0, 2 if "coco" in rules else 0, (len(rboxes), 8))
        quads = (obbtool.convert(rboxes, "quad") + noise) / ([256, 192] * 4)
        lines = (f"{n % 2} {' '.join(map(str, quad))}\n" for n, quad in enumerate(quads))
        save(f"set/labels/{image}.txt", "".join(lines))
    save("settings/Ultralytics/Arial.ttf", "")  # Or else Ultralytics downloads it.
    recipe = re.search(
        r"```python\n(import numpy as np\n.*?)\nmodel = ", GUIDE.read_text(), re.DOTALL
    )
    script = recipe[1].replace('"coco", max_dets=-1', rules)
    script += SCRIPT.replace("PROJECT", repr(os.path.abspath("runs")))
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
    # Importing Ultralytics changes torch, OpenCV and Pillow, so it gets a process of its own.
    subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, **offline, "YOLO_CONFIG_DIR": os.path.abspath("settings")},
        check=True,
    )

    ours, theirs, fitness = json.loads(Path("figures.json").read_text())
    [epoch] = csv.DictReader(Path("runs/train/results.csv").read_text().splitlines())
    assert float(epoch["metrics/exact_mAP50-95"]) == fitness > 0.2
    their_fitness = float(epoch["metrics/mAP50-95(B)"])
    if "coco" in rules:
        options = {"protocol": "coco", "max_dets": -1}
        assert ours == pytest.approx(obbtool.evaluate("set/data.yaml", "runs/val", **options).map)
        assert max(ours, fitness) < min(theirs, their_fitness)
    else:
        assert (ours, fitness) == pytest.approx((theirs, their_fitness))
