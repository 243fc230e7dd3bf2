# Each target installs the packages that it lacks. docs/internals/contributing.md describes them all.

AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=AIRLOCK_TEST_TIME_FACTOR,AIRLOCK_TEST_SANITIZED)
PYTHON := /usr/bin/python3 -B
PYTEST = $(AS_ROOT) $(PYTHON) -m pytest --numprocesses=auto --maxprocesses=4 $(if $(ONLY),-k '$(ONLY)') $(if $(FIRECRACKER),--firecracker=$(abspath $(FIRECRACKER)))
FUZZ_SECONDS := 60
SOAK_MINUTES := 30
PREFIX := /usr/local
HOSTS := debian-12 debian-13 ubuntu-24.04
STEPS := demo package test
ROOTS := build/hosts

# Warnings are errors in CI alone, as a newer compiler always finds more. Meson's errors go to its log.
CONFIGURE = meson setup -Dwerror=$(if $(CI),true,false) $(1) $(2) >/dev/null || { grep ERROR $(1)/meson-logs/meson-log.txt; exit 1; }

.PHONY: all bench clean deb demo demo-fleet format fuzz image images install lint sanitized sdk soak test test-firecracker test-full \
	test-hosts test-kubernetes test-sanitized test-system test-unit tools
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@test -f build/build.ninja || $(call CONFIGURE,build)
	@ninja -C build

install: all
	@$(if $(DESTDIR),,scripts/install-packages run)
	$(if $(DESTDIR),,$(AS_ROOT)) packaging/install '$(DESTDIR)' '$(PREFIX)'

deb: all
	@scripts/install-packages deb
	@packaging/make-deb

sdk: build/venv/installed
	rm -rf build/sdk
	build/venv/bin/pip wheel --quiet --no-deps --wheel-dir build/sdk sdk/python
	cp -r sdk/typescript build/sdk
	cd build/sdk/typescript && npm install --no-audit --no-fund --loglevel=error && npm pack --loglevel=error --pack-destination ..

image: images
	@scripts/install-packages image
	@$(AS_ROOT) packaging/make-image '$(FIRECRACKER)' $(TEMPLATES)

# A home whose kernel and template the demo, the tests and the benchmarks share.
images: all
	@scripts/install-packages run demo
	$(AS_ROOT) env AIRLOCK_HOME=build/home build/airlock setup

demo: images
	@$(AS_ROOT) env AIRLOCK_HOME=$(CURDIR)/build/home PATH="$(CURDIR)/build:/usr/bin:/bin" examples/demo

demo-fleet: images build/peers/seaweedfs
	@scripts/install-packages fleet
	@$(AS_ROOT) env AIRLOCK_HOME=$(CURDIR)/build/home PATH="$(CURDIR)/build:/usr/bin:/bin:$(CURDIR)/build/peers/seaweedfs/bin" examples/demo-fleet

SANITIZED_OPTIONS := -Dtests=true -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1

sanitized:
	@scripts/install-packages build test
	@test -f build/sanitized/build.ninja || CC=clang $(call CONFIGURE,build/sanitized,$(SANITIZED_OPTIONS))
	@ninja -C build/sanitized all tests/airlock tests/airlock-control tests/airlock-ssh-proxy
	@ln -sf ../../airlock-guest build/sanitized/tests

build/venv/installed: scripts/lint-requirements.txt
	@scripts/install-packages lint
	$(PYTHON) -m venv build/venv
	build/venv/bin/pip install --quiet --requirement $<
	@touch $@

build/node/installed: scripts/npm/package-lock.json
	@scripts/install-packages build
	scripts/install-npm build/node
	@touch $@

PEERS := $(patsubst tests/system/peers/%.txt,build/peers/%,$(wildcard tests/system/peers/*.txt tests/system/peers/guest/*.txt))
FULL_PEERS := $(patsubst tests/system/peers/%.txt,build/peers/%,$(wildcard tests/system/peers/full/*.txt))

tools: $(addprefix build/tools/,busybox docker-registry nginx openssh promtool survey survey-musl vim) $(PEERS) build/node/installed
	@scripts/install-packages test

# Other people's clients and servers, each in a folder. Those with compiled code that tests copy into a guest
# are for the Python of the stock template, which may differ from the host's.
build/peers/guest/%: PIP_OPTIONS := --python-version 3.13 --only-binary :all:
build/peers/%: tests/system/peers/%.txt | build/venv/installed
	rm -rf $@ $@.new
	build/venv/bin/pip install --quiet $(PIP_OPTIONS) --target $@.new --requirement $<
	@mv $@.new $@

# Debian has no S3 server that checks signatures. Without micromamba, its test is skipped.
build/peers/seaweedfs:
	if command -v micromamba; then micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge seaweedfs; fi

build/peers/full/collector: tests/system/peers/full/collector.yaml
	@scripts/install-packages full
	rm -rf $@ && mkdir -p $@.new
	env 'dist.output_path=$@.new' go run go.opentelemetry.io/collector/cmd/builder@v0.166.0 --config $<
	@mv $@.new $@

# The coding agents, as npm publishes them.
build/peers/agents: tests/system/peers/full/agents.npm
	rm -rf $@ $@.new && mkdir -p $@.new
	cd $@.new && sed "s/ARCH/$$(node -p process.arch)/" $(CURDIR)/$< | xargs npm pack --silent >/dev/null
	@mv $@.new $@

build/peers/kubernetes:
	if command -v micromamba; then micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge \
		etcd kubernetes-client kubernetes-helm kubernetes-server; fi

# Only later releases have a package for it alone.
build/tools/promtool:
	$(AS_ROOT) scripts/unpack-tool $(if $(shell apt-cache pkgnames promtool),promtool,prometheus) promtool $@

build/tools/dnsmasq:
	$(AS_ROOT) scripts/unpack-tool dnsmasq-base dnsmasq $@

build/tools/nginx:
	$(AS_ROOT) scripts/unpack-tool nginx nginx $@

build/tools/openssh:
	$(AS_ROOT) scripts/unpack-tool openssh-server '' $@

build/tools/pgbouncer:
	$(AS_ROOT) scripts/unpack-tool pgbouncer pgbouncer $@

# Debian has only MariaDB. Without micromamba, the test against MySQL itself is skipped.
build/peers/mysql:
	if command -v micromamba; then micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge mysql-server mysql-client; fi

build/tools/haproxy:
	$(AS_ROOT) scripts/unpack-tool haproxy haproxy $@

build/tools/crun:
	$(AS_ROOT) scripts/unpack-tool crun crun $@

build/tools/runsc:
	$(AS_ROOT) scripts/unpack-tool runsc runsc $@

build/tools/busybox:
	$(AS_ROOT) scripts/unpack-tool busybox-static busybox $@

build/tools/docker-registry:
	$(AS_ROOT) scripts/unpack-tool docker-registry docker-registry $@

build/tools/survey: tests/system/peers/survey.c | build/tools/busybox
	$(AS_ROOT) gcc -D_GNU_SOURCE -O1 -static -o $@ $<

build/tools/survey-musl: tests/system/peers/survey.c | build/tools/busybox
	@scripts/install-packages test
	$(AS_ROOT) musl-gcc -D_GNU_SOURCE -O1 -o $@ $<

build/tools/vim:
	$(AS_ROOT) scripts/unpack-tool vim-tiny vim.tiny $@

lint: sanitized build/venv/installed build/node/installed
	@scripts/install-packages lint
	scripts/lint $(LINT_OPTIONS)

format: build/venv/installed build/node/installed
	@scripts/install-packages lint
	clang-format-19 -i $$(find bench src tests -name '*.[ch]')
	build/venv/bin/ruff check --quiet --select I --fix
	build/venv/bin/ruff format --quiet
	build/venv/bin/python -B sdk/python/generate_sync.py
	build/node/node_modules/.bin/prettier --log-level=warn --write web sdk/typescript/src tests/system/peers/*.ts eslint.config.js

# With the host processes under ASan and UBSan. pytest exits with 5 if ONLY leaves it no test.
SANITIZED_PYTEST = AIRLOCK_TEST_SANITIZED=1 $(PYTEST) tests/system $(1) $(if $(ONLY),|| [ $$? = 5 ])

test: LINT_OPTIONS := --quick
test: lint images tools build/peers/seaweedfs build/peers/kubernetes
	@$(call SANITIZED_PYTEST,-m 'sanitized and not slow and not lengthy')
	@$(PYTEST) -m 'not slow and not lengthy' tests

test-full: lint images tools $(FULL_PEERS) build/peers/agents build/peers/full/collector build/peers/kubernetes \
		build/peers/mysql build/peers/seaweedfs
	@scripts/install-packages full
	@$(call SANITIZED_PYTEST,-m sanitized)
	@$(PYTEST) tests

test-unit: sanitized
	@$(PYTEST) tests/unit tests/fuzz

test-system: images tools
	@$(PYTEST) -m 'not slow' tests/system

test-sanitized: sanitized images tools
	@AIRLOCK_TEST_SANITIZED=1 $(PYTEST) -m 'not slow' tests/system

test-hosts:
	@scripts/install-packages hosts
	@$(AS_ROOT) env STEPS='$(STEPS)' ONLY='$(ONLY)' REUSE='$(REUSE)' tests/hosts/run '$(ROOTS)' $(HOSTS)

soak: images tools
	@$(PYTEST) --numprocesses=0 --capture=no --soak=$(SOAK_MINUTES) tests/system/test_soak.py

test-firecracker: images tools build/peers/seaweedfs
	@$(AS_ROOT) tests/firecracker/run '$(FIRECRACKER)' $(if $(ONLY),-k '$(ONLY)')

test-kubernetes: image tools build/tools/dnsmasq build/peers/seaweedfs build/peers/kubernetes
	@scripts/install-packages kubernetes
	@$(AS_ROOT) tests/kubernetes/run $(if $(ONLY),-k '$(ONLY)')

fuzz: sanitized
	tests/fuzz/run $(FUZZ_SECONDS) $(ONLY)

bench: images $(addprefix build/tools/,busybox crun haproxy nginx openssh pgbouncer runsc) build/peers/seaweedfs
	@scripts/install-packages bench
	@ninja -C build bench-searches >/dev/null
	@$(AS_ROOT) env FIRECRACKER='$(abspath $(FIRECRACKER))' $(PYTHON) bench/run.py $(ONLY)

clean:
	$(AS_ROOT) rm -rf build
