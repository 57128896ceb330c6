"""Tell from an image's name which scene it was made from."""

import re

from obbtool.core.images import TILE_NAME

_ROBOFLOW_COPY = re.compile(r"(.+?)(?:_(?i:jpe?g|png|bmp|tiff?|webp))*\.rf\.[0-9A-Za-z]+")


def before_roboflow(stem: str) -> str:
    """The stem that an image had before Roboflow exported it, once or several times.

    >>> before_roboflow("quay_jpg.rf.9e1f"), before_roboflow("quay")
    ('quay', 'quay')
    """
    while match := _ROBOFLOW_COPY.fullmatch(stem):
        stem = match[1]
    return stem


def scene_of(stem: str) -> str:
    """The stem without the endings that tiling and Roboflow add.

    >>> scene_of("P1__1024__824___0_png.rf.9e1f"), scene_of("P1__1024__0___0__512__0___0")
    ('P1', 'P1')
    """
    stem = before_roboflow(stem)
    return scene_of(match[1]) if (match := TILE_NAME.fullmatch(stem)) else stem
