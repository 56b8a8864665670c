PYTHON ?= python3
BIN := .venv/bin
RUN := t2t_runs/transformer_auto-translate_ende_generated

.PHONY: quickstart test lint test-serving-2.20

quickstart: .venv/installed
	$(BIN)/t2t-sbd-trainer --train_steps=200 --worker_gpu=0
	@set -e; data=$$($(BIN)/t2t-sbd-datagen --problem=translate_ende_generated); \
	$(BIN)/t2t-sbd-decoder --output_dir=$(RUN) \
		--decode_from_file=$$data/test.source --decode_to_file=$(RUN)/test.translation; \
	echo; paste -d '\n' $$data/test.source $(RUN)/test.translation /dev/null | head -n 15; \
	$(BIN)/t2t-sbd-bleu --translation=$(RUN)/test.translation --reference=$$data/test.target
	@echo; echo "See the curves with: $(BIN)/tensorboard --logdir=t2t_runs"

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Runs the exports under the TensorFlow that the stock server is built from; a 600 MB download.
test-serving-2.20: .venv/installed
	old=$$($(BIN)/python -c 'from benchmarks import peers; print(peers.serving_generation())') && \
	T2T_SBD_OLD_PYTHON=$$old/python $(BIN)/python -m pytest tests/test_serving.py -k generation

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@
