"""Scoring detections against ground truth: join, match once, then derive every figure."""
