# VOC2007 + VOC2012 trainval, from the bundled COCO detector. docs/training.md says where to get the data.
init: coco
size: 416
start_size: 0.8
epochs: 30
batch: 32
learning_rate: 0.003
freeze: 0
backbone_rate: 0.3
augment:
  mosaic: 0.5
  scale: 0.4
  aspect: 1.2
  turn: 0.06
  saturation: 0.4
  value: 0.3
