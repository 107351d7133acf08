#!/bin/bash
# usage: set-up-rhel-like.sh DIR INSTALLED
# Makes a guest that is set up as RHEL's cloud images are, from the root that install-cloud-guests.sh left in INSTALLED.
# DIR also gets home.img, and the kernel's arguments in `cmdline`.
set -euo pipefail

# shellcheck source=tests/lab/guest-parts.sh
. "$(dirname "$(readlink -f "$0")")/guest-parts.sh"
root=$1/root
mkdir "$1"
cp --archive "$2" "$root"
ln -s "$2/../repository" "$1/"

use_network_manager() {
  echo 'system_info: {network: {renderers: [network-manager], activators: [network-manager]}}' \
    >>"$root/etc/cloud/cloud.cfg.d/99-lab.cfg"
  chroot "$root" systemctl --quiet mask systemd-networkd.service systemd-networkd-wait-online.service
}

use_authselect() {
  mkdir -p "$root"/{etc/authselect/custom,var/lib/authselect}
  chroot "$root" authselect select local with-faillock --force --nobackup
  echo 'd /run/faillock 0755 root root' >"$root/etc/tmpfiles.d/faillock.conf"
  cat >"$root/etc/pam.d/sshd" <<'END'
auth     substack password-auth
account  required pam_nologin.so
account  include  password-auth
password include  password-auth
session  required pam_selinux.so close
session  required pam_loginuid.so
session  required pam_selinux.so open
session  optional pam_keyinit.so force revoke
session  include  password-auth
END
}

# As RHEL 8 has them.
set_up_sshd_and_sudo() {
  sed -i '/^Include /d' "$root/etc/ssh/sshd_config"
  sed -i 's|secure_path=.*|secure_path="/sbin:/bin:/usr/sbin:/usr/bin"|' "$root/etc/sudoers"
}

# As Azure's agent makes it.
add_admin() {
  chroot "$root" useradd --create-home --user-group --shell /bin/bash labadmin
  chroot --userspec labadmin "$root" sh -c 'echo "came with the image" >/home/labadmin/notes'
}

# Debian's policy knows no cloud-init, and lags behind some daemons, so those are let through. sshd stays confined.
enforce_selinux() {
  printf '(typepermissive %s)\n' initrc_t systemd_generator_t systemd_tmpfiles_t mount_t firewalld_t sssd_t nfsd_t rpcd_t \
    ntpd_t systemd_journal_init_t systemd_user_runtime_dir_t >"$root/tmp/lab.cil"
  # What RHEL's order of PAM modules asks of sshd.
  printf '(allow sshd_t %s)\n' 'unconfined_t (key (link search write))' 'security_t (file (map))' >>"$root/tmp/lab.cil"
  chroot "$root" semodule --noreload --install /tmp/lab.cil
  rm "$root/tmp/lab.cil"
  sed -i 's/^SELINUX=.*/SELINUX=enforcing/' "$root/etc/selinux/config"
  chroot "$root" setfiles -m -F /etc/selinux/default/contexts/files/file_contexts /
  echo 'security=selinux selinux=1 enforcing=1' >"$root/../cmdline"
}

use_network_manager
use_authselect
set_up_sshd_and_sudo
add_admin
echo 'LABEL=home /home ext4 defaults 0 0' >>"$root/etc/fstab"
enforce_selinux
mke2fs -q -F -t ext4 -L home -d "$root/home" "$1/home.img" 32M
rm -r "$root/home/labadmin"
pack "$root"
