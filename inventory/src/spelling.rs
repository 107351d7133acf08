//! Finds what a user probably meant to type.

/// The end of a message: "; did you mean `x`?", or nothing when no candidate is close.
pub fn hint<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    // Ansible's word is nearer to its opposite.
    let typed = if typed == "started" { "running".into() } else { typed.to_lowercase() };
    let allowed = typed.chars().count().div_ceil(3);
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let contained =
            typed.len().min(candidate.len()) >= 3 && (candidate.contains(&typed) || typed.contains(&candidate));
        let edits = strsim::osa_distance(&typed, &candidate);
        if contained { edits.min(allowed) } else { edits }
    };
    let plausible = candidates.into_iter().filter(|candidate| candidate.len().max(typed.len()) <= 255);
    let nearest = plausible.map(|candidate| (distance(candidate), candidate)).min_by_key(|(edits, _)| *edits);
    nearest
        .filter(|(edits, _)| *edits <= allowed)
        .map_or_else(String::new, |(_, word)| format!("; did you mean `{word}`?"))
}

#[cfg(test)]
mod tests {
    use super::hint;

    #[test]
    fn offers_only_what_is_close() {
        assert_eq!(hint("rolse", ["nodes", "roles"]), "; did you mean `roles`?");
        assert_eq!(hint("keys", ["user", "ssh_keys"]), "; did you mean `ssh_keys`?");
        assert_eq!(hint("started", ["running", "stopped"]), "; did you mean `running`?");
        assert_eq!(hint("banana", ["nodes", "roles"]), "");
        assert_eq!(hint("ｒｅｑｕｉｒｅｄ", ["off", "required"]), "");
        assert_eq!(hint("да", ["no", "yes"]), "");
    }
}
