TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS)/python/bin:$(TOOLS)/node/node_modules/.bin:$(TOOLS)/conda/bin:$(PATH):/usr/sbin
export NODE_PATH := $(TOOLS)/node/node_modules

.PHONY: demo test lint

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
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps
	git ls-files -z '*.py' | xargs -0 ruff check --line-length 110
	git ls-files -z '*.py' | xargs -0 ruff format --check --line-length 110
	git ls-files -z '*.py' | xargs -0 mypy --strict
	git ls-files -z '*.js' | xargs -0 eslint --config scripts/eslint.config.js
	tsc --project scripts/tsconfig.json
