//! The lines around Muster's part of a file that is someone else's. Machines keep them, so they never change.

pub struct Markers {
    pub begin: &'static str,
    pub end: &'static str,
}

/// Around what a step, such as `hosts`, writes.
pub const OF_STEPS: Markers =
    Markers { begin: "# BEGIN muster: muster-agent undoes edits between here and END", end: "# END muster" };

/// Around a `block` of `files`. One file may hold both kinds.
pub const OF_FILES: Markers = Markers {
    begin: "# BEGIN muster block: muster-agent undoes edits between here and END",
    end: "# END muster block",
};
