//! Which of the spec's files a unit reads.

use muster_proto::{Spec, UnitName, spec::Service};

use crate::{
    host::systemd::{self, Unit},
    steps::program,
};

pub struct Watched<'a> {
    /// Those that systemd reads for it.
    own: Vec<&'a str>,
    restart: Vec<&'a str>,
    reload: Vec<&'a str>,
}

impl<'a> Watched<'a> {
    /// As far as the spec alone can tell.
    pub fn of(spec: &'a Spec, name: &UnitName, service: &Service) -> Self {
        let [restart, reload] = [&service.restart_on, &service.reload_on]
            .map(|paths| program::files_under(spec, &paths.iter().map(|path| path.as_str()).collect::<Vec<_>>()));
        Self { own: program::files_under(spec, &systemd::paths_of(&name.unit())), restart, reload }
    }

    /// With the files of the unit's other names.
    pub fn of_unit(spec: &'a Spec, name: &UnitName, service: &Service, unit: &Unit) -> Self {
        let paths = unit.names.iter().flat_map(|name| systemd::paths_of(name)).chain(unit.sources.clone());
        let mut watched = Self::of(spec, name, service);
        watched.own.extend(program::files_under(spec, &paths.collect::<Vec<_>>()));
        watched
    }

    pub fn all(&self) -> Vec<&'a str> {
        [&self.own[..], &self.restart, &self.reload].concat()
    }

    pub fn only_reloads(&self, path: &str) -> bool {
        self.reload.contains(&path) && !self.restart.contains(&path) && !self.own.contains(&path)
    }
}
