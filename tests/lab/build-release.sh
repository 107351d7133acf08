#!/bin/bash
# usage: build-release.sh COMMIT
# Builds the programs of an earlier commit, unless that is done already. Prints their directory on stdout.
set -euo pipefail
cd "$(dirname "$0")/../.."

out=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}")/release-$1
if [ ! -d "$out" ]; then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  git archive "$1" | tar -x -C "$work"
  (cd "$work" && CARGO_TARGET_DIR=target cargo build --locked --package muster --package muster-agent) >&2
  install -D -t "$out.partial" "$work"/target/debug/{muster,muster-agent}
  mv "$out.partial" "$out"
fi
echo "$out"
