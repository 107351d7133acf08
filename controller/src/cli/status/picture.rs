//! A status as text that fits a screen.

use muster_proto::{
    nodeset, plain_text,
    v1::{ClusterStatus, NodeState, NodeStatus},
};

use crate::{
    cli::screen::{BOLD, FAINT, PLAIN, Screen, node_style},
    summary::{
        abbreviated,
        groups::{self, Group},
        notices::notices,
    },
    words,
};

const WIDEST_NODESET: usize = 48;
const WIDEST_BAR: usize = 72;
const LINES_OF_A_CAUSE: usize = 3;
/// For the caveat and the prompt.
const SPARE_ROWS: usize = 3;
/// On a smaller screen, notices give way to nodes.
const LEAST_ROWS: usize = 12;

#[derive(Clone, Copy)]
pub struct Picture {
    pub screen: Screen,
    /// Nothing is merged or shortened.
    pub shows_all: bool,
}

impl Picture {
    pub fn on(screen: Screen) -> Self {
        Self { screen, shows_all: false }
    }

    pub fn whole(self, status: &ClusterStatus) -> String {
        let title = format!("{}, generation {}: ", self.screen.paint(BOLD, &status.cluster), status.generation);
        let heading = self.heading(&title, status.nodes.iter());
        let groups = groups::exact(status.nodes.iter());
        let mut footing = notices(status, self.shows_all).concat();
        if !self.shows_all && self.screen.rows(&footing) + LEAST_ROWS > self.screen.height {
            footing.clear();
        }
        if let Some(node) = first_to_look_at(&groups).filter(|_| status.serving) {
            footing += &format!("\n{} muster show {node}\n", self.screen.paint(FAINT, "Next:"));
        }
        let rows = self.rows(groups, self.screen.rows(&heading) + self.screen.rows(&footing));
        [heading, rows, footing].concat()
    }

    /// How far these have come, and what holds up the rest.
    pub fn progress<'a>(self, nodes: impl Iterator<Item = &'a NodeStatus> + Clone) -> String {
        let heading = self.heading("waiting: ", nodes.clone());
        let late = groups::exact(nodes.filter(|node| node.state() != NodeState::Ready || !node.online));
        let rows = if self.screen.is_terminal() { self.rows(late, self.screen.rows(&heading)) } else { String::new() };
        heading + &rows
    }

    fn heading<'a>(self, title: &str, nodes: impl Iterator<Item = &'a NodeStatus> + Clone) -> String {
        let counts = groups::counts(nodes.clone());
        let Some(width) = self.screen.width.filter(|_| !counts.is_empty()) else {
            return format!("{title}{}\n", groups::tally(nodes));
        };
        let paint = |state: &NodeState, text: String| self.screen.paint(node_style(*state), text);
        let tally = words::list(counts.iter().map(|(state, count)| paint(state, format!("{count} {}", state.word()))));
        // One failed node in fifty thousand still gets a cell.
        let shared = width.min(WIDEST_BAR) - counts.len();
        let total: usize = counts.iter().map(|(_, count)| count).sum();
        let stretch = |(state, count): &(NodeState, usize)| {
            let cell = if self.screen.has_colour || *state == NodeState::Ready { "━" } else { "╌" };
            paint(state, cell.repeat(1 + count * shared / total))
        };
        let offline = self.screen.paint(node_style(NodeState::Converging), groups::offline_tally(nodes));
        format!("{title}{tally}{offline}\n{}\n", counts.iter().map(stretch).collect::<String>())
    }

    /// One row for each group, in what `taken` leaves of the screen.
    pub fn rows(self, groups: Vec<Group<'_>>, taken: usize) -> String {
        let room = self.screen.height.saturating_sub(taken + SPARE_ROWS);
        let digits = groups.iter().map(|group| group.nodes.len()).sum::<usize>().to_string().len();
        let state_width = groups.iter().map(|group| group.state.word().len()).max().unwrap_or(0);
        let lead = 2 + digits + 1 + state_width + 2;
        let widest = match groups.iter().all(|group| group.cause.is_empty()) {
            true => self.screen.width.unwrap_or(WIDEST_NODESET * 3) - lead - 2,
            false => self.screen.width.map_or(WIDEST_NODESET, |width| ((width - lead) / 3).min(WIDEST_NODESET)),
        };
        let cause = |group: &Group<'_>| self.shortened(&group.cause, lead + widest + 2);
        let height = |group: &Group<'_>| self.screen.wrap(&cause(group), lead + widest + 2).len();
        let exact_count = groups.len();
        let groups = match self.shows_all {
            true => groups,
            false => groups::fitted(groups, room, |groups| groups.iter().map(height).sum::<usize>() < room),
        };

        let shorten = |set: String| if self.shows_all { set } else { abbreviated(&set, widest) };
        let sets: Vec<_> = groups.iter().map(Group::nodeset).map(shorten).collect();
        let set_width = sets.iter().map(|set| set.chars().count()).filter(|width| *width <= widest).max().unwrap_or(0);
        let mut text = String::new();
        for (group, set) in groups.iter().zip(sets) {
            let (count, state) = (group.nodes.len(), group.state.word());
            let state =
                self.screen.paint(node_style(group.state), format_args!("{count:digits$} {state:state_width$}"));
            let padding = " ".repeat(set_width.saturating_sub(set.chars().count()));
            let is_overlong = set.chars().count() > widest;
            let lead =
                format!("  {state}  {}{padding}  ", self.screen.paint(if group.is_root { BOLD } else { PLAIN }, set));
            text += &if is_overlong { Screen { width: None, ..self.screen } } else { self.screen }.hanging(
                &lead,
                &cause(group),
                PLAIN,
            );
        }
        if groups.len() < exact_count {
            text += &format!("  {}\n", self.screen.paint(FAINT, "`muster status --all` lists each cause"));
        }
        text
    }

    fn shortened(self, cause: &str, indent: usize) -> String {
        let lines = self.screen.wrap(cause, indent);
        if self.shows_all || lines.len() <= LINES_OF_A_CAUSE {
            return cause.to_owned();
        }
        let kept = lines[..LINES_OF_A_CAUSE].join(" ");
        plain_text(&kept, kept.chars().count() - 1)
    }
}

/// What has failed comes before what is merely not there yet.
fn first_to_look_at(groups: &[Group<'_>]) -> Option<String> {
    let waiting = groups.iter().filter_map(|group| Some((group.nodes.len(), group.nodes[0].root_cause.as_ref()?)));
    let root = waiting.max_by_key(|(count, _)| *count).map(|(_, root)| root.node.clone());
    let is_pending = |name: &String| {
        groups.iter().any(|group| group.state == NodeState::Pending && group.nodes.iter().any(|it| it.name == *name))
    };
    let failed = groups.iter().find(|group| group.state == NodeState::Failed);
    let failed = failed
        .and_then(|group| group.nodes.iter().map(|it| it.name.clone()).min_by(|a, b| nodeset::natural_order(a, b)));
    root.clone().filter(|root| !is_pending(root)).or(failed).or(root)
}
