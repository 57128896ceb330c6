"""Print hotcoco's AP50 for a folder that workloads.py wrote, with no cap on detections.

Usage: hotcoco_map.py FOLDER CLASSES
"""

import sys

import hotcoco

folder, count = sys.argv[1], int(sys.argv[2])
labels = hotcoco.COCO.from_dota(f"{folder}/truth", categories=[f"class{i}" for i in range(count)])
evaluation = hotcoco.COCOeval(labels, labels.load_res(f"{folder}/found.json"), "obb")
settings = evaluation.params
settings.iou_thrs, settings.max_dets = [0.5], [1_000_000]
settings.area_rng, settings.area_rng_lbl = [[0, 1e12]], ["all"]
evaluation.params = settings
evaluation.evaluate()
evaluation.accumulate()
assert evaluation.eval is not None
print(evaluation.eval["precision"].mean())
