"""Model files: ours, ImageNet backbones, and checkpoints of the reference detector."""
