TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS)/python/bin:$(TOOLS)/node/node_modules/.bin:$(TOOLS)/conda/bin:$(PATH):/usr/sbin
export NODE_PATH := $(TOOLS)/node/node_modules

SEEDS ?= 0..200

.PHONY: demo test lint chaos mutants bench

# The whole story on a throwaway server.
demo:
	@scripts/install.sh server
	cargo run --release --bin emq -- demo

# Every test, on servers that the tests start on loopback.
test:
	@scripts/install.sh test
	cargo test --workspace

# Formatting, lints, types and docs, for Rust, Python and JavaScript.
lint:
	@scripts/install.sh lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy --package echomq --no-default-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps
	git ls-files -z '*.py' | xargs -0 ruff check --line-length 110
	git ls-files -z '*.py' | xargs -0 ruff format --check --line-length 110
	git ls-files -z '*.py' | xargs -0 mypy --strict
	git ls-files -z '*.js' | xargs -0 eslint --config scripts/eslint.config.js
	tsc --project scripts/tsconfig.json

# The seeded fault run, at length.
chaos:
	@scripts/install.sh test
	CHAOS_SEEDS=$(SEEDS) cargo test --workspace --test bus chaos -- --nocapture

# Two laws broken on purpose, which the fault run must catch.
mutants:
	@scripts/install.sh test
	scripts/mutants.sh

# The benchmark. ARGS may be --tiny, --once, or some of: wire archive remote growth.
bench:
	@scripts/install.sh test
	cargo build --release --workspace --bin emq --example bench
	target/release/examples/bench $(ARGS)
