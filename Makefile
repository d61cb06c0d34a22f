PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Where `test-newest` and `test-oldest` make their environments.
ENVS ?= build/envs
# For the tracking example. Its own requirements would replace the headless OpenCV.
TRACKERS := --no-deps trackers==2.6.1
PYTEST := -m pytest -n 2 --dist worksteal

.PHONY: test demo lint env-newest env-oldest test-newest test-oldest

.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet $(TRACKERS)
	touch $@

test: .venv/installed
	$(BIN)/python $(PYTEST)

# Constraints: none for the newest, and each lower bound of pyproject.toml for the oldest.
CONSTRAINTS_newest := true
CONSTRAINTS_oldest := sed -nE 's/^ +"([A-Za-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml

env-newest env-oldest: env-%:
	$(PYTHON) -m venv --clear $(ENVS)/$*
	$(CONSTRAINTS_$*) > $(ENVS)/$*/constraints.txt
	$(ENVS)/$*/bin/pip install --quiet -c $(ENVS)/$*/constraints.txt -e ".[train,dev]"
	$(ENVS)/$*/bin/pip install --quiet $(TRACKERS)

test-newest test-oldest: test-%: env-%
	$(ENVS)/$*/bin/python $(PYTEST)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/python -m yolo_ghost.data.synthetic runs/demo
	$(BIN)/python predict.py runs/demo/photo.jpg --out runs/demo/detections
	$(BIN)/python train.py --data runs/demo/shapes --size 160 --epochs 15 --out runs/demo/train
	$(BIN)/python eval_coco.py --data runs/demo/shapes --model runs/demo/train/best.safetensors --out runs/demo/eval
	$(BIN)/python predict.py runs/demo/shapes/images/val --model runs/demo/train/best.safetensors --out runs/demo/detections
	$(BIN)/python predict.py runs/demo/clip.mp4 --model runs/demo/train/best.safetensors --out runs/demo/detections
