"""The operators of `mmcv.ops` that oriented detectors use, with nothing to compile.

Import the functions from here, or call `install` to run mmrotate itself on mmcv-lite.
"""

from obbtool.compat.mmcv.installing import install
from obbtool.compat.mmcv.operators import (
    batched_nms,
    box_iou_quadri,
    box_iou_rotated,
    boxes_iou3d,
    boxes_overlap_bev,
    diff_iou_rotated_2d,
    diff_iou_rotated_3d,
    min_area_polygons,
    nms,
    nms3d,
    nms3d_normal,
    nms_quadri,
    nms_rotated,
    points_in_polygons,
)

__all__ = [
    "batched_nms",
    "box_iou_quadri",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "install",
    "min_area_polygons",
    "nms",
    "nms3d",
    "nms3d_normal",
    "nms_quadri",
    "nms_rotated",
    "points_in_polygons",
]
