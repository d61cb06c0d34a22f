# The default: GhostNet 1.0 under the lean neck.
# Every setting has a default that suits the data set; docs/training.md lists them.
# With no `model` section, `--init FILE` brings that file's architecture with it.
init: auto
