# COCO 2017, on a GPU. docs/training.md says where to get the data.
init: imagenet
size: 416
epochs: 300
batch: 64
learning_rate: 0.002
weight_decay: 0.03
freeze: 0.003
frozen_stages: 0
backbone_rate: 1.0
augment:
  calm_ending: 0.05
