import pytest

from yolo_ghost.data.synthetic import write_shapes


@pytest.fixture
def few(tmp_path):
    return write_shapes(tmp_path / "few", train=9, val=3)
