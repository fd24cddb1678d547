.PHONY: build test lint bench packages

build:
	cargo build --release

test: packages
	scripts/test

lint: packages
	scripts/lint

bench:
	cargo bench --bench live

packages:
	scripts/install-packages
