# The stage before `voc2007`: small images, with the backbone still learning from its teacher.
size: 320
epochs: 24
batch: 32
learning_rate: 0.005
freeze: 0
backbone_rate: 1.0
teacher: timm/mobilenetv3_large_100.ra_in1k
teacher_weight: 10
start_size: 0.65
augment:
  mosaic: 0.5
  mixup: 0.15
  calm_ending: 0
  scale: 0.5
  aspect: 1.2
  turn: 0.1
  saturation: 0.5
  value: 0.4
