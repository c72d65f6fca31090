PYTHON ?= python3
WORK ?= work
SUITE ?= forky
BIN = .venv/bin

.PHONY: demo lint quick test docs wheels generated slurm real gpu source benchmark faults survey

demo: .venv/eb
	PYTHON=$(PYTHON) scripts/demo.sh $(WORK)/demo $(WORK)/releases/archives

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

quick: lint
	$(BIN)/pytest --quiet --quick --ignore tests/real

test: lint
	command -v chromium || scripts/apt.sh chromium || echo "Missing: chromium, so the browser test is skipped"
	scripts/slurm.sh
	lmod=$$(scripts/lmod.sh $(WORK)) && LMOD_CMD=$$lmod $(BIN)/pytest -n auto --dist loadgroup --ignore tests/real
	$(MAKE) wheels

docs: .venv/test
	$(BIN)/python -m sphinx -W -n docs $(WORK)/docs

wheels: .venv/test
	$(BIN)/python scripts/fetch.py releases $(WORK)/releases 2.6.0 newest
	$(BIN)/python scripts/fetch.py module $(WORK)/releases/module
	lmod=$$(scripts/lmod.sh $(WORK)) && LMOD_CMD=$$lmod RELEASES=$(WORK)/releases scripts/offline.sh $(BIN)/pytest tests/real/wheels

generated: .venv/test
	$(BIN)/python -m tests.generated --seed $(or $(SEED),0) --count $(or $(COUNT),1000) --keep $(WORK)/generated

slurm: .venv/test
	PYTHON=$(BIN)/python scripts/slurm.sh $(WORK)/slurm-$(SUITE) $(SUITE)
	lmod=$$(scripts/lmod.sh $(WORK)) && for root in "" $(abspath $(WORK))/slurm-$(SUITE); do \
	    LMOD_CMD=$$lmod SLURM_ROOT=$$root $(BIN)/pytest tests/slurm tests/pipeline/test_slurm.py || exit; done

real: .venv/test
	$(BIN)/python scripts/fetch.py releases $(WORK)/releases
	$(BIN)/python scripts/fetch.py module $(WORK)/releases/module
	$(BIN)/python scripts/fetch.py company $(WORK)/releases
	scripts/slurm.sh
	lmod=$$(scripts/lmod.sh $(WORK)) && LMOD_CMD=$$lmod RELEASES=$(WORK)/releases scripts/offline.sh $(BIN)/pytest tests/real

gpu: .venv/test
	$(if $(TORCH),,$(BIN)/python scripts/fetch.py releases $(WORK)/releases 2.6.0)
	TORCH_PYTHON=$(or $(TORCH),$(WORK)/releases/2.6.0/env/bin/python) TORCH_TREE=$(if $(TORCH),$(TREE),$(WORK)/releases/2.6.0/tree) \
	    scripts/offline.sh $(BIN)/pytest tests/gpu -v -rA $(ARGS) -o junit_logging=all \
	    --junit-xml $(WORK)/gpu-check.xml; code=$$?; echo "Please send back $(WORK)/gpu-check.xml"; exit $$code

source: .venv/test
	PYTHON=$(BIN)/python scripts/source/build.sh $(WORK)/chroot

benchmark: .venv/test
	$(BIN)/python scripts/fetch.py releases $(WORK)/releases 2.6.0
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.estimate
	$(BIN)/python -m benchmarks.simulate $(WORK)/releases/2.6.0
	scripts/offline.sh $(BIN)/python -m benchmarks.representative $(WORK)/releases/2.6.0 $(ARGS)
	scripts/offline.sh $(BIN)/python -m benchmarks.cpu_profile $(WORK)/releases/2.6.0
	scripts/offline.sh $(BIN)/python -m benchmarks.speed $(WORK)/releases/2.6.0
	scripts/offline.sh $(BIN)/python -m benchmarks.long_run $(WORK)/releases/2.6.0 $(WORK)/long-run torchgate run_test.py

faults: .venv/test
	$(BIN)/python scripts/fetch.py releases $(WORK)/releases 2.8.0
	scripts/offline.sh $(BIN)/python -m benchmarks.miscompile $(WORK)/releases/2.8.0 $(WORK)/miscompile $(ARGS)
	scripts/offline.sh $(BIN)/python -m benchmarks.seeded $(WORK)/releases/2.8.0
	$(WORK)/releases/2.8.0/env/bin/python benchmarks/kernel_coverage.py

survey: .venv/test
	$(BIN)/python scripts/fetch.py releases $(WORK)/releases 2.6.0 2.8.0
	for each in 2.6.0 2.8.0; do \
	    scripts/offline.sh $(BIN)/python -m benchmarks.survey $(WORK)/releases/$$each $(WORK)/survey-$$each || exit; done

.venv/eb .venv/test: .venv/%: setup.cfg
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 9))' || \
	    { echo "Missing: Python 3.9+ with venv (Debian: python3-venv). To choose one: make PYTHON=..." >&2; exit 2; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=21.3'
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
