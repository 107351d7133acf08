//! Folds a cluster's names and addresses into runs, so that 50,000 nodes travel as a few lines.

use std::net::IpAddr;

use crate::{
    Invalid, NodeName,
    v1::{Roster, RosterRun},
};

const MAX_ENTRIES: u64 = 2_000_000;

/// Splits `gpu007` into `gpu` and `007`.
pub fn split_number(name: &str) -> (&str, &str) {
    name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len())
}

/// The entry that stands `offset` places after the given one in a run.
fn nth(name: &str, address: IpAddr, offset: u32) -> Option<(String, IpAddr)> {
    if offset == 0 {
        return Some((name.to_owned(), address));
    }
    let (prefix, digits) = split_number(name);
    let number = digits.parse::<u64>().ok().filter(|_| digits.len() < 64)?.checked_add(offset.into())?;
    let address = match address {
        IpAddr::V4(ip) => IpAddr::V4(ip.to_bits().checked_add(offset)?.into()),
        IpAddr::V6(ip) => IpAddr::V6(ip.to_bits().checked_add(offset.into())?.into()),
    };
    Some((format!("{prefix}{number:0width$}", width = digits.len()), address))
}

impl Roster {
    /// Entries fold best in natural order.
    pub fn fold<'a>(entries: impl IntoIterator<Item = (&'a NodeName, IpAddr)>) -> Self {
        let mut runs: Vec<(&str, IpAddr, u32)> = Vec::new();
        for (name, address) in entries {
            match runs.last_mut() {
                Some((first, from, count))
                    if nth(first, *from, *count).is_some_and(|next| (&*next.0, next.1) == (name.as_str(), address)) =>
                {
                    *count += 1;
                }
                _ => runs.push((name.as_str(), address, 1)),
            }
        }
        let run = |(name, address, count): (&str, IpAddr, u32)| RosterRun {
            first_name: name.to_owned(),
            first_address: address.to_string(),
            count,
        };
        Self { digest: Vec::new(), runs: runs.into_iter().map(run).collect() }
    }

    pub fn entries(&self) -> Result<Vec<(NodeName, IpAddr)>, Invalid> {
        let mut entries = Vec::new();
        for run in &self.runs {
            let invalid = |why| Invalid::new(&run.first_name, "the start of a run of nodes", why);
            if entries.len() as u64 + u64::from(run.count) > MAX_ENTRIES {
                return Err(invalid("the roster is too long"));
            }
            let first = run.first_address.parse().map_err(|_| invalid("its address is malformed"))?;
            for offset in 0..run.count {
                let (name, address) = nth(&run.first_name, first, offset).ok_or_else(|| invalid("it overflows"))?;
                entries.push((name.parse()?, address));
            }
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_loses_nothing() {
        let entries: Vec<(NodeName, IpAddr)> = [
            ("bastion", "10.0.0.1"),
            ("cpu09", "10.0.0.255"),
            ("cpu10", "10.0.1.0"),
            ("cpu11", "10.0.9.9"),
            ("n9", "fd00::1"),
            ("n10", "fd00::2"),
            ("n11", "fd00::3"),
        ]
        .map(|(name, address)| (name.parse().unwrap(), address.parse().unwrap()))
        .into();
        let roster = Roster::fold(entries.iter().map(|(name, address)| (name, *address)));
        assert_eq!(roster.runs.iter().map(|run| run.count).collect::<Vec<_>>(), [1, 2, 1, 3]);
        assert_eq!(roster.entries().unwrap(), entries);
    }

    #[test]
    fn an_endless_run_is_refused() {
        let run = RosterRun { first_name: "n1".into(), first_address: "fd00::1".into(), count: u32::MAX };
        assert!(Roster { digest: Vec::new(), runs: vec![run] }.entries().is_err());
    }
}
