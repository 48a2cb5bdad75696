PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO_RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: install demo test lint docs site experts

install: $(VENV)/.installed

$(VENV)/.installed: setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[mujoco,gym,minari,test,lint,docs]"
	touch $@

demo: install
	$(BIN)/irl-lib imitate Hopper-v5 --ignore-actions --out $(DEMO_RUN)
	$(BIN)/irl-lib eval $(DEMO_RUN)

test: install
	$(BIN)/python -m pytest -q -n auto --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Writes docs/settings.md and docs/pairs.md from the code.
docs: install
	$(BIN)/python docs/generate.py

# Builds the manual in build/site. A broken link fails.
site: install
	PATH="$(BIN):$$PATH" $(BIN)/python -m mkdocs build

# Trains the three experts, and records the bundled demonstrations anew.
experts: install
	rm -rf runs/experts
	$(BIN)/irl-lib train CartPole-v1 --steps 100000 --workers 1 --out runs/experts/CartPole-v1
	$(BIN)/irl-lib train Pendulum-v1 --steps 400000 --workers 1 --out runs/experts/Pendulum-v1
	$(BIN)/irl-lib train Hopper-v5 --steps 800000 --workers 1 --set gamma=0.995 --out runs/experts/Hopper-v5
	rm -f irl_lib/demos/data/*.npz
	$(BIN)/irl-lib record runs/experts/CartPole-v1 --episodes 10 --stochastic --out irl_lib/demos/data/CartPole-v1.npz
	$(BIN)/irl-lib record runs/experts/Pendulum-v1 --episodes 50 --out irl_lib/demos/data/Pendulum-v1.npz
	$(BIN)/irl-lib record runs/experts/Hopper-v5 --episodes 5 --out irl_lib/demos/data/Hopper-v5.npz
