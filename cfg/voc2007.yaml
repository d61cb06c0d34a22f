# The bundled `voc` detector: VOC2007 trainval alone, on a CPU. model_data/README.md has its commands.
size: 416
epochs: 10
batch: 16
learning_rate: 0.002
freeze: 0
backbone_rate: 0.3
start_size: 0.85
augment:
  mosaic: 0.5
  scale: 0.4
  aspect: 1.2
  turn: 0.06
  saturation: 0.4
  value: 0.3
