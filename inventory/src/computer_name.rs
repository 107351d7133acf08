//! A node's name in Active Directory, which allows 15 characters and not digits alone.

use muster_proto::{ComputerName, Invalid, NodeName};

/// A name that does not fit keeps its start, and ends in 40 bits of a hash. Joined nodes depend on this rule.
pub fn computer_name(node: &NodeName, cluster: &NodeName) -> Result<ComputerName, Invalid> {
    const BASE32: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    let name = node.as_str();
    if name.len() <= 15 && !name.bytes().all(|byte| byte.is_ascii_digit()) {
        return name.parse();
    }
    let hash = muster_proto::digest([cluster.as_str().as_bytes(), name.as_bytes()]);
    let tail: String = hash[..8].iter().map(|byte| char::from(BASE32[usize::from(byte % 32)])).collect();
    format!("{}-{tail}", &name[..name.len().min(6)]).parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_distinct_and_stable() {
        let name = |node: &str| computer_name(&node.parse().unwrap(), &"c".parse().unwrap()).unwrap().to_string();
        assert_eq!(name("login1"), "LOGIN1");
        assert_eq!(name("genomics-compute-001"), "GENOMI-VD2GPM7N");
        assert_eq!(name("genomics-compute-002"), "GENOMI-MXEHRHWX");
        assert!(name("007").starts_with("007-"));
    }
}
