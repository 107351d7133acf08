#!/bin/bash
# usage: build-layer.sh ROOT
# Builds an overlay layer that adds Puppet, Salt and Ansible to the guest's ROOT, unless that is done already.
# Run install-peers.sh first. Prints the layer on stdout, and progress on stderr.
set -euo pipefail

root=$1
cache=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}")
virtualenvs=("$cache"/peers/{salt,ansible})
# Ansible's apt module would otherwise install python3-apt while it is timed.
packages=(puppet-agent python3-apt)

layer=$cache/peers/layer-$(cat "$0" "${virtualenvs[@]/%//complete}" - <<<"$root" | sha256sum | cut -c1-16)
work=$layer.partial
exec 9>"$cache/peers.lock"
flock 9

if [ ! -d "$layer" ]; then
  echo "adding the peers to the guest; this takes a minute, once" >&2
  rm -rf --one-file-system "$work"
  mkdir -p "$work"/{layer/opt,work,root,debs/partial}
  apt-get -qq install --yes --download-only --no-install-recommends -o APT::Sandbox::User=root \
    -o Dir::State::status="$root/var/lib/dpkg/status" -o Dir::Cache="$work" -o Dir::Cache::Archives="$work/debs" \
    "${packages[@]}" >&2
  cp --archive "${virtualenvs[@]}" "$work/layer/opt/"
  # Their programs name the place where they were installed.
  grep -rlI "^#!$cache/peers/" "$work"/layer/opt/*/bin | xargs sed -i "1s|$cache/peers/|/opt/|"

  # shellcheck disable=SC2016 # the inner shell expands these
  unshare --mount --net --pid --fork sh -ec '
    mount -t overlay -o "lowerdir=$1,upperdir=$2/layer,workdir=$2/work" overlay "$2/root"
    mount -t proc proc "$2/root/proc"
    mount -t tmpfs run "$2/root/run"
    mount --bind "$2/debs" "$2/root/mnt"
    env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive chroot "$2/root" sh -ec "
      dpkg --install /mnt/*.deb
      systemctl --quiet disable puppet.service
      # Ansible takes this for the time of the last update.
      touch --date=@0 /var/lib/apt/lists"' sh "$root" "$work" >"$work/log" 2>&1 || {
    tail -n 40 "$work/log" >&2
    exit 1
  }
  mv "$work/layer" "$layer"
  rm -rf --one-file-system "$work"
fi
echo "$layer"
