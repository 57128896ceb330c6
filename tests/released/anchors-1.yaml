# Fitted to 3 objects. Best possible recall 0.3333, from 0.0000; mean best IoU 0.4021, from 0.3010.
anchors:
  image-size: 1024x1024
  strides: [8x12, 16]
  scales: [1.84]
  ratios: [0.544, 0.73]
  rotations: [4]
  center-offset: 0.5
  pos-iou: 0.6
