#!/bin/bash
# Unpacks Debian's Rust compiler with its standard library for arm64, unless that is done already. It is for machines
# where rustup has no such target. Prints the compiler on stdout, and progress on stderr.
set -euo pipefail

cache=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}")
prefix=$cache/arm64-rust
mkdir -p "$cache"
exec 9>"$prefix.lock"
flock 9

# With lists of its own, so that the host's dpkg gains no architecture.
apt_with_arm64() {
  "$1" -qq -o APT::Architectures=amd64,arm64 -o APT::Sandbox::User=root -o Dir::State::Lists="$work/lists" \
    -o Dir::Cache="$work" "${@:2}"
}

if [ ! -d "$prefix" ]; then
  work=$prefix.partial
  rm -rf --one-file-system "$work"
  mkdir -p "$work"/{lists,archives}/partial
  cd "$work"
  apt_with_arm64 apt-get update >&2 || echo "some package lists are out of date; trying with what there is" >&2
  apt_with_arm64 apt-get install --yes --download-only --no-install-recommends rustc-web >&2
  apt_with_arm64 apt-get download libstd-rust-web-dev:arm64 >&2
  for deb in archives/*.deb ./*.deb; do dpkg-deb --extract "$deb" root; done
  cat >root/rustc <<'END'
#!/bin/sh
usr=$(dirname "$0")/usr
LD_LIBRARY_PATH=$usr/lib:$usr/lib/x86_64-linux-gnu exec "$usr/bin/rustc" --sysroot "$usr" "$@"
END
  chmod 755 root/rustc
  mv root "$prefix"
  rm -r "$work"
fi
echo "$prefix/rustc"
