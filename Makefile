.PHONY: build test lint bench packages

build:
	cargo build --release

test: packages
	scripts/test

lint: packages
	scripts/lint

bench:
	cargo bench --bench live
	cargo bench -p ebbtide-sim --bench auto --bench plans --bench speed
	cargo bench -p ebbtide-core --bench forecasts

packages:
	scripts/install-packages
