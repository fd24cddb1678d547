# Packs a tree that scripts/release has built, and names in %%{tree}.
Name: ebbtide
Version: %{ebbtide_version}
Release: 1
Summary: An I/O scheduler for HPC jobs
License: MIT

%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio

%description
Ebbtide makes unmodified programs take turns at shared storage, so that their
bursts of I/O do not slow each other down.

%install
cp -a %{tree}/. %{buildroot}

%post
if command -v systemd-sysusers >/dev/null; then systemd-sysusers ebbtide.conf || :; fi

%preun
if [ "$1" = 0 ]; then systemctl disable --now ebbtide 2>/dev/null || :; fi

%postun
if [ "$1" != 0 ]; then systemctl daemon-reload 2>/dev/null && systemctl try-restart ebbtide || :; fi

%files
%dir /etc/ebbtide
%config(noreplace) /etc/ebbtide/ebbtide.toml
/usr/bin/ebbtide
/usr/include/ebbtide*
/usr/lib/libebbtide.so*
/usr/lib/pkgconfig/ebbtide.pc
/usr/lib/systemd/system/ebbtide.service
/usr/lib/systemd/system/ebbtide-collect.service
/usr/lib/sysusers.d/ebbtide.conf
/usr/share/bash-completion/completions/ebbtide
/usr/share/ebbtide
/usr/share/fish/vendor_completions.d/ebbtide.fish
/usr/share/zsh/site-functions/_ebbtide
%doc /usr/share/doc/ebbtide
%doc /usr/share/man/man1/ebbtide*
