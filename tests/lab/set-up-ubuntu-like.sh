#!/bin/bash
# usage: set-up-ubuntu-like.sh DIR INSTALLED
# Makes a guest that is set up as Ubuntu's cloud images are, from the root that install-cloud-guests.sh left in
# INSTALLED. netplan, resolved, timesyncd and a tmpfs on /tmp come with its packages.
set -euo pipefail

# shellcheck source=tests/lab/guest-parts.sh
. "$(dirname "$(readlink -f "$0")")/guest-parts.sh"
root=$1/root
mkdir "$1"
cp --archive "$2" "$root"
ln -s "$2/../repository" "$1/"

use_networkd "$root"
chroot "$root" systemctl --quiet disable ssh.service
chroot "$root" systemctl --quiet enable ssh.socket
ln -sf sudo-rs "$root/usr/bin/sudo"
ln -sf ../bin/visudo-rs "$root/usr/sbin/visudo"
# The first sudo-rs stops at settings that it does not know.
printf '%s\n' 'Defaults secure_path="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"' \
  'root ALL=(ALL:ALL) ALL' '@includedir /etc/sudoers.d' >"$root/etc/sudoers"

# What `ufw allow 22/tcp` and `ufw enable` write. They cannot run here, since they would ask the host's kernel.
sed -i 's/^ENABLED=.*/ENABLED=yes/' "$root/etc/ufw/ufw.conf"
sed -i '/^### RULES ###/a\\n### tuple ### allow tcp 22 0.0.0.0/0 any 0.0.0.0/0 in\n-A ufw-user-input -p tcp --dport 22 -j ACCEPT' \
  "$root/etc/ufw/user.rules"
pack "$root"
