PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo lint

.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
# For the tracking example. Its own requirements would replace the headless OpenCV.
	$(BIN)/pip install --quiet --no-deps trackers
	touch $@

test: .venv/installed
	$(BIN)/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/python -m yolo_ghost.synthetic runs/demo
	$(BIN)/python predict.py runs/demo/photo.jpg --out runs/demo/detections
	$(BIN)/python train.py --data runs/demo/shapes --size 160 --epochs 15 --out runs/demo/train
	$(BIN)/python eval_coco.py --data runs/demo/shapes --model runs/demo/train/best.safetensors --out runs/demo/eval
	$(BIN)/python predict.py runs/demo/shapes/images/val --model runs/demo/train/best.safetensors --out runs/demo/detections
