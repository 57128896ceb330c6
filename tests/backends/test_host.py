from functools import partial

import numpy as np
import pytest

from obbtool import ObbError
from obbtool.backends.host import validate_boxes
from obbtool.core.boxes import Boxes
from obbtool.core.validation import argument_locator, check_boxes


def error_message(check, boxes):
    try:
        check(Boxes.by_width(boxes))
    except ObbError as error:
        return str(error)
    return None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [4, 5, 6, 8, 10])
def test_the_fast_check_agrees_with_the_full_check(width, dtype):
    for column in range(width):
        for value in (np.nan, np.inf, -np.inf, np.finfo(dtype).max, -1.0, -0.0, 2.0, 50.0):
            boxes = np.tile(np.arange(width, dtype=dtype), (3, 1))
            boxes[2, column] = value
            assert error_message(partial(validate_boxes, name="boxes"), boxes) == error_message(
                partial(check_boxes, locate=argument_locator("boxes")), boxes
            )
