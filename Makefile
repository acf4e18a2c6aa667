# Starts a recipe line that needs the pinned control-plane programs, and fetches them if need be.
WITH_TOOLS = SLICEKEEPER_TOOLS="$$(tests/tools.sh)" && export SLICEKEEPER_TOOLS &&
SCRIPTS = .ci/run $(wildcard certs/*.sh release/*.sh tests/*.sh)

# End-to-end tests mostly wait, so more of them run at once than a small machine has cores.
export RUST_TEST_THREADS ?= 6

.PHONY: help bench bench-faults bench-packing bench-scale bench-sharing bench-starts demo dist screenshot test test-quick simulate test-install soak lint

help: ## List these targets
	@awk -F ':.*## ' 'NF == 2 { printf "make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: ## Show slicekeeper on a local control plane; ARGS=--keep leaves a busy fleet running
	cargo build --locked --bin slicekeeper --example demo
	@$(WITH_TOOLS) cargo run --quiet --locked --example demo -- $(ARGS)

screenshot: ## Draw the README's picture again; needs chromium, chromedriver and pngquant
	$(MAKE) demo ARGS=--screenshot=target/page.png
	pngquant --force --strip --nofs --output docs/page.png 128 target/page.png

dist: ## Put the binary's archive, the packaged chart, a krew manifest and checksums in dist/
	cargo build --locked --release --bin slicekeeper
	release/dist.sh archive "$${CARGO_TARGET_DIR:-target}/release/slicekeeper"
	release/dist.sh index

test: ## Run every test; ARGS='--test e2e gangs' runs some
	$(WITH_TOOLS) cargo test --locked --no-fail-fast $(ARGS)

# The chart, alerts, dist, doctor and fleet tests run helm, promtool and kubectl.
test-quick: ## Run the tests that need no control plane and no fetched program
	SEEDS=$${SEEDS:-200} cargo test --locked --no-fail-fast --lib --test offline --test server \
		--test simulation -- --skip alerts:: --skip chart --skip dist:: --skip doctor:: --skip fleet::

simulate: ## Run 100,000 seeds of the simulator; SEEDS=n runs as many, SEED=n replays one
	SEEDS=$${SEEDS:-100000} cargo test --locked --release --config profile.release.package.slicekeeper.overflow-checks=true \
		--test simulation promises -- --nocapture

test-install: ## Check that `cargo install` from git and from the package gives a working server
	$(WITH_TOOLS) tests/install.sh

bench: ## Time placement on a local control plane; POOLS=24 CONTENDERS=limit,gates runs less
	$(WITH_TOOLS) cargo bench --locked --bench control_plane

bench-faults: ## Count the jobs that a trace of host faults interrupts; takes TRACE and SEEDS
	cargo bench --locked --bench faults

bench-packing: ## Measure packing and making room; takes PARTS, SEEDS, JOBS, LOAD and CHECKPOINT
	cargo bench --locked --bench packing

bench-scale: ## Measure how the planner's memory and work grow with the fleet
	cargo bench --locked --bench scale

bench-sharing: ## Replay teams' jobs with and without queues; takes TRACE, FLOODS and STEP
	cargo bench --locked --bench sharing

bench-starts: ## Measure expected starts on such a trace; takes TRACE, FLOODS and STEP
	STARTS=true cargo bench --locked --bench sharing

soak: ## Churn jobs while the server is killed at random; SOAK_SECONDS=600 SOAK_MODE=extender
	$(WITH_TOOLS) cargo test --locked --test e2e -- --ignored --nocapture --exact soak::churn

lint: ## Check formatting, Rust, shell scripts, the release workflow and the chart
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	$(WITH_TOOLS) PATH="$$SLICEKEEPER_TOOLS:$$PATH" shellcheck $(SCRIPTS)
	$(WITH_TOOLS) PATH="$$SLICEKEEPER_TOOLS:$$PATH" actionlint $(wildcard .github/workflows/*.yaml)
	$(WITH_TOOLS) "$$SLICEKEEPER_TOOLS/helm" lint --strict --kube-version 1.34.3 charts/slicekeeper
