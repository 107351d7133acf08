#!/bin/bash
# usage: build-repositories.sh DIR
# Builds signed repositories DIR/site/{apt,dnf}, their key DIR/key.asc, and DIR/other-key.asc, which signs nothing.
# The packages are listed at the end. Each holds the file /usr/share/NAME-version. apt also has an upgrade for a package
# of the guest's, if the suite is `updates/`. In `patches/`, that upgrade brings what passes for a kernel.
set -euo pipefail

dir=$1
work=$dir/repository-work
export GNUPGHOME=$work/gnupg
mkdir -p "$GNUPGHOME" "$dir"/site/{apt/{stable,updates,patches},dnf}
chmod 700 "$GNUPGHOME"
trap 'gpgconf --kill gpg-agent' EXIT

for key in key other-key; do
  gpg --quiet --batch --passphrase '' --quick-generate-key "$key@lab.test" rsa2048 sign never 2>/dev/null
  gpg --armor --export "<$key@lab.test>" >"$dir/$key.asc"
done

# deb SUITE NAME VERSION [FIELD...], for the architecture $arch, with the script $postinst and the empty file $holds
deb() {
  local suite=$1 name=$2 version=$3 tree=$work/$2-$3-${arch:-all}
  mkdir -p "$tree/DEBIAN" "$tree/usr/share"
  echo "$version" >"$tree/usr/share/$name-version"
  printf '%s\n' "Package: $name" "Version: $version" "Architecture: ${arch:-all}" 'Maintainer: lab' "${@:4}" \
    'Description: for the lab' >"$tree/DEBIAN/control"
  [ -z "${postinst:-}" ] || printf '#!/bin/sh\n%s\n' "$postinst" | install /dev/stdin "$tree/DEBIAN/postinst"
  [ -z "${holds:-}" ] || install -D -m 644 /dev/null "$tree$holds"
  dpkg-deb --build "$tree" "$dir/site/apt/$suite" >/dev/null
}

# rpm NAME VERSION [FIELD...], for the architecture $arch
rpm() {
  local name=$1 version=$2
  printf '%s\n' "Name: $name" "Version: $version" 'Release: 1' 'Summary: for the lab' 'License: none' "${@:3}" \
    %description %install 'mkdir -p %{buildroot}/usr/share' "echo $version >%{buildroot}/usr/share/$name-version" \
    %files "/usr/share/$name-version" >"$work/spec"
  rpmbuild --quiet -bb --target "${arch:-noarch}" --define "_topdir $work/rpm" --define "_dbpath $work/rpmdb" \
    --define "_rpmdir $dir/site/dnf" --define '__os_install_post %{nil}' "$work/spec" >/dev/null
}

for version in 1.0 2.0; do
  deb stable site-tool $version "Depends: libsite (= $version)"
  deb stable libsite $version "Depends: libsite-data (<< $version.1), libsite-data (>= $version)"
  deb stable libsite-data $version
  rpm site-tool $version "Requires: libsite = $version"
  rpm libsite $version
done
deb stable site-plugin 1.0 'Depends: site-tool'
rpm site-plugin 1.0 'Requires: site-tool'

# Two that exclude each other, and one that needs either.
for name in clock-a clock-b; do
  deb stable $name 1.0 'Provides: clock' 'Conflicts: clock'
  rpm $name 1.0 'Provides: clock' 'Conflicts: clock'
done
deb stable clock-user 1.0 'Depends: clock' 'Recommends: extra'
rpm clock-user 1.0 'Requires: clock' 'Recommends: extra'
deb stable extra 1.0
rpm extra 1.0

arch=amd64 deb stable libboth 1.0 'Multi-Arch: same'
arch=i386 deb stable libboth 1.0 'Multi-Arch: same'
arch=i386 deb stable only32 1.0
arch=x86_64 rpm libboth 1.0
arch=i686 rpm libboth 1.0

# These relate as systemd-timesyncd, freeipa-client and chrony do.
deb stable site-timesyncd 1.0 'Provides: time-daemon' 'Conflicts: time-daemon'
deb stable site-ipa 1.0 'Conflicts: site-timesyncd'
deb stable chrony 99.0 'Provides: time-daemon' 'Conflicts: time-daemon'

deb stable no-sshd 1.0 'Conflicts: openssh-server'
holds=/usr/bin/muster-agent deb stable own-agent 1.0
postinst='exit 7' deb stable broken 1.0
deb updates zstd 99.0
holds=/boot/vmlinuz-99 deb patches zstd 99.1

cd "$dir/site/apt"
for suite in stable updates patches; do
  apt-ftparchive packages $suite >$suite/Packages
  apt-ftparchive release $suite | gpg --local-user '<key@lab.test>' --clearsign >"$work/InRelease"
  mv "$work/InRelease" $suite/
done
rpmsign --define "__gpg $(command -v gpg)" --define '_gpg_name <key@lab.test>' --define "_dbpath $work/rpmdb" \
  --addsign "$dir"/site/dnf/*/*.rpm >/dev/null
createrepo_c --quiet "$dir/site/dnf"
