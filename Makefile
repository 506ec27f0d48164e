RUN := scripts/run
LINT := PATCHMILL_ENV=lint $(RUN)

.PHONY: help demo test test-trainers test-faults test-live test-system test-pip test-windows
.PHONY: check format docs screenshots bench package scan pin clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: ## Make a dataset from real data, and a land-cover map with its score
	$(RUN) python scripts/demo.py

test: ## Run the tests; ARGS="..." goes to pytest
	QT_QPA_PLATFORM=offscreen PROJ_NETWORK=OFF $(RUN) pytest -n auto --maxprocesses 4 $(ARGS)

test-trainers: ## Load the exports in Ultralytics, datasets and the like; ARGS="..." goes to pytest
	PATCHMILL_ENV=trainers PROJ_NETWORK=OFF $(RUN) pytest -o testpaths=tests/trainers $(ARGS)

test-faults: ## Kill the commands 100 times, fill their disk as often, and damage more files
	PATCHMILL_TEST_KILLS=100 PATCHMILL_TEST_DAMAGE=10 $(MAKE) test \
		ARGS="--timeout 3600 tests/core/cli/test_campaign.py tests/core/cli/test_damage.py"

test-live: ## Fetch one small scene from each real service; needs the internet
	$(RUN) python tests/live.py

test-system: ## Run the QGIS tests on the QGIS that is installed here; ARGS="..." goes to pytest
	PATCHMILL_ENV=system QT_QPA_PLATFORM=offscreen PROJ_NETWORK=OFF $(RUN) pytest -n auto \
		--maxprocesses 4 -o "testpaths=tests/plugin tests/processing_provider tests/ui" $(ARGS)

test-pip: ## Run the core's tests on a plain pip install, without QGIS; ARGS="..." goes to pytest
	scripts/test-pip $(ARGS)

test-windows: ## Run the core's tests in tests/windows.txt on Python for Windows, under Wine; ARGS="..." goes to pytest
	PATCHMILL_ENV=windows PROJ_NETWORK=OFF PATCHMILL_TEST_KILLS=7 $(RUN) python -m pytest \
		-p no:pytest_qgis -p no:cacheprovider @tests/windows.txt $(ARGS)

# Left out of flake8-qgis: QGS2, which guesses types from method names, and QGS105, against `iface`
# as an argument.
check: ## Check style, types, the order of imports and readiness for Qt6
	$(LINT) ruff check .
	$(LINT) ruff format --check .
	$(LINT) sh -c 'cd "$$QGIS_PLUGINPATH" && PYTHONPATH= mypy --config-file patchmill/pyproject.toml'
	$(LINT) lint-imports --no-logo
	$(LINT) flake8 --select QGS1,QGS4 --ignore QGS105 __init__.py plugin processing_provider ui

format: ## Sort imports and format the code
	$(LINT) ruff check --select I --fix .
	$(LINT) ruff format .

docs: ## Write the recipe and request references from the settings
	$(RUN) python scripts/reference.py recipe > docs/reference/recipe.md
	$(RUN) python scripts/reference.py request > docs/reference/request.md

screenshots: ## Remake the pictures of the manual; needs xvfb-run
	$(RUN) python scripts/figures.py
	$(RUN) python scripts/screenshots.py

bench: ## Time Patchmill beside its peers; ARGS="--help" shows the options
	$(RUN) python tests/benchmarks/run.py $(ARGS)

package: ## Build dist/patchmill-VERSION.zip for QGIS's "Install from ZIP"; ARGS="--help" for its links
	python3 scripts/package.py $(ARGS) dist

scan: package ## Scan the zip as the plugin repository does, with Bandit and detect-secrets
	rm -rf build/scan
	python3 -m zipfile -e "$$(ls -t dist/patchmill-*.zip | head -n 1)" build/scan
	$(LINT) bandit --quiet --recursive build/scan
	$(LINT) sh -c 'find build/scan -type f -exec detect-secrets-hook --no-verify {} +'

pin: ## Add what is new in the public surface to tests/released/surface.txt
	$(RUN) python tests/released/surface.py

clean: ## Remove build products and caches from the checkout
	rm -rf build dist *.egg-info .hypothesis .qgis-settings .*_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +
