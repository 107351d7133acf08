#!/bin/bash
# Installs the host's share of the lab, without letting the packages start or enable their services.
set -euo pipefail

packages=(
  apt-utils e2fsprogs genisoimage iproute2 mmdebstrap openssh-client openssl python3 qemu-system-x86 qemu-utils
  curl git libfaketime libsystemd-dev pkg-config systemd time tinyproxy-bin
  ldap-utils samba samba-ad-dc samba-ad-provision samba-dsdb-modules samba-vfs-modules winbind
  faketime krb5-user libsasl2-modules-gssapi-mit slapd systemd-container
  ansible-core clustershell createrepo-c gpg gpg-agent rpm
  chromium chromium-driver munge pgbouncer postgresql prometheus python3-jsonschema slurm-client slurmctld
  swtpm tpm2-tools
)
declare -A services=(
  [samba]="smbd nmbd samba-ad-dc" [winbind]=winbind [slapd]=slapd
  [munge]=munge [pgbouncer]=pgbouncer [postgresql]=postgresql [prometheus]=prometheus [slurmctld]=slurmctld
)

installed() { [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }
apt_get() { DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 "$@"; }

missing=()
for package in "${packages[@]}"; do
  installed "$package" || missing+=("$package")
done
[ ${#missing[@]} != 0 ] || exit 0
echo "installing ${missing[*]}"

# A qemu-utils from backports conflicts with the release's emulator, so both come from the release.
if ! installed qemu-system-x86; then
  missing+=("qemu-utils/$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)")
fi

policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap 'rm -f $policy' EXIT
  printf '#!/bin/sh\nexit 101\n' >$policy
  chmod 755 $policy
fi

apt_get update || echo "some package lists are out of date; trying with what there is"
apt_get install --yes --no-install-recommends --allow-downgrades "${missing[@]}" >/dev/null

if command -v systemctl >/dev/null; then
  for package in "${missing[@]}"; do
    for service in ${services[$package]:-}; do
      systemctl --quiet --root=/ disable "$service.service"
    done
  done
fi
