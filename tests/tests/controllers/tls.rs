//! TLS to the database. `psql` gets each URL too, and Muster must do as it does.

use std::{fs, net::SocketAddr, process::Command};

use anyhow::Result;
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, Postgres, assert_has, free_address, until},
};

/// `manual`, `own` and `client` are made as in PostgreSQL's manual, which gives no alternative names.
const CERTIFY: &str = r#"
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
own() { name=$1 subject=$2; shift 2; openssl req -x509 $key -subj "/CN=$subject" -keyout $name.key -out $name.crt "$@"; }
leaf() { own "$@" -addext basicConstraints=CA:false; }
signed() {
  openssl req -new $key -subj "/CN=$2" -keyout $1.key | openssl x509 -req -days $4 -CA $3.crt -CAkey $3.key -out $1.crt
}
own ours root; own theirs root; own own db.test
own middle middle -CA ours.crt -CAkey ours.key
own narrow narrow -addext 'nameConstraints=permitted;DNS:other.test'
leaf named db -CA middle.crt -CAkey middle.key -addext subjectAltName=DNS:db.test
cat middle.crt >>named.crt
leaf misnamed db.test -CA ours.crt -CAkey ours.key -addext subjectAltName=DNS:other.test
leaf wild '*.site.test' -CA ours.crt -CAkey ours.key
leaf barred db.test -CA narrow.crt -CAkey narrow.key
signed manual db.test ours 2; signed expired db.test ours -1; signed forged db.test misnamed 2
signed client muster ours 2; signed stranger muster theirs 2
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=muster -CA middle.crt -CAkey middle.key \
  -addext basicConstraints=CA:false -keyout chained.key -out chained.crt
cat middle.crt >>chained.crt
openssl pkey -in client.key -outform DER -out der+.key
openssl pkey -in client.key -aes128 -passout pass:secret -out locked.key
chmod 600 *.key
install -m 640 client.key group.key; install -m 644 client.key open.key
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Plain,
    Tls,
    Refused,
}
use Outcome::{Plain, Refused, Tls};

struct Site {
    cluster: Cluster,
    postgres: Postgres,
    environment: Vec<(&'static str, String)>,
}

impl Site {
    fn new() -> Result<Self> {
        let (cluster, postgres) = (Cluster::blank()?, Postgres::start(free_address())?);
        cluster.apply("nodes: {n1: {}}")?;
        cluster.ok(&format!("migrate --database {}", postgres.url()))?;
        Command::new("sh").current_dir(cluster.path("")).args(["-ec", CERTIFY]).run()?;
        fs::create_dir(cluster.path(".postgresql"))?;
        let environment = vec![("HOME", cluster.path("").display().to_string())];
        Ok(Self { cluster, postgres, environment })
    }

    /// `rule` is a line of `pg_hba.conf`.
    fn configure(&mut self, certificate: Option<&str>, rule: &str) -> Result<()> {
        let data = self.postgres.dir.path().join("data");
        let mut settings = "log_connections = on\n".to_owned();
        if let Some(name) = certificate {
            let install = "cp $0.crt \"$1\"/server.crt; cp $0.key \"$1\"/server.key; cp ours.crt \"$1\"; chown -R --reference \"$1\" \"$1\"";
            Command::new("sh").current_dir(self.cluster.path("")).args(["-ec", install, name]).arg(&data).run()?;
            settings.push_str("ssl = on\nssl_ca_file = 'ours.crt'\n");
        }
        fs::write(data.join("postgresql.auto.conf"), settings)?;
        fs::write(data.join("pg_hba.conf"), format!("local all all trust\n{rule}\n"))?;
        let loaded = || self.postgres.sql("postgres", "SELECT pg_conf_load_time()");
        let before = loaded()?;
        self.postgres.sql("postgres", "SELECT pg_reload_conf()")?;
        until("the server has reloaded", || Ok(loaded()? != before))
    }

    /// `hostaddr` keeps the name from being looked up. In `query`, `@` is the directory of the certificates.
    fn url(&self, host: &str, query: &str) -> String {
        let address: SocketAddr = self.postgres.address;
        let query = query.replace('@', &self.cluster.path("").display().to_string());
        let url = format!(
            "postgresql://muster:open%2Fsesame@{host}:{}/muster?hostaddr={}&{query}",
            address.port(),
            address.ip()
        );
        url.trim_end_matches('&').to_owned()
    }

    /// The server's log says how it connected.
    fn outcome(&self, command: &mut Command) -> Result<(Outcome, String)> {
        let output = command.envs(self.environment.clone()).outcome()?;
        let log = fs::read_to_string(self.postgres.dir.path().join("log"))?;
        let outcome = match log.lines().rfind(|line| line.contains("connection authorized: user=muster")) {
            Some(line) if output.status.success() && line.contains("SSL enabled") => Tls,
            Some(_) if output.status.success() => Plain,
            _ => Refused,
        };
        Ok((outcome, printed(&output)))
    }

    /// Returns what Muster printed.
    fn compare(&self, host: &str, query: &str, of_psql: Outcome, of_muster: Outcome) -> Result<String> {
        let url = self.url(host, query);
        let (outcome, said) = self.outcome(Command::new("psql").args(["-Xwc", "SELECT", &url]))?;
        assert_eq!(outcome, of_psql, "psql {url}: {said}");
        fs::write(self.cluster.path("state/database.url"), &url)?;
        let (outcome, said) = self.outcome(&mut self.cluster.command("history")?)?;
        assert_eq!(outcome, of_muster, "muster {url}: {said}");
        assert!(!said.contains("sesame"), "{said}");
        Ok(said)
    }

    fn both(&self, query: &str, outcome: Outcome) -> Result<String> {
        self.compare("db.test", query, outcome, outcome)
    }

    fn install_default(&self, from: &str, name: &str) -> Result<u64> {
        Ok(fs::copy(self.cluster.path(from), self.cluster.path(".postgresql").join(name))?)
    }
}

const ANY: &str = "host all all all scram-sha-256";
const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn each_sslmode_does_as_in_psql() -> Result<()> {
    let mut site = Site::new()?;
    for (certificate, kind, roots, outcomes) in [
        (None, "host", "ours", [Plain, Plain, Plain, Refused, Refused, Refused]),
        (Some("named"), "host", "ours", [Plain, Plain, Tls, Tls, Tls, Tls]),
        (Some("named"), "hostssl", "ours", [Refused, Tls, Tls, Tls, Tls, Tls]),
        (Some("named"), "hostnossl", "ours", [Plain, Plain, Plain, Refused, Refused, Refused]),
        (Some("named"), "host", "theirs", [Plain, Plain, Plain, Refused, Refused, Refused]),
        (Some("misnamed"), "hostssl", "ours", [Refused, Tls, Tls, Tls, Tls, Refused]),
    ] {
        site.configure(certificate, &format!("{kind} all all all scram-sha-256"))?;
        for (mode, outcome) in MODES.into_iter().zip(outcomes) {
            site.both(&format!("sslmode={mode}&sslrootcert=@{roots}.crt"), outcome)?;
        }
    }
    assert_has(&site.both("sslmode=verify-full&sslrootcert=@ours.crt", Refused)?, "sslmode=verify-ca");
    for (mode, outcome) in [("allow", Tls), ("prefer", Tls), ("verify-ca", Refused), ("verify-full", Refused)] {
        site.both(&format!("sslmode={mode}"), outcome)?;
    }

    // Where psql checks nothing, and Muster does.
    assert_has(&site.compare("db.test", "", Tls, Refused)?, "sslrootcert");
    assert_has(&site.compare("db.test", "sslmode=require", Tls, Refused)?, "sslrootcert");
    assert_has(&site.compare("db.test", "sslmode=require&sslrootcert=@typo.crt", Tls, Refused)?, "typo.crt");
    site.compare("localhost", "", Tls, Tls)?;

    // A root of the machine's vouches only for the names in a certificate.
    site.environment.push(("SSL_CERT_FILE", site.cluster.path("ours.crt").display().to_string()));
    site.both("sslmode=verify-ca", Refused)?;
    site.compare("other.test", "sslmode=verify-ca", Refused, Tls)?;

    site.install_default("ours.crt", "root.crt")?;
    site.both("sslmode=verify-ca", Tls)?;
    site.environment.push(("PGSSLMODE", "verify-ca".into()));
    site.both("", Tls)?;
    site.both("sslmode=verify-full", Refused)?;
    site.environment.push(("PGSSLROOTCERT", site.cluster.path("theirs.crt").display().to_string()));
    site.both("", Refused).map(drop)
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn a_servers_certificate_is_judged_as_psql_judges_it() -> Result<()> {
    let mut site = Site::new()?;
    for (certificate, roots, host, verify_ca, verify_full) in [
        ("own", "own", "DB.test", Tls, Tls),
        ("own", "own", "other.test", Tls, Refused),
        ("own", "ours", "db.test", Refused, Refused),
        ("manual", "ours", "db.test", Tls, Tls),
        ("manual", "ours", "other.test", Tls, Refused),
        ("manual", "theirs", "db.test", Refused, Refused),
        ("expired", "ours", "db.test", Refused, Refused),
        ("expired", "expired", "db.test", Refused, Refused),
        ("forged", "misnamed", "db.test", Refused, Refused),
        ("wild", "ours", "db.site.test", Tls, Tls),
        ("wild", "ours", "a.db.site.test", Tls, Refused),
    ] {
        site.configure(Some(certificate), ANY)?;
        site.compare(host, &format!("sslmode=verify-ca&sslrootcert=@{roots}.crt"), verify_ca, verify_ca)?;
        site.compare(host, &format!("sslmode=verify-full&sslrootcert=@{roots}.crt"), verify_full, verify_full)?;
    }
    site.configure(Some("barred"), ANY)?;
    site.both("sslmode=verify-full&sslrootcert=@narrow.crt", Refused).map(drop)
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn client_certificates_are_taken_as_psql_takes_them() -> Result<()> {
    let mut site = Site::new()?;
    site.configure(Some("named"), "hostssl all all all cert")?;
    site.install_default("ours.crt", "root.crt")?;
    assert_has(&site.both("", Refused)?, "requires a valid client certificate");
    for (certificate, key, outcome, cause) in [
        ("client", "client", Tls, ""),
        ("chained", "chained", Tls, ""),
        ("client", "der+", Tls, ""),
        ("client", "group", Tls, ""),
        ("client", "open", Refused, "give it mode 600"),
        ("client", "stranger", Refused, "stranger.key is not the key of"),
        ("client", "typo", Refused, "typo.key"),
        ("typo", "client", Refused, "typo.crt"),
        ("stranger", "stranger", Refused, ""),
    ] {
        assert_has(&site.both(&format!("sslcert=@{certificate}.crt&sslkey=@{key}.key"), outcome)?, cause);
    }
    assert_has(&site.both("sslcert=@client.crt", Refused)?, "sslkey");
    fs::write(site.cluster.path("state/database.url"), site.url("db.test", "sslcert=@client.crt&sslkey=@locked.key"))?;
    assert_has(&site.outcome(&mut site.cluster.command("history")?)?.1, "passphrase");

    site.install_default("client.crt", "postgresql.crt")?;
    site.install_default("client.key", "postgresql.key")?;
    site.both("", Tls)?;
    site.environment.push(("PGSSLKEY", site.cluster.path("chained.key").display().to_string()));
    site.both("", Refused)?;
    site.environment.push(("PGSSLCERT", site.cluster.path("chained.crt").display().to_string()));
    site.both("", Tls).map(drop)
}
