"""Numba kernels for training only: on a CPU, they run the layers faster than torch does.

Tensors keep their NCHW shape, but lie in memory as channel x row x column x image. A 1x1
convolution is then one matrix product, a concatenation costs nothing, and everything between
two 1x1 convolutions works on one contiguous channel at a time. With the images innermost, a
depthwise convolution reads whole, aligned vectors however small the map is.
"""
