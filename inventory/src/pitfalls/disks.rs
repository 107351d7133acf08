//! Two volumes whose globs take the same device. Both would fail on the node.

use glob::Pattern;
use muster_proto::{Spec, spec::DevicePattern};

use super::item_at;
use crate::{reader::Read, role::RoleReader, yaml::Yaml};

pub fn check(r: &RoleReader<'_>, config: &Yaml, spec: &Spec) {
    for (index, (path, disk)) in spec.disks.iter().enumerate() {
        for (other_path, other) in spec.disks.iter().take(index) {
            let mut pairs = disk.devices.iter().flat_map(|one| other.devices.iter().map(move |theirs| (one, theirs)));
            // The reader has reported patterns that are equal.
            if let Some((one, theirs)) = pairs.find(|(one, theirs)| one != theirs && overlap(one, theirs)) {
                let message = format!("{path} and {other_path} would take the same device: {one} overlaps {theirs}");
                r.report(item_at(config, "disks", path.as_str()), message);
            }
        }
    }
}

/// `*_data*` and `*_scratch*` both match `a_data_scratch`, and are not meant to. So only names in which the stars of
/// one side stand for nothing count.
fn overlap(one: &DevicePattern, other: &DevicePattern) -> bool {
    if one.directory() != other.directory() {
        return false;
    }
    let (one, other) = (parts(one), parts(other));
    matches_a_shortest_name(&one, &other) || matches_a_shortest_name(&other, &one)
}

enum Part {
    Star,
    /// One character, out of the ASCII characters whose bits are set. udev's names have no others.
    OneOf(u128),
}

fn parts(pattern: &DevicePattern) -> Vec<Part> {
    let text = pattern.to_string();
    let mut rest = &text[pattern.directory().len() + 1..];
    let mut parts = Vec::new();
    while let Some(first) = rest.chars().next() {
        // A set's first member may be `]`.
        let earliest_end = if rest.starts_with("[!") { 3 } else { 2 };
        let set_end = rest.match_indices(']').map(|(end, _)| end + 1).find(|end| first == '[' && *end > earliest_end);
        let (part, after) = rest.split_at(set_end.unwrap_or(first.len_utf8()));
        let set = Pattern::new(part).unwrap_or_default();
        let members = (0..128_u8).filter(|byte| set.matches(char::from(*byte).encode_utf8(&mut [0])));
        parts.push(if first == '*' { Part::Star } else { Part::OneOf(members.map(|byte| 1_u128 << byte).sum()) });
        rest = after;
    }
    parts
}

fn matches_a_shortest_name(glob: &[Part], other: &[Part]) -> bool {
    let name: Vec<_> =
        other.iter().filter_map(|part| if let Part::OneOf(set) = part { Some(*set) } else { None }).collect();
    // Whether the glob so far can end after each number of the name's characters.
    let mut ends: Vec<_> = (0..=name.len()).map(|taken| taken == 0).collect();
    for part in glob {
        let can_end = |taken: usize| match part {
            Part::Star => ends[..=taken].contains(&true),
            Part::OneOf(set) => taken > 0 && ends[taken - 1] && set & name[taken - 1] != 0,
        };
        ends = (0..=name.len()).map(can_end).collect();
    }
    ends[name.len()]
}
