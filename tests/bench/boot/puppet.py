"""`puppet apply`, with no server."""

from peers import role as files
from peers.contender import write

from . import role
from .container import Container
from .contender import Contender

MODULE = "srv/modules/bench"
# These ask a cloud's metadata service. The providers of services need the legacy facts.
FACTER = 'facts: {blocklist: ["EC2", "GCE", "az_metadata", "cloud"]}\n'


class Puppet(Contender):
    name = "Puppet"
    # Without --detailed-exitcodes, a resource that fails does not change the status.
    command = ["/usr/bin/puppet", "apply", "--color=false", "--no-report", "--detailed-exitcodes",
               "--modulepath=/srv/modules", "/srv/site.pp"]
    unchanged = r"\ANotice: Compiled catalog .*\nNotice: Applied catalog .*\n\Z"

    def install(self) -> None:
        write(self.layer / "etc/facter/facter.conf", FACTER)
        write(self.layer / "etc/systemd/system/setup.service.d/changed.conf", "[Service]\nSuccessExitStatus=2\n")
        loop = "<% $servers.each |$server| { %> <%= $server %><% } %>;"
        for file in files.FILES:
            text = files.template(file, "<%= $facts['networking']['hostname'] %>", "<%= $site_name %>", loop)
            write(self.layer / MODULE / f"templates/{file}.epp", text)
        lines = [
            f"$site_name = '{files.SITE}'",
            f"$servers = {files.SERVERS}",
            "Exec { path => '/usr/sbin:/usr/bin', provider => shell }",
            f"File {{ mode => '{files.MODE}' }}",
            "Service { provider => systemd }",
            *(f"group {{ '{name}': ensure => present, gid => {gid} }}" for name, gid in role.GROUPS.items()),
            *(f"user {{ '{user.name}': ensure => present, uid => {user.uid}, groups => {user.groups}, "
              f"shell => '{role.SHELL}', managehome => true }}" for user in role.USERS),
            f"file {{ {[role.KEYS, role.DIRECTORY]}: ensure => directory }}",
            *(_file(f"{role.KEYS}/{user.name}", self.lab.public_key(user.name) + "\n") for user in role.USERS),
            _file(role.SSHD_FILE, role.SSHD_TEXT) + " ~> exec { 'systemctl reload ssh': refreshonly => true }",
            # `package` resources would run apt-get once each.
            f"exec {{ 'packages': command => 'apt-get update --quiet && {role.APT_INSTALL}', "
            f"unless => 'dpkg --status {' '.join(role.PACKAGES)}' }}",
            *(f"file {{ '{role.DIRECTORY}/{file}': content => epp('bench/{file}.epp') }}" for file in files.FILES),
            _file(role.SYSCTL_FILE, role.SYSCTL_TEXT)
            + f" ~> exec {{ 'sysctl --load {role.SYSCTL_FILE}': refreshonly => true }}",
            _file(role.MUNGE_FILE, role.MUNGE_TEXT) + " ~> Service['munge']",
            f"service {{ {role.SERVICES}: ensure => running, enable => true }}",
        ]
        write(self.layer / "srv/site.pp", "\n".join(lines) + "\n")

    def version(self, container: Container) -> str:
        return container.output(self.command[0], "--version").strip()


def _file(path: str, text: str) -> str:
    return f"file {{ '{path}': content => '{text}' }}"
