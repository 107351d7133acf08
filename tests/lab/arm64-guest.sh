#!/bin/bash
# Builds a minimal Debian 12 guest for arm64, with stock cloud-init and no agent, unless that is done already.
# Prints its directory, which holds root.img, vmlinuz, initrd and cmdline, on stdout, and progress on stderr.
set -euo pipefail

# Without locales, cloud-init's stock modules end in an error.
packages=(
  linux-image-cloud-arm64 initramfs-tools zstd kmod udev dbus systemd-sysv
  cloud-init netplan.io locales openssh-server sudo curl iproute2 procps nftables
)

# The packages' scripts are arm64 programs. This handler for them lasts only as long as the user namespace.
emulate_arm64() {
  apt-get -qq -o APT::Sandbox::User=root download qemu-user-static
  dpkg-deb --fsys-tarfile qemu-user-static_*.deb |
    tar --extract ./usr/bin/qemu-aarch64-static ./usr/lib/binfmt.d/qemu-aarch64.conf
  mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc || {
    echo "the arm64 guest needs Linux 6.7, where a user namespace has its own binfmt_misc" >&2
    exit 1
  }
  sed "s|:/usr/[^:]*:|:$PWD/usr/bin/qemu-aarch64-static:|" usr/lib/binfmt.d/qemu-aarch64.conf \
    >/proc/sys/fs/binfmt_misc/register
}

# shellcheck disable=SC2016 # apt expands the field, and mmdebstrap gives each hook the root as $1
bootstrap() {
  local mirror
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  mmdebstrap --mode=root --variant=essential --architectures=arm64 --skip=check/qemu --include="apt ${packages[*]}" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*/*' \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"' \
    --essential-hook='printf "%s\n" MODULES=list COMPRESS=zstd COMPRESSLEVEL=1 >"$1/etc/initramfs-tools/conf.d/lab"' \
    --essential-hook='printf "%s\n" virtio_pci virtio_blk ext4 >"$1/usr/share/initramfs-tools/modules.d/lab"' \
    bookworm root "deb ${mirror:?apt knows no Debian mirror} bookworm main"
}

# It knows nothing of the build host, and looks for no metadata service, mirror or resolver.
confine_to_lab() {
  rm -f root/etc/ssh/ssh_host_* root/etc/hostname root/etc/apt/sources.list.d/*
  truncate --size 0 root/etc/{machine-id,resolv.conf,apt/sources.list}
  printf '127.0.0.1 localhost\n::1 localhost\n' >root/etc/hosts
  printf 'datasource_list: [NoCloud, None]\napt: {preserve_sources_list: true}\n' \
    >root/etc/cloud/cloud.cfg.d/99-lab.cfg
  systemctl --quiet --root=root mask apt-daily.timer apt-daily-upgrade.timer
}

pack() {
  echo 'LABEL=root / ext4 defaults 0 0' >root/etc/fstab
  systemctl --quiet --root=root enable systemd-networkd
  # Work that is slow under emulation, and that a cloud image has behind it.
  echo 'locale: C.UTF-8' >>root/etc/cloud/cloud.cfg.d/99-lab.cfg
  echo LANG=C.UTF-8 >root/etc/default/locale
  touch root/etc/.updated root/var/.updated

  echo console=ttyAMA0 >cmdline
  cp root/boot/vmlinuz-* vmlinuz
  cp root/boot/initrd.img-* initrd
  mke2fs -q -t ext4 -L root -d root root.img 2G
}

# Ids are the same inside as outside, so files get their real owners. Only a process outside can say so.
in_user_namespace() {
  # shellcheck disable=SC2016 # the inner shell expands it
  unshare --user sh -c 'until grep -q . /proc/self/gid_map; do sleep 0.1; done; exec "$@"' sh \
    unshare --mount --pid --kill-child --mount-proc "$@" &
  while [ /proc/$!/ns/user -ef /proc/self/ns/user ]; do sleep 0.1; done
  echo '0 0 65536' >/proc/$!/uid_map
  echo '0 0 65536' >/proc/$!/gid_map
  wait $!
}

if [ "${1:-}" = --inside ] && [ $$ = 1 ]; then
  export LC_ALL=C
  umask 022
  cd "$2"
  emulate_arm64
  bootstrap
  confine_to_lab
  pack
  rm -r usr ./*.deb
  exit
fi

cache=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}")
guest=$cache/arm64-$(sha256sum <"$0" | cut -c1-16)
partial=$cache/arm64-partial log=$cache/arm64-build.log
mkdir -p "$cache"
exec 9>"$cache/arm64.lock"
flock 9

if ! command -v qemu-system-aarch64 >/dev/null; then
  DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
    install --yes --no-install-recommends qemu-system-arm >&2 9>&-
fi

if [ ! -d "$guest" ]; then
  echo "building the arm64 guest in $guest; this takes several minutes, once" >&2
  rm -rf --one-file-system "$partial"
  mkdir "$partial"
  in_user_namespace "$(readlink -f "$0")" --inside "$partial" >"$log" 2>&1 9>&- || {
    tail -n 40 "$log" >&2
    echo "building the guest failed; the whole log is $log" >&2
    exit 1
  }
  mv "$partial" "$guest"
fi
echo "$guest"
