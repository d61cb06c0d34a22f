# For GPUs, which depthwise convolutions waste: G-GhostNet under a neck of plain convolutions.
model:
  backbone: g-ghostnet
  regnet: regnetx_004
  neck: plain
  neck_widths: [48, 96, 160]
