//! A cluster's status in brief, as the terminal and the dashboard both show it.

pub mod groups;
pub mod notices;

/// Ends at a whole number where it can, so that no name seems to be there which is not.
pub fn abbreviated(set: &str, width: usize) -> String {
    if set.len() <= width {
        return set.to_owned();
    }
    let kept = &set[..width - 2];
    let kept = kept.rfind([',', '[']).map_or(kept, |end| &kept[..=end]);
    format!("{kept}…{}", if kept.rfind('[') > kept.rfind(']') { "]" } else { "" })
}
