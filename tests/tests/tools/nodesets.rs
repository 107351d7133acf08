//! ClusterShell and Muster read each other's nodesets alike.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Error, Result};
use muster_proto::nodeset;
use muster_tests::command::Run;

fn cluster_shell(action: &str, set: &str) -> Result<String> {
    Ok(Command::new("nodeset").arg(action).input(&format!("{set}\n"))?.text()?.trim().to_owned())
}

fn theirs(set: &str) -> Result<BTreeSet<String>> {
    Ok(cluster_shell("--expand", set)?.split_whitespace().map(Into::into).collect())
}

fn ours(set: &str) -> Result<BTreeSet<String>> {
    Ok(nodeset::expand(set).map_err(Error::msg)?.into_iter().collect())
}

#[test]
#[ignore = "needs ClusterShell: run make test as root"]
fn typed_sets_expand_alike() -> Result<()> {
    let sets = "login1,gpu[01-16],r[1-2]n[1,3,5-8],a[9-11]-ib,b[098-102],c[0-2],d[7],e[1-3,2-5],f1[0-2],g[1-2]0";
    assert_eq!(ours(sets)?, theirs(sets)?);
    for set in ["n[1-10/2]", "n[01-10/3,12]", "n[5-5/9]", "n[1-5]!n2", "m1,n[1-5]&n[2-9],k", "n[1-3]^n[3-4]", "a,b ! a"]
    {
        assert_eq!(ours(set)?, theirs(&set.replace(' ', ""))?, "{set}");
    }
    for bad in ["n[1/2]", "n[1-4/0]", "n[1-3]!", "n[4-1]", "n[1-", "n[01-004]", "n[a-c]"] {
        assert!(ours(bad).is_err() && theirs(bad).is_err(), "{bad}");
    }
    Ok(())
}

#[test]
#[ignore = "needs ClusterShell: run make test as root"]
fn each_expands_what_the_other_folds() -> Result<()> {
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let name = |_| {
            let (number, rack, width) = (random.u32(..130), random.u8(1..4), random.usize(1..4));
            match random.u8(..5) {
                0 => format!("cpu{number:03}"),
                1 => format!("r{rack}n{number}"),
                2 => format!("gpu{number:02}-ib"),
                3 => format!("mixed{number:0width$}"),
                _ => format!("plain{}", random.lowercase()),
            }
        };
        let names: BTreeSet<_> = (0..600).map(name).collect();
        assert_eq!(theirs(&nodeset::fold(names.iter().map(String::as_str)))?, names, "seed {seed}");
        let listed = Vec::from_iter(names.iter().cloned()).join(",");
        assert_eq!(ours(&cluster_shell("--fold", &listed)?)?, names, "seed {seed}");
    }
    Ok(())
}
