"""Train a tiny oriented detector on the samples, on a CPU, in under a minute.

Each training image is drawn from the labels, with one channel for each class.
Usage: python samples/train.py [STEPS]
"""

import math
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

import obbtool
from obbtool.compat.torchmetrics import MeanAveragePrecision

CLASSES = ["large-vehicle", "ship", "small-vehicle"]
SIDE, STRIDE, SHRINK = 64, 4, 2
PIXELS = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).flip(1) + 0.5
ANCHORS = torch.as_tensor(obbtool.pyramid_anchors(SIDE, [STRIDE], [3], rotations=[0]))

truth = obbtool.read(Path(__file__).with_name("labelTxt"))
truth = truth[[label in CLASSES for label in truth.labels.tolist()]]
BOXES = torch.tensor(obbtool.convert(truth.boxes, "rbox")).float()
LABELS = torch.tensor([CLASSES.index(str(label)) for label in truth.labels.tolist()])
SCENES = torch.tensor(truth.images.codes)


def crop() -> tuple[Tensor, Tensor, Tensor]:
    """Return a noisy, randomly rotated image around one object, with its boxes and labels."""
    chosen, angle = torch.randint(len(BOXES), ()), torch.rand(()).item() * math.tau
    cos, sin = math.cos(angle) / SHRINK, math.sin(angle) / SHRINK
    boxes = BOXES[SCENES[chosen] == SCENES]
    boxes[:, :2] -= BOXES[chosen, :2] + torch.randn(2) * 20
    boxes = obbtool.transform(boxes, [[cos, -sin, SIDE / 2], [sin, cos, SIDE / 2]])
    offsets, labels = (boxes[:, :2] - SIDE / 2).abs().amax(1), LABELS[SCENES[chosen] == SCENES]
    is_near, is_visible = offsets < SIDE, offsets < SIDE / 2
    inside = obbtool.points_in_boxes(PIXELS, boxes[is_near]).float()
    image = (inside @ torch.eye(len(CLASSES))[labels[is_near]]).T.reshape(-1, SIDE, SIDE)
    return image + torch.randn_like(image) / 10, boxes[is_visible], labels[is_visible]


def layer(inputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, 32, 3, stride, dilation, dilation)
    return nn.Sequential(convolution, nn.BatchNorm2d(32), nn.ReLU())


def predict(model: nn.Module, images: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return each anchor's box and logits. The model predicts sin and cos of twice the angle."""
    output = model(torch.stack(images)).flatten(2).mT
    angles = torch.atan2(output[..., 4:5], output[..., 5:6]) / 2
    deltas = torch.cat([output[..., :4] / 2, angles], -1)
    return obbtool.decode_deltas(ANCHORS, deltas, check=False), output[..., 6:] - 3


def training_loss(model: nn.Module, crops: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    images, truths, labels = map(list, zip(*crops, strict=True))
    boxes, logits = predict(model, images)
    padded, classes = (nn.utils.rnn.pad_sequence(tensors, True) for tensors in (truths, labels))
    assigned = obbtool.assign(ANCHORS, padded, pos_iou=0.35, neg_iou=0.35)
    batch, anchors = torch.nonzero(assigned > 0, as_tuple=True)
    objects = assigned[batch, anchors] - 1

    predicted, target = boxes[batch, anchors], padded[batch, objects]
    box_loss: Tensor = obbtool.loss(predicted, target, kind="kld") + obbtool.loss(predicted, target)

    # A positive anchor learns to predict its IoU as its score.
    ious = obbtool.iou(predicted.detach(), target, aligned=True)
    target_scores = torch.zeros_like(logits)
    target_scores[batch, anchors, classes[batch, objects]] = ious
    used = assigned >= 0
    score_loss = nn.functional.binary_cross_entropy_with_logits(logits[used], target_scores[used])
    return box_loss + 10 * score_loss


@torch.no_grad()
def score(model: nn.Module, crops: list[tuple[Tensor, Tensor, Tensor]]) -> float:
    metric = MeanAveragePrecision("dota")
    outputs = predict(model, [image for image, _, _ in crops])
    for boxes, logits, (_, truths, classes) in zip(*outputs, crops, strict=True):
        scores, labels = logits.sigmoid().max(1)
        kept = obbtool.nms(boxes, scores, 0.1, labels=labels)
        detections = {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}
        metric.update([detections], [{"boxes": truths, "labels": classes}])
    return float(metric.compute()["map"])


def main(steps: int) -> None:
    torch.manual_seed(0)
    body = layer(len(CLASSES), stride=2), layer(32, stride=2), layer(32), layer(32, dilation=2)
    model = nn.Sequential(*body, nn.Conv2d(32, 6 + len(CLASSES), 1))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps)
    validation = [crop() for _ in range(48)]
    for step in range(steps + 1):
        if step % (steps // 4) == 0:
            print(f"step {step:4}: mAP {score(model.eval(), validation):.2f}", flush=True)
        if step < steps:
            optimiser.zero_grad()
            training_loss(model.train(), [crop() for _ in range(6)]).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            schedule.step()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
