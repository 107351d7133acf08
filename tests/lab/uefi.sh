#!/bin/bash
# usage: uefi.sh DIR KERNEL INITRD KERNEL_ARGUMENTS
# Installs OVMF, and fills DIR as an EFI system partition, from which the kernel boots with secure boot on or off.
# QEMU's -kernel will not do: it edits the kernel's header, which breaks a signature.
set -euo pipefail

cache=$(readlink -m "${MUSTER_LAB_CACHE:-/var/cache/muster-lab}")
stub=/usr/lib/systemd/boot/efi/linuxx64.efi.stub
# Debian publishes this key for tests, and has it in the db of OVMF_VARS_4M.snakeoil.fd.
key=/usr/share/ovmf/PkKek-1-snakeoil

if [ ! -e $stub ] || [ ! -e $key.key ] || ! command -v sbsign >/dev/null || ! command -v objcopy >/dev/null; then
  DEBIAN_FRONTEND=noninteractive flock --close "$cache/packages.lock" \
    apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
    install --yes --no-install-recommends binutils ovmf sbsigntool systemd-boot-efi >&2
fi

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
printf %s "$4" >"$work/cmdline"

# A unified kernel image: the stub, followed by a section for each part.
read -r size start < <(objdump --section-headers $stub | awk '$1 ~ /^[0-9]+$/ { last = $3 " " $4 } END { print last }')
end=$((16#$start + 16#$size))
sections=()
for part in ".cmdline=$work/cmdline" ".initrd=$3" ".linux=$2"; do
  start=$(((end + 4095) / 4096 * 4096))
  end=$((start + $(stat --dereference --format %s "${part#*=}")))
  sections+=(--add-section "$part" --change-section-vma "${part%%=*}=$start")
done
objcopy "${sections[@]}" $stub "$work/unsigned"

mkdir -p "$1/EFI/BOOT"
openssl pkey -in $key.key -passin pass:snakeoil -out "$work/key"
sbsign --key "$work/key" --cert $key.pem --output "$1/EFI/BOOT/BOOTX64.EFI" "$work/unsigned"
