#!/bin/bash
# Installs OpenTofu and the providers that the Terraform module needs, unless that is done already.
# Prints the program and then the directory of providers on stdout, and progress on stderr.
set -euo pipefail

cache=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}")
prefix=$cache/opentofu
mkdir -p "$cache"
exec 9>"$cache/opentofu.lock"
flock 9

packages=(terraform-provider-{external,local})
if ! tofu=$(command -v tofu); then
  tofu=$prefix/bin/tofu
  packages+=(opentofu)
fi
if ! grep -qsxF "${packages[*]}" "$prefix/complete" || [ ! -x "$tofu" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "the tests of the Terraform module need micromamba, to install from conda-forge" >&2
    exit 1
  fi
  rm -rf --one-file-system "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "${packages[@]}" >&2 9>&-
  echo "${packages[*]}" >"$prefix/complete"
fi

# The packages file the providers under Terraform's registry, and OpenTofu looks under its own.
module=$(dirname "$(readlink -f "$0")")/../../packaging/terraform
registry=$(TF_CLI_CONFIG_FILE=/dev/null "$tofu" -chdir="$module" providers -no-color |
  sed -n 's|.*provider\[\(.*\)/hashicorp/external\].*|\1|p')
if [ ! -d "$prefix/mirror/$registry/hashicorp" ]; then
  mkdir -p "$prefix/mirror/$registry"
  cp --archive --link "$prefix"/plugins/*/hashicorp "$prefix/mirror/$registry/"
fi
printf '%s\n' "$tofu" "$prefix/mirror"
