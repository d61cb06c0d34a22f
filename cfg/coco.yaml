# The recipe of the bundled `coco` detector, whose commands are in model_data/README.md.
init: coco
size: 416
start_size: 0.7
epochs: 30
batch: 32
learning_rate: 0.004
freeze: 0
backbone_rate: 0.6
repeat_threshold: 0.03
# Darknet's. k-means would spend four of the nine on COCO's boxes of under 25 pixels.
anchors: 12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401
augment:
  mosaic: 0.3
  scale: 0.3
  aspect: 0.9
  turn: 0.04
  saturation: 0.4
  value: 0.3
