# Every target sets up what it needs: system packages, Python 3.14 and our packages in .venv, and Blender in the cache.
BIN := .venv/bin
UV := .venv-uv/bin/uv
INSTALL := $(UV) pip install --quiet --constraint constraints.txt
COMPILE := $(UV) pip compile --quiet --upgrade --no-header --no-annotate
LOCK_HEADER := \# The versions that are tested. `make lock` rewrites this file.
BLENDER_REQUIREMENTS := worker/blender/requirements
# The strict editable install links each file, so it is repeated when a directory gains one.
SOURCE_DIRECTORIES := $(shell find app cluster common postprocess scene_specs worker -type d -not -name __pycache__)

.PHONY: setup kubric demo test test-slow test-reader lint docs lock

setup: .venv/.linked .venv/.cycles
kubric: setup .venv/.kubric

# PyBullet has no wheel for these Python versions, so it needs a compiler and Python's headers.
$(UV): scripts/system-packages.txt
	scripts/install-system-packages g++ python3 python3-dev python3-venv
	test -x $@ || python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet --constraint constraints.txt uv
	touch $@

.venv/.dependencies: $(UV) pyproject.toml constraints.txt
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' 2>/dev/null || \
		{ python=$$(scripts/install-python 3.14) && $(UV) venv --quiet --clear --python "$$python" .venv; }
	$(INSTALL) --python .venv --compile-bytecode --requirement pyproject.toml --extra generate --extra view --extra dev
	touch $@

.venv/.linked: .venv/.dependencies $(SOURCE_DIRECTORIES)
	$(INSTALL) --python .venv --no-deps --reinstall --editable . --config-settings editable_mode=strict
	$(BIN)/python -m compileall -q build/__editable__*
	touch $@

.venv/.cycles .venv/.kubric: .venv/.%: $(BLENDER_REQUIREMENTS)/%.txt | .venv/.linked
	python=$$(scripts/install-python 3.13) && PATH="$${python%/*}:$$PATH" $(BIN)/python scripts/install-blender.py $*
	touch $@

demo: setup
	$(BIN)/mvkubric generate demo --out out/demo
	$(BIN)/mvkubric preview out/demo

test: setup
	$(BIN)/pytest -m 'not slow'

test-slow: kubric
	$(BIN)/pytest -m slow

# Everything that needs neither Ray nor a renderer, from a wheel on the latest Python. .venv generates the test data.
test-reader: setup
	python=$$(scripts/install-python 3.15) && $(UV) venv --quiet --clear --python "$$python" .venv-reader
	rm -rf build/lib
	$(INSTALL) --python .venv-reader '.[generate,view]' pytest scipy trimesh
	.venv-reader/bin/pytest -p support.reader_plugin -m 'not slow and not needs_generate_extra' \
		--ignore tests/postprocess/visualize/test_browser.py tests/common tests/scene_specs tests/postprocess

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: setup
	$(BIN)/python scripts/write-api-reference.py >docs/api.md

# $(call lock,OUTPUT,ARGUMENTS) pins the latest versions that `uv pip compile ARGUMENTS` resolves.
lock = pins=$$($(COMPILE) $(2)) && printf '%s\n' '$(LOCK_HEADER)' "$$pins" >$(1)
lock_blender = $(call lock,$(BLENDER_REQUIREMENTS)/$(1).txt,$(BLENDER_REQUIREMENTS)/$(1).in \
	--excludes $(BLENDER_REQUIREMENTS)/excluded.in --python-version 3.13)

lock: $(UV)
	$(call lock,constraints.txt,pyproject.toml --all-extras --python-version 3.14)
	$(call lock_blender,cycles)
	$(call lock_blender,kubric)
