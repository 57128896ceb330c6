"""KITTI's words and placeholders, which its files and its protocol share."""

IMAGE_BOX = "image_box"
"""The key of a 3D box's left, top, right and bottom in the camera's image."""
DONT_CARE = "DontCare"
NO_ANGLE, NO_PLACE, NO_SIZE = -10, -1000, -1
"""What stands for a number that is not known."""


FRAME_KEY = "box_type_3d"
"""The key under which a 3D box says that it is not in the camera's frame."""
