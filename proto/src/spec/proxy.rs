//! The web proxy, and the settings that tell programs of it. User data and the agent write the same ones.

use serde::{Deserialize, Serialize};

use crate::Line;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxy {
    /// `http://HOST:PORT`, with nothing that a shell or a settings file would have to quote.
    pub url: Line,
    /// Addresses and domains. A domain covers itself and the names within it.
    pub except: Vec<Line>,
}

impl Proxy {
    pub const APT_SETTINGS: &str = "/etc/apt/apt.conf.d/95muster-proxy";
    /// apt's settings can except only single hosts, so it asks this script.
    pub const APT_SCRIPT: &str = "/usr/local/lib/muster/apt-proxy";
    pub const DNF_SETTINGS: &str = "/etc/dnf/dnf.conf";
    /// A proxy cannot reach the node's own services, or its metadata service.
    const ALWAYS_DIRECT: [&str; 4] = ["localhost", "127.0.0.1", "::1", "169.254.169.254"];

    fn direct(&self) -> impl Iterator<Item = &str> {
        Self::ALWAYS_DIRECT.into_iter().chain(self.except.iter().map(Line::as_str))
    }

    pub fn is_used_for(&self, url: &str) -> bool {
        let Ok(uri) = url.parse::<http::Uri>() else { return true };
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase();
        let covers = |name: &str| host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        !self.direct().any(covers)
    }

    /// Programs disagree on the case of these names.
    pub fn environment(&self) -> Vec<(String, String)> {
        let (url, direct) = (self.url.as_str(), self.direct().collect::<Vec<_>>().join(","));
        let variables = [("http_proxy", url), ("https_proxy", url), ("no_proxy", &direct)];
        let in_both_cases =
            |(name, value): (&str, &str)| [name.into(), name.to_uppercase()].map(|it| (it, value.into()));
        variables.into_iter().flat_map(in_both_cases).collect()
    }

    pub fn apt_settings() -> String {
        ["http", "https"]
            .map(|scheme| format!("Acquire::{scheme}::Proxy-Auto-Detect \"{}\";\n", Self::APT_SCRIPT))
            .concat()
    }

    /// Its argument is the URL that apt wants.
    pub fn apt_script(&self) -> String {
        let patterns: Vec<_> = self.direct().map(|name| format!("*.{name}")).collect();
        format!(
            "#!/bin/sh\nh=${{1#*://}}; h=${{h%%/*}}; h=${{h##*@}}\n\
             case $h in \\[*) h=${{h#?}}; h=${{h%]*}};; *) h=${{h%:*}};; esac\n\
             case .$h in {}) echo DIRECT;; *) echo '{}';; esac\n",
            patterns.join("|"),
            self.url
        )
    }

    pub fn dnf_settings(&self) -> String {
        format!("proxy={}\n", self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_and_apts_script_agree_on_what_is_excepted() {
        let except = ["example.org", "10.0.0.5", "fd00::5"].map(|name| name.parse().unwrap()).into();
        let proxy = Proxy { url: "http://squid:3128".parse().unwrap(), except };
        for (url, is_used) in [
            ("http://example.org/a", false),
            ("https://repo.example.org:8443/a.example.com", false),
            ("http://10.0.0.5", false),
            ("http://[fd00::5]:80/", false),
            ("http://localhost:8000/", false),
            ("http://badexample.org/", true),
            ("http://example.org.net/x.example.org", true),
            ("http://110.0.0.5/", true),
        ] {
            assert_eq!(proxy.is_used_for(url), is_used, "{url}");
            let said = std::process::Command::new("sh").args(["-c", &proxy.apt_script(), "sh", url]).output().unwrap();
            assert_eq!(said.stdout, if is_used { &b"http://squid:3128\n"[..] } else { b"DIRECT\n" }, "{url}");
        }
    }
}
