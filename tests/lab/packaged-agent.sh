#!/bin/bash
# usage: packaged-agent.sh ARCHITECTURE
# Builds the agent with the packages' linker and glibc, but unoptimised, which is several times quicker.
# Prints the program on stdout, and progress on stderr.
set -euo pipefail
cd "$(dirname "$0")/../.."
triple=$1-unknown-linux-gnu

# A test has these from the cargo that runs it, and build scripts would take them for a change.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}" LD_LIBRARY_PATH
CARGO_TARGET_DIR=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}/packaged-agent")
export CARGO_TARGET_DIR CARGO_INCREMENTAL=0
mkdir -p "$CARGO_TARGET_DIR"
exec 9>"$CARGO_TARGET_DIR.lock"
flock 9

if [ "$1" = aarch64 ] && [ ! -d "$(rustc --print target-libdir --target "$triple")" ]; then
  RUSTC=$(tests/lab/arm64-rust.sh)
  export RUSTC
fi

# cargo goes by the times of files, so it could take another checkout's build for this one's.
checkout=$CARGO_TARGET_DIR/$triple.checkout
if [ "$(cat "$checkout" 2>/dev/null)" != "$PWD" ]; then
  cargo clean --quiet --locked --target "$triple" -p muster-agent -p muster-proto
  echo "$PWD" >"$checkout"
fi

packaging/packages/zigbuild "$1" -p muster-agent >&2 9>&-
echo "$CARGO_TARGET_DIR/$triple/debug/muster-agent"
