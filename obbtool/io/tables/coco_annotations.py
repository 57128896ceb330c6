"""What a COCO annotation holds besides its shape: its id, area, bbox and `bbox_mode`.

These stay with the table, so that COCO's scorer and writer can use the file's values.
"""
