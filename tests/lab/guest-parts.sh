#!/bin/bash
# What the guests' recipes share. Each function takes the guest's root.

export LC_ALL=C
umask 022

# shellcheck disable=SC2016 # apt, not the shell, expands the field
known_mirror() { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p; }

host_mirror() {
  [ -n "$(known_mirror)" ] || apt-get -qq update >&2
  known_mirror | grep . || { echo "apt knows no Debian mirror" >&2 && return 1; }
}

# usage: bootstrap ROOT SUITE PACKAGES REPOSITORY REPOSITORY_PACKAGES
bootstrap() {
  local mirror
  mirror=$(host_mirror)
  mkdir -p "$4/partial"
  # shellcheck disable=SC2016 # mmdebstrap gives each hook the root as $1
  REPOSITORY=$4 REPOSITORY_PACKAGES=$5 \
    mmdebstrap --mode=root --variant=minbase --include="$(xargs <<<"$3" | tr ' ' ,)" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*/*' \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --essential-hook='echo COMPRESS=zstd >"$1/etc/initramfs-tools/conf.d/lab"' \
    --customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --yes --download-only \
      -o Dir::Cache::Archives="$REPOSITORY" $REPOSITORY_PACKAGES' \
    "$2" "$1" "deb $mirror $2 main"
  (
    cd "$4" || exit
    rm -r partial lock
    apt-ftparchive packages . >Packages
    apt-ftparchive release . >../Release
    mv ../Release .
  )
}

forget_build_host() {
  rm -f "$1"/etc/ssh/ssh_host_* "$1/etc/hostname" "$1/etc/resolv.conf"
  : >"$1/etc/machine-id"
  printf '127.0.0.1 localhost\n::1 localhost\n' >"$1/etc/hosts"
}

# No guest looks for a metadata service, a mirror, a resolver or a time server outside the lab.
# The second argument is the port on which tests/src/lab/repository.rs serves the guest's repository.
confine_to_lab() {
  printf 'datasource_list: [NoCloud, None]\napt: {preserve_sources_list: true}\n' >"$1/etc/cloud/cloud.cfg.d/99-lab.cfg"
  rm -f "$1"/etc/apt/sources.list.d/*
  echo "deb [trusted=yes] http://10.77.0.1:$2/ ./" >"$1/etc/apt/sources.list"
  mkdir -p "$1"/etc/systemd/{resolved,timesyncd}.conf.d
  printf '[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n' >"$1/etc/systemd/resolved.conf.d/lab.conf"
  printf '[Time]\nFallbackNTP=\n' >"$1/etc/systemd/timesyncd.conf.d/lab.conf"
  if [ -e "$1/etc/chrony/chrony.conf" ]; then sed -i '/^pool /d' "$1/etc/chrony/chrony.conf"; fi
  chroot "$1" systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer
}

use_networkd() {
  chroot "$1" systemctl --quiet enable systemd-networkd
  ln -sf ../run/systemd/resolve/stub-resolv.conf "$1/etc/resolv.conf"
}

# Work that is slow under emulation, and that a cloud image has behind it.
finish() {
  echo 'LABEL=root / ext4 defaults 0 0' >"$1/etc/fstab"
  echo 'en_US.UTF-8 UTF-8' >>"$1/etc/locale.gen"
  chroot "$1" locale-gen
  chroot "$1" update-locale LANG=en_US.UTF-8
  touch "$1/etc/.updated" "$1/var/.updated"
}

# Puts root.img, vmlinuz and initrd beside the root.
pack() {
  cp "$1"/boot/vmlinuz-* "$1/../vmlinuz"
  cp "$1"/boot/initrd.img-* "$1/../initrd"
  mke2fs -q -F -t ext4 -L root -d "$1" "$1/../root.img" 2G
}
