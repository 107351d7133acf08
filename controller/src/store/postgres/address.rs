//! A database's URL, and how far the way to it is trusted.

use std::{collections::BTreeMap, env, fmt, net::IpAddr, str::FromStr, time::Duration};

use anyhow::{Result, ensure};
use tokio_postgres::{
    Config,
    config::{Host, TargetSessionAttrs},
};

use super::tls::{self, Mode, Tls};
use crate::failure::bad_input;

/// It shows without its password.
#[derive(Clone)]
pub struct DatabaseUrl {
    text: String,
    pub(super) config: Config,
    pub(super) tls: Tls,
}

impl FromStr for DatabaseUrl {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.trim()).map_err(|error| bad_input(format!("the database's URL: {error:#}")))
    }
}

impl DatabaseUrl {
    fn parse(text: &str) -> Result<Self> {
        ensure!(
            text.starts_with("postgres://") || text.starts_with("postgresql://"),
            "write postgresql://USER:PASSWORD@HOST/DATABASE"
        );
        // As in the driver, a password reaches to the first `@`, and may hold a `?`.
        let host_at = text.find('@').unwrap_or(0);
        let (base, query) = text.split_at(text[host_at..].find('?').map_or(text.len(), |at| host_at + at));
        let query = query.trim_start_matches('?');
        let (mut kept, mut given) = (Vec::new(), BTreeMap::new());
        for setting in query.split('&').filter(|setting| !setting.is_empty()) {
            // Unlike in a form, `+` is no space.
            match form_urlencoded::parse(setting.replace('+', "%2B").as_bytes()).into_owned().next() {
                Some((key, value)) if tls::SETTINGS.contains(&key.as_str()) => drop(given.insert(key, value)),
                _ => kept.push(setting),
            }
        }
        let mut config: Config = format!("{base}?{}", kept.join("&")).parse()?;
        ensure!(!config.get_hosts().is_empty(), "it names no host; for a socket, add ?host=/run/postgresql");
        ensure!(config.get_dbname().is_some(), "it names no database");
        let is_local =
            config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let setting = |name: &str| {
            let value = given.get(name).cloned().or_else(|| env::var(format!("PG{}", name.to_uppercase())).ok());
            value.filter(|value| !value.is_empty())
        };
        let mut tls = Tls::new(setting, is_local)?;
        // The server offers no TLS on a socket.
        if config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_))) {
            tls.mode = Mode::Disable;
        }
        if let (None, Some(password)) = (config.get_password(), env::var_os("PGPASSWORD")) {
            config.password(password.as_encoded_bytes());
        }
        let seconds = Duration::from_secs;
        config.application_name("muster").target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(seconds(5)).tcp_user_timeout(seconds(15));
        config.keepalives_idle(seconds(5)).keepalives_interval(seconds(5));
        Ok(Self { text: text.to_owned(), config, tls })
    }

    pub fn with_password(&self) -> &str {
        &self.text
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
        Host::Unix(_) => true,
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(index, host)| {
            let place = match host {
                Host::Tcp(name) => name.clone(),
                Host::Unix(path) => path.display().to_string(),
            };
            match ports.get(index).or(ports.first()) {
                None | Some(5432) => place,
                Some(port) => format!("{place} port {port}"),
            }
        });
        let name = self.config.get_dbname().unwrap_or_default();
        write!(formatter, "the database {name} on {}", hosts.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_left_out_only_on_this_machine_or_when_asked() {
        for (text, mode) in [
            ("postgres://m@db.example.org/muster", Mode::VerifyFull),
            ("postgres://m@localhost,10.0.0.9/muster", Mode::VerifyFull),
            ("postgres://m@localhost/muster?hostaddr=10.0.0.9", Mode::VerifyFull),
            ("postgres://m@127.0.0.1/muster?sslrootcert=/ca.pem", Mode::VerifyFull),
            ("postgresql://m@127.0.0.1:5433/muster\n", Mode::Allow),
            ("postgresql:///muster?host=/run/postgresql&sslmode=require", Mode::Disable),
            ("postgres://m:a?b@localhost/muster?sslmode=verify-full", Mode::VerifyFull),
            ("postgres://m@db/muster?sslmode=disable&connect_timeout=3", Mode::Disable),
        ] {
            assert_eq!(text.parse::<DatabaseUrl>().unwrap().tls.mode, mode, "{text}");
        }
    }

    #[test]
    fn no_message_shows_the_password() {
        let url: DatabaseUrl = "postgres://m:hunter2@db/muster".parse().unwrap();
        assert_eq!(url.to_string(), "the database muster on db");
        let url: DatabaseUrl = "postgres://m:hunter2@a:5432,b:5433/muster".parse().unwrap();
        assert_eq!(url.to_string(), "the database muster on a, b port 5433");
        for (text, cause) in [
            ("mysql://m:hunter2@db/muster", "write postgresql://"),
            ("postgres://m:hunter2@db", "names no database"),
            ("postgres://m:hunter2@db:port/muster", "port"),
            ("postgres://m:hunter2@db/muster?sslmode=verify", "verify-ca or verify-full"),
            ("postgres://m:hunter2@db/muster?sslkey=my.key", "sslkey needs a full path"),
            ("postgres://m:hunter2@db/muster?colour=red", "colour"),
        ] {
            let message = text.parse::<DatabaseUrl>().err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn fuzz_database_urls() {
        muster_fuzz::text(
            &[
                "postgres://m:p@a:1,[::1]/m?sslmode=verify-full&sslrootcert=/a",
                "postgresql:///m?host=/run",
                "postgres://a/m",
            ],
            |text| {
                if let Ok(url) = text.parse::<DatabaseUrl>()
                    && !url.config.get_hosts().iter().all(is_local)
                    && !text.contains('%')
                    && !text.contains("sslmode")
                {
                    assert_eq!(url.tls.mode, Mode::VerifyFull);
                }
            },
        );
    }
}
