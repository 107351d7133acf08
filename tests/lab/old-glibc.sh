#!/bin/bash
# Installs AlmaLinux 8's glibc, as conda-forge repacks it, unless that is done already.
# Prints the root that holds it on stdout, and progress on stderr.
set -euo pipefail

cache=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}")
prefix=$cache/glibc-2.28
mkdir -p "$cache"
exec 9>"$prefix.lock"
flock 9

if [ ! -e "$prefix/complete" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "the test on an old glibc needs micromamba, to install from conda-forge" >&2
    exit 1
  fi
  rm -rf --one-file-system "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge sysroot_linux-64=2.28 >&2 9>&-
  touch "$prefix/complete"
fi
echo "$prefix/x86_64-conda-linux-gnu/sysroot"
