"""`install` changes its process, so each test starts a new one. See `make test-frameworks`."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

import obbtool

import scenes

needs_mmcv = pytest.mark.skipif(not find_spec("mmcv"), reason="needs mmcv-lite")
needs_mmrotate = pytest.mark.skipif(not find_spec("mmrotate"), reason="needs mmrotate")
LAUNCHER = "-m", "obbtool.compat.mmcv"


def python(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stderr[-3000:]
    return done


def test_the_launcher_says_what_it_needs():
    assert "tools/train.py CONFIG" in python(*LAUNCHER, "nowhere.py", status=1).stderr


@needs_mmcv
def test_mmcvs_layers_and_submodules_use_the_replacements():
    program = """
from obbtool.compat import mmcv as ours
ours.install(), ours.install()
import pytest, torch
from mmcv import ops
from mmcv.ops.nms import batched_nms
from mmengine.utils.dl_utils import mmcv_full_available

assert batched_nms is ops.batched_nms is ours.batched_nms and mmcv_full_available()
ones = torch.ones(1, 1, 8, 8)
rois = torch.tensor([[0, 3, 3, 5, 5, 0.5]])
for layer, width in (ops.RoIAlignRotated, 6), (ops.RoIAlign, 5), (ops.RoIPool, 5):
    assert layer(2, 1.0)(ones, rois[:, :width]).allclose(torch.ones(1))
layer = ops.DeformConv2dPack(1, 2, 3)
assert layer(ones).allclose(torch.conv2d(ones, layer.weight), atol=1e-6)
with pytest.raises(NotImplementedError, match="operator rotated_feature_align[.]"):
    ops.rotated_feature_align(ones, torch.ones(1, 8, 8, 5))
"""
    python("-c", program)


@needs_mmcv
def test_a_compiled_mmcv_is_changed_only_if_asked():
    program = """
import sys
from unittest.mock import Mock
sys.modules["mmcv._ext"] = compiled = Mock()
import torch
from mmcv import ops
from obbtool.compat import mmcv as ours

original, path = ops.nms_rotated, list(sys.path)
ours.install()
assert ops.nms_rotated is original and sys.path == path
ours.install(force=True)
assert ops.nms_rotated is ours.nms_rotated
ops.convex_iou(torch.ones(1, 18), torch.ones(1, 8))
compiled.convex_iou.assert_called_once()
"""
    python("-c", program)


@needs_mmcv
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_worker_that_never_calls_install_has_the_operators(method, save):
    worker = """
from mmcv.ops import box_iou_rotated
def overlap(x):
    return box_iou_rotated([[0, 0, 4, 2, 0]], [[x, 0, 2, 2, 0]]).item()
"""
    main = f"""
if __name__ == "__main__":
    import obbtool.compat.mmcv
    obbtool.compat.mmcv.install()
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context
    from worker import overlap
    print(ProcessPoolExecutor(1, get_context({method!r})).submit(overlap, 1).result())
"""
    save("worker.py", worker)
    assert python(save("main.py", main)).stdout == "0.5\n"


@needs_mmcv
def test_a_checkpoint_may_hold_the_log_but_cannot_reach_other_code(save):
    program = """
import numpy as np, pytest, torch
from mmengine.logging import HistoryBuffer

torch.save([HistoryBuffer([4.0, 2.0], [1, 1]), np.float32(3)], "good.pth")
log, number = torch.load("good.pth")
assert log.statistics("mean") == number == 3
torch.save(HistoryBuffer.register_statistics, "other.pth")
with pytest.raises(ValueError, match="'register_statistics', which is not safe"):
    torch.load("other.pth")
"""
    python(*LAUNCHER, save("load.py", program))


CONFIG = """
_base_ = {base!r}
model = {model!r}
data = dict(
    data_root="tiles/", ann_file="labels/", data_prefix=dict(img_path="images/"), indices=2,
    pipeline=[
        dict(type="mmdet.LoadImageFromFile"),
        dict(type="mmdet.LoadAnnotations", box_type="qbox"),
        dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
        dict(type="mmdet.Resize", scale=(128, 128)),
        dict(type="mmdet.RandomFlip", prob=0.0),
        dict(type="mmdet.PackDetInputs"),
    ],
)
loader = dict(batch_size=2, num_workers=0, persistent_workers=False, dataset=data)
train_dataloader = val_dataloader = test_dataloader = loader
train_cfg = dict(max_epochs=1, val_interval=1)
param_scheduler = None
default_hooks = dict(logger=dict(interval=1))
randomness = dict(seed=0)
"""
RESNET_18 = {
    "backbone": {"init_cfg": None, "depth": 18, "norm_eval": False},
    "neck": {"in_channels": [64, 128, 256, 512]},
}
MODELS = {
    "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py": RESNET_18,
    "rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota.py": RESNET_18,
    "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py": {"backbone": {"init_cfg": None}},
    "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py": RESNET_18,
    "s2anet/s2anet-le135_r50_fpn_1x_dota.py": RESNET_18,
}


@needs_mmrotate
@pytest.mark.parametrize("base", MODELS)
def test_mmrotates_scripts_train_validate_and_test(base, save):
    root = Path(find_spec("mmrotate").origin).parents[1]
    Path("scenes").mkdir()
    with Image.open(scenes.SAMPLES / "scenes/airfield.tif") as scene:
        scene.save("scenes/airfield.png")  # mmrotate expects PNG tiles.
    obbtool.split(scenes.SAMPLES / "labelTxt/airfield.txt", "tiles", images="scenes", keep_empty=0)
    config = save("config.py", CONFIG.format(base=str(root / "configs" / base), model=MODELS[base]))
    trained = python(*LAUNCHER, root / "tools/train.py", config, "--work-dir", "run").stdout
    tested = python(*LAUNCHER, root / "tools/test.py", config, "run/epoch_1.pth").stdout
    assert re.search(r" loss: \d", trained)
    [validated] = re.findall(r"dota/mAP: \S+", trained)
    assert validated in tested
