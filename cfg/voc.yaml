# VOC2007 + VOC2012 trainval, on a GPU. docs/training.md says where to get the data.
init: imagenet
size: 416
epochs: 150
batch: 32
learning_rate: 0.003
freeze: 0.02
frozen_stages: 0
backbone_rate: 0.5
augment:
  calm_ending: 0.1
