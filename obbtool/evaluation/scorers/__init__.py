"""The protocols of the benchmarks that need special stages: COCO, KITTI and scene text."""
