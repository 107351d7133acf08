//! Tells from an image's name whether the agent is meant to run on it.

use super::draft::Draft;

const SUPPORTED: &str = "Debian 12, Ubuntu 22.04, the RHEL family 8, or later";
/// Each family's oldest release, under the names that images use for it.
const OLDEST: [(&str, u32); 8] = [
    ("debian", 12),
    ("ubuntu", 22),
    ("rocky", 8),
    ("alma", 8),
    ("rhel", 8),
    ("redhat", 8),
    ("centos", 8),
    ("oracle", 8),
];

pub fn report(draft: &mut Draft, image: &str) {
    match is_supported(image) {
        Some(true) => draft.not_carried(format!("the image {image}, since Muster launches no machines")),
        Some(false) => draft.note(format!("unsupported image: {image}; nodes need {SUPPORTED}")),
        None => draft.note(format!("unknown image: see that {image} is {SUPPORTED}")),
    }
}

fn is_supported(image: &str) -> Option<bool> {
    let image = image.to_ascii_lowercase().replace("x86_64", "").replace("x86-64", "").replace("x64", "");
    if ["windows", "suse", "sles"].iter().any(|other| image.contains(other)) {
        return Some(false);
    }
    let (rest, oldest) = OLDEST.iter().find_map(|(family, oldest)| Some((image.split_once(family)?.1, *oldest)))?;
    let digits = rest.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?;
    // Names run releases together: `centos79`, `ubuntu-1804`.
    let length = if oldest >= 10 || digits.starts_with('1') { 2 } else { 1 };
    Some(digits.get(..length)?.parse::<u32>().ok()? >= oldest)
}

#[cfg(test)]
mod tests {
    use super::is_supported;

    #[test]
    fn reads_the_release_from_the_name() {
        for (image, verdict) in [
            ("Rocky-9", Some(true)),
            ("AlmaLinux-10-x64", Some(true)),
            ("almalinux:almalinux-x86_64:8-gen2:latest", Some(true)),
            ("canonical:0001-com-ubuntu-server-jammy:22_04-lts:latest", Some(true)),
            ("OpenLogic:CentOS:7_9-gen2:latest", Some(false)),
            ("azhop-centos79-v2", Some(false)),
            ("azhpc:azhop-compute:ubuntu-1804:latest", Some(false)),
            ("ami-0abc", None),
        ] {
            assert_eq!(is_supported(image), verdict, "{image}");
        }
    }
}
