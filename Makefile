PYTHON ?= python3
BIN := .venv/bin
AGENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5
MORE_AGENTS := @qwen-code/qwen-code@0.24.4 @github/copilot@1.0.102
HOOK_TOOLS := husky@9.1.7 @commitlint/cli@19.8.1 @commitlint/config-conventional@19.8.1 lefthook@2.3.3
TOOLCHAINS := go-nocgo=1.26.3 gradle=9.3.1 maven=3.9.16 nodejs=22 openjdk=21 rust=1.96.0
KUBERNETES := etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-client=1.34.3
RELEASE := 628e531
RELEASES := $(foreach commit,a907375 $(RELEASE),.tools/release-$(commit)/installed)

.PHONY: demo test test-slow newest test-cluster lint bench bench-release docs pins

demo: .venv/installed
	@tests/install-programs git tmux
	@$(BIN)/cmux-team demo

test: lint .tools/installed $(RELEASES) .tools/newest/installed
	tests/isolated --in-memory $(BIN)/pytest -q -n 4

test-slow: .venv/installed .tools/installed $(RELEASES) .tools/kubernetes/installed .tools/slow/installed .tools/toolchains/installed newest
	PATH="$(CURDIR)/.tools/slow/node_modules/.bin:$(CURDIR)/.tools/slow/bin:$$PATH" \
	  tests/isolated $(BIN)/pytest -q -n 3 -m slow

# Read "What is tested" in docs/kubernetes.md before you run this.
test-cluster: .venv/installed .tools/guest/disk
	tests/isolated $(BIN)/pytest -q -m node --node --timeout 900 tests/adapters/kubernetes

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed $(RELEASES)
	@tests/install-programs git tmux
	$(BIN)/python -m benchmarks $(ONLY)

# Each part that the release has too: first the release's own benchmark, then ours.
bench-release: $(RELEASES)
	mkdir -p .tools/release-$(RELEASE)/source && git archive $(RELEASE) benchmarks tests | tar -x -C .tools/release-$(RELEASE)/source
	for name in $(or $(ONLY),latency load traces dashboard knowledge); do \
	  (cd .tools/release-$(RELEASE)/source && ../bin/python -m benchmarks $$name) && $(BIN)/python -m benchmarks $$name; \
	done

docs: .venv/installed
	$(BIN)/python -m docs.commands > docs/commands.md
	$(BIN)/python -m docs.screenshot
	$(BIN)/python -m docs.web_screenshot

pins:
	uv pip compile -q --universal --python-version 3.11 --extra dev --no-header --no-annotate -o constraints.txt pyproject.toml

$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || tests/install-programs python3-venv
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@$(BIN)/python -m compileall -q cmux_team
	@touch $@

# After the environment is made, since with `make -j` both could want the package manager at once.
.tools/installed: Makefile | $(BIN)/pip
	tests/install-programs git tmux ps npm gh zsh fish $(if $(filter Linux,$(shell uname)),ip bwrap socat chromium openssl)
	npm install --silent --no-audit --no-fund --no-package-lock --prefix .tools $(AGENTS)
	@touch $@

# Without CI=true, lefthook's package installs its hooks in this repository.
.tools/slow/installed: Makefile
	tests/install-programs git-crypt git-lfs
	CI=true npm install --silent --no-audit --no-fund --no-package-lock --prefix .tools/slow $(HOOK_TOOLS) $(MORE_AGENTS)
	$(PYTHON) -m venv .tools/slow && .tools/slow/bin/pip install -q pre-commit==4.7.0
	@touch $@

# The package managers, and the wheels for the tests' own index. Without micromamba, their tests skip.
.tools/toolchains/installed:
ifneq ($(shell command -v micromamba),)
	rm -rf $(@D)
	test -e /usr/share/java/junit4.jar || tests/install-programs junit4
	micromamba create -q -y -p $(CURDIR)/$(@D) -c conda-forge $(TOOLCHAINS)
	$(PYTHON) -m venv $(@D)/python && $(@D)/python/bin/pip install -q uv==0.13.15 poetry==2.5.3
	$(@D)/python/bin/pip download -q -d $(@D)/wheels colorama pip poetry-core pytest setuptools wheel
	PATH="$(CURDIR)/$(@D)/bin:$$PATH" npm install --silent --no-audit --no-fund --no-package-lock --prefix $(@D)/node pnpm@12.31.0 jest@29
	@touch $@
endif

# etcd and Kubernetes' control plane, from conda-forge. Without micromamba, their tests skip.
.tools/kubernetes/installed:
ifneq ($(shell command -v micromamba),)
	rm -rf .tools/kubernetes
	micromamba create -q -y -p $(CURDIR)/.tools/kubernetes -c conda-forge $(KUBERNETES)
	@touch $@
endif

# The newest Python, git and tmux that conda-forge has. Without micromamba, the tests that need them skip.
.tools/newest/installed:
ifneq ($(shell command -v micromamba),)
	rm -rf .tools/newest
	micromamba create -q -y -p $(CURDIR)/.tools/newest -c conda-forge python pip git tmux
	@touch $@
endif

# Fetches those again, and installs cmux-team there with the newest libraries, as a user would today.
newest:
ifneq ($(shell command -v micromamba),)
	$(MAKE) --always-make .tools/newest/installed
	.tools/newest/bin/python -m pip install -q -e .
endif

# The virtual machine in which the node runs.
.tools/guest/disk: tests/support/guest/build tests/support/guest/init | .tools/kubernetes/installed
	tests/install-programs git tmux ip openssl socat debootstrap mke2fs qemu-system-x86_64
	tests/support/guest/build .tools/kubernetes/bin/kubelet .tools/guest

# A released version, for the upgrade tests and the benchmarks. It shares the libraries of .venv, and needs one more.
.tools/release-%/installed: | .venv/installed
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install -q --no-deps "git+file://$(CURDIR)@$*"
	$(BIN)/pip --python $(@D)/bin/python install -q -c constraints.txt detect-secrets==1.5.0
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' > "$$(echo $(@D)/lib/*/site-packages)/shared.pth"
	@touch $@
