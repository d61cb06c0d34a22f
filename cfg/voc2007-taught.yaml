# The stage before `voc2007`: small images, with the backbone still learning from its teacher.
size: 320
epochs: 20
batch: 32
learning_rate: 0.006
freeze: 0
backbone_rate: 1.0
teacher: timm/mobilenetv3_large_100.ra_in1k
teacher_weight: 10
start_size: 0.6
augment:
  mosaic: 0.5
  calm_ending: 0
  scale: 0.4
  saturation: 0.4
  value: 0.3
