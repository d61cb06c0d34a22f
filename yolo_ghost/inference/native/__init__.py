"""For prediction only. Compiles a GhostNet detector to machine code for this CPU, through llvmlite.

General runtimes spend a third of their time on this network moving data between its many small
operators. Here maps are row x column x channel, a concatenation or a slice is only a view, and
element-wise operators run on a convolution's results while those are still in registers.
"""
