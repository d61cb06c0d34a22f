# The network of bubbliiiing/mobilenet-yolov4-pytorch, layer for layer.
model:
  backbone: ghostnet
  neck: classic
  neck_widths: [128, 256, 512]
