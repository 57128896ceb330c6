"""`Detections.from_arrays` and `Evaluator` take what users of mmdet and mmrotate hold."""

from types import SimpleNamespace

import pytest
import torch

import obbtool

table = obbtool.Detections.from_arrays
SHIP, BUOY = [50, 40, 30, 10, 0.5], [150, 40, 30, 10, 0]


class MmdetBoxes:
    """The attributes of mmdet's `BaseBoxes`, which cannot be imported without mmcv."""

    def __init__(self, rows):
        self.tensor, self.box_dim = torch.tensor(rows), len(rows[0])

    def __len__(self):
        return len(self.tensor)


@pytest.fixture(params=["dict", "InstanceData"])
def instances(request):
    if request.param == "dict":
        return dict
    return pytest.importorskip("mmengine.structures").InstanceData


@pytest.mark.parametrize("box", [[1, 2, 8, 9], SHIP, [0, 0, 4, 0, 4, 2, 0, 2]], ids=len)
@pytest.mark.parametrize("wrap", [torch.tensor, MmdetBoxes])
def test_a_table_is_made_from_instances_or_their_fields(box, wrap, instances):
    found = instances(bboxes=wrap([box]), scores=torch.tensor([0.5]), labels=torch.tensor([3]))
    for made in table(found, images="a"), table(**found, images="a"):
        assert made.boxes.tolist() == [box]
        assert (made.scores[0], made.labels[0], made.images[0]) == (0.5, 3, "a")
    assert table(found["bboxes"]).boxes.tolist() == [box]
    assert table(found, labels="ship").labels[0] == "ship"


@pytest.mark.parametrize("protocol", ["mmrotate-1", "dota", "coco", "ultralytics"])
def test_a_data_sample_brings_its_ignored_objects(protocol, instances):
    def side(rows, **fields):
        return instances(bboxes=MmdetBoxes(rows), labels=torch.zeros(len(rows)).long(), **fields)

    found = side([BUOY, SHIP], scores=torch.tensor([0.9, 0.8]))
    sample = {"img_id": "P1", "gt_instances": side([SHIP]), "pred_instances": found}
    ignored = {"ignored_instances": side([BUOY])}
    for truth, detections, false_positives in [
        (sample["gt_instances"], found, 1),
        (sample | {"ignored_instances": instances()}, sample, 1),
        (sample | ignored, sample, 0),
        (sample | ignored, found, 0),
    ]:
        evaluator = obbtool.Evaluator(protocol)
        evaluator.update(truth, detections)
        result = evaluator.compute()
        assert (result.images, result.truths, result.tp, result.fp) == (1, 1, 1, false_positives)


def test_masks_are_left_out_and_other_fields_are_refused(instances):
    boxes = torch.tensor([SHIP])
    with pytest.warns(obbtool.ObbWarning, match="masks were left out"):
        assert len(table(instances(bboxes=boxes, masks=torch.ones(1, 4, 4)))) == 1
    for fields in {"bboxes": boxes, "label": [1]}, {"bboxes": boxes, "boxes": boxes}, {}:
        with pytest.raises(obbtool.ObbError, match=r"has the keys.*'bboxes'"):
            table(instances(**fields))


def test_boxes_are_given_once():
    for arguments in {}, {"boxes": [SHIP], "bboxes": [SHIP]}:
        with pytest.raises(obbtool.ObbError, match="once"):
            table(**arguments)


def test_detectron2s_boxes_in_degrees_are_not_taken_for_mmrotates():
    with pytest.raises(obbtool.ObbError, match="boxes"):
        table(SimpleNamespace(tensor=torch.tensor([[50, 40, 30, 10, 5.0]])))
