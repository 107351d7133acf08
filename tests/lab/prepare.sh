#!/bin/bash
# usage: prepare.sh [rhel-like|ubuntu-like]
# Installs what the lab needs on this host and builds that guest, or else the plain one, unless that is done already.
# Prints the guest's directory on stdout, and progress on stderr.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
cache=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}")

if [ "$(id -u)" != 0 ] || [ ! -e /etc/debian_version ] || [ "$(uname -m)" != x86_64 ]; then
  echo "the lab needs root on Debian for x86-64" >&2
  exit 1
fi

mkdir -p "$cache"
flock --close "$cache/packages.lock" "$here/host-packages.sh" >&2

# usage: build RECIPE BASE [FILE...]
# Prints the directory that RECIPE has filled. It is named after BASE, the recipe and the files that the recipe reads.
build() {
  local recipe=$1 base=$2 work=$cache/${1%.sh} built
  shift 2
  built=$cache/$(cd "$here" && cat "$recipe" guest-parts.sh "$@" - <<<"$base" | sha256sum | cut -c1-16)
  exec 9>"$work.lock"
  flock 9
  if [ ! -d "$built" ]; then
    echo "running $recipe for $built; this takes a few minutes, once" >&2
    rm -rf --one-file-system "$work.partial"
    # In a mount namespace of its own, a build that is killed leaves nothing mounted.
    unshare --mount "$here/$recipe" "$work.partial" "$base" >"$work.log" 2>&1 9>&- || {
      tail -n 40 "$work.log" >&2
      echo "building the guest failed; the whole log is $work.log" >&2
      exit 1
    }
    mv "$work.partial" "$built"
  fi
  echo "$built"
}

if [ $# = 0 ]; then
  build build-guest.sh '' guest-packages.txt
else
  roots=$(build install-cloud-guests.sh '')
  build "set-up-$1.sh" "$roots/$1"
fi
