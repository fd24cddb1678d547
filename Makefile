.PHONY: build install release test lint docs bench packages

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/etc,$(PREFIX)/etc)
SHARE = $(DESTDIR)$(PREFIX)/share
BINARY ?= target/release/ebbtide

build:
	cargo build --release --locked

# Builds nothing, so that root need not have Rust. A config that is there is kept.
install:
	@test -x "$(BINARY)" || { echo "Run make first." >&2; exit 1; }
	install -D -m 755 "$(BINARY)" "$(DESTDIR)$(BINDIR)/ebbtide"
	"$(BINARY)" sdk "$(DESTDIR)$(PREFIX)" >/dev/null
	install -d "$(DESTDIR)$(PREFIX)/lib/systemd/system" "$(DESTDIR)$(PREFIX)/share/doc/ebbtide/docs"
	sed 's|@BINDIR@|$(BINDIR)|; s|@SYSCONFDIR@|$(SYSCONFDIR)|' packaging/ebbtide.service \
		>"$(DESTDIR)$(PREFIX)/lib/systemd/system/ebbtide.service"
	sed 's|@BINDIR@|$(BINDIR)|; s|@SYSCONFDIR@|$(SYSCONFDIR)|' packaging/ebbtide-collect.service \
		>"$(DESTDIR)$(PREFIX)/lib/systemd/system/ebbtide-collect.service"
	install -D -m 644 packaging/ebbtide.sysusers "$(DESTDIR)$(PREFIX)/lib/sysusers.d/ebbtide.conf"
	test -e "$(DESTDIR)$(SYSCONFDIR)/ebbtide/ebbtide.toml" || \
		install -D -m 644 packaging/ebbtide.toml "$(DESTDIR)$(SYSCONFDIR)/ebbtide/ebbtide.toml"
	"$(BINARY)" manual "$(SHARE)/man/man1"
	install -d "$(SHARE)/bash-completion/completions" "$(SHARE)/zsh/site-functions" "$(SHARE)/fish/vendor_completions.d"
	"$(BINARY)" completions bash >"$(SHARE)/bash-completion/completions/ebbtide"
	"$(BINARY)" completions zsh >"$(SHARE)/zsh/site-functions/_ebbtide"
	"$(BINARY)" completions fish >"$(SHARE)/fish/vendor_completions.d/ebbtide.fish"
	install -m 644 packaging/alerts.yml packaging/grafana.json "$(SHARE)/ebbtide"
	install -m 644 README.md CONTRIBUTING.md LICENSE "$(DESTDIR)$(PREFIX)/share/doc/ebbtide"
	install -m 644 docs/* "$(DESTDIR)$(PREFIX)/share/doc/ebbtide/docs"

release:
	scripts/release

test: packages
	scripts/test

lint: packages
	scripts/lint

# Builds the manual as a site, in target/book.
docs:
	scripts/install-packages mdbook
	scripts/docs

# Runs them all, and fails if any figure has missed its limit.
bench: packages
	cargo bench --no-fail-fast -p ebbtide -p ebbtide-sim -p ebbtide-core -p ebbtide-studies --bench storage --bench live \
		--bench cluster --bench logs --bench auto --bench plans --bench speed --bench forecasts --bench trial

packages:
	scripts/install-packages
