//! Server URLs. No error here repeats the URL, since it may hold a password.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, Result, error};
use crate::keys::unescape;

/// Where one server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Tcp(Arc<str>, u16),
    Unix(Arc<Path>),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Login {
    pub(super) user: Option<Vec<u8>>,
    pub(super) password: Option<Vec<u8>>,
}

/// A parsed URL.
#[derive(Clone, Default)]
pub(crate) struct Target {
    /// The server, some nodes of a cluster, or the sentinels.
    pub(super) seeds: Vec<Address>,
    /// The primary's name, if the seeds are sentinels.
    pub(super) service: Option<String>,
    pub(super) tls: bool,
    pub(super) login: Login,
    pub(super) sentinel_login: Login,
    pub(crate) database: u32,
}

const OPTIONS: [&str; 6] = ["db", "user", "password", "pass", "sentinel_user", "sentinel_password"];

fn bad(problem: &str) -> Error {
    error!(
        Invalid,
        "the server URL {problem}; expected redis://[USER:PASSWORD@]HOST[:PORT][/DB] (or rediss, valkey, \
         valkeys), redis+sentinel://HOST:PORT[,HOST:PORT]/SERVICE[/DB] or unix:///PATH[?db=DB]"
    )
}

impl Target {
    pub(crate) fn socket(path: &Path) -> Self {
        Self { seeds: vec![Address::Unix(path.into())], ..Self::default() }
    }

    /// For reading offline, where only the database number matters.
    pub(crate) fn without_servers(self) -> Self {
        Self { database: self.database, ..Self::default() }
    }

    pub(crate) fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| bad("has no scheme"))?;
        let scheme = scheme.to_ascii_lowercase();
        let (base, variant) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let mut target = Self { tls: matches!(base, "rediss" | "valkeys"), ..Self::default() };
        let known = target.tls || matches!(base, "redis" | "valkey");
        // A password may hold a question mark before the host, or an at sign among the options.
        let options = OPTIONS.iter().filter_map(|name| rest.find(&format!("?{name}="))).min();
        let at_sign = rest[..options.unwrap_or(rest.len())].rfind('@').filter(|_| !rest.starts_with('/'));
        let rest = match at_sign.map(|at| (&rest[..at], &rest[at + 1..])) {
            Some((login, rest)) => {
                let (user, password) = login.split_once(':').unwrap_or((login, ""));
                target.login = Login {
                    user: (!user.is_empty()).then(|| unescape(user)),
                    password: Some(unescape(password)),
                };
                rest
            }
            None => rest,
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        match (base, variant) {
            ("unix", "") | ("redis" | "valkey", "unix") if hosts.is_empty() && !path.is_empty() => {
                target.seeds =
                    vec![Address::Unix(Path::new(&*String::from_utf8_lossy(&unescape(rest))).into())];
            }
            (_, "") if known => {
                target.seeds = addresses(hosts, 6379)?;
                target.select(path)?;
            }
            (_, "sentinel") if known => {
                let (service, database) = path.split_once('/').unwrap_or((path, ""));
                if service.is_empty() {
                    return Err(bad("names no Sentinel service"));
                }
                target.seeds = addresses(hosts, 26379)?;
                target.service = Some(String::from_utf8_lossy(&unescape(service)).into_owned());
                target.select(database)?;
            }
            _ => return Err(bad("has an unknown scheme or no path to a socket")),
        }
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("db", number)) => target.select(number)?,
                Some(("user", user)) => target.login.user = Some(unescape(user)),
                Some(("password" | "pass", password)) => target.login.password = Some(unescape(password)),
                Some(("sentinel_user", user)) => target.sentinel_login.user = Some(unescape(user)),
                Some(("sentinel_password", password)) => {
                    target.sentinel_login.password = Some(unescape(password))
                }
                _ => {
                    return Err(bad(
                        "has an option other than db, user, password, sentinel_user or sentinel_password",
                    ));
                }
            }
        }
        // A user with no password is still that user, and not the default one.
        for login in
            [&mut target.login, &mut target.sentinel_login].into_iter().filter(|login| login.user.is_some())
        {
            login.password.get_or_insert_default();
        }
        Ok(target)
    }

    fn select(&mut self, number: &str) -> Result<()> {
        if !number.is_empty() {
            self.database = number.parse().map_err(|_| bad("has a database that is not a number"))?;
        }
        Ok(())
    }

    /// What a volume records to know this deployment again after a wipe. Every host has a loopback
    /// address and its own sockets, so those go by the host's name.
    pub(crate) fn identity(&self) -> String {
        let here = gethostname::gethostname();
        let is_loopback = |host: &str| {
            host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
        };
        let name = |seed: &Address| match seed {
            Address::Tcp(host, port) if is_loopback(host) => format!("{}:{port}", here.display()),
            Address::Tcp(..) => seed.to_string(),
            Address::Unix(path) => format!("{}:{}", here.display(), path.display()),
        };
        let mut seeds: Vec<_> = self.seeds.iter().map(name).collect();
        seeds.sort();
        seeds.join(",") + &self.service.as_ref().map(|service| format!("/{service}")).unwrap_or_default()
    }
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>> {
    let address = |text: &str| {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| bad("has a bad port"))?),
            None => (text, default_port),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c)) {
            return Err(bad("has no valid host"));
        }
        Ok(Address::Tcp(host.to_ascii_lowercase().into(), port))
    };
    hosts.split(',').map(address).collect()
}

/// The URL without its credentials.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seeds: Vec<_> = self.seeds.iter().map(Address::to_string).collect();
        let (scheme, seeds) = (if self.tls { "rediss" } else { "redis" }, seeds.join(","));
        let unix = matches!(self.seeds.first(), Some(Address::Unix(_)));
        match &self.service {
            Some(service) => write!(f, "{scheme}+sentinel://{seeds}/{service}")?,
            None if unix => write!(f, "unix://{seeds}")?,
            None => write!(f, "{scheme}://{seeds}")?,
        }
        match self.database {
            0 => Ok(()),
            number if unix => write!(f, "?db={number}"),
            number => write!(f, "/{number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_print_in_one_form_and_without_passwords() {
        for (url, shown) in [
            ("valkey://me:s%40cret@Host/2", "redis://host:6379/2"),
            ("valkeys://:s/c@ret@[::1]:7000", "rediss://[::1]:7000"),
            ("redis+sentinel://a,b:1/main/3?sentinel_password=cret", "redis+sentinel://a:26379,b:1/main/3"),
            ("redis+unix:///run/v.sock?db=4&pass=cret", "unix:///run/v.sock?db=4"),
            ("redis://db:1?password=se@cret", "redis://db:1"),
            ("redis://:se?cret@db:1?db=2", "redis://db:1/2"),
        ] {
            assert_eq!(Target::parse(url).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_user_with_no_password_is_not_taken_for_the_default_one() {
        assert_eq!(Target::parse("redis://db?user=app").unwrap().login.password, Some(Vec::new()));
    }

    #[test]
    fn a_loopback_address_is_known_by_its_host() {
        let identity = |url| Target::parse(url).unwrap().identity();
        assert_eq!(identity("redis://localhost"), format!("{}:6379", gethostname::gethostname().display()));
        assert_eq!(identity("redis://localhost"), identity("valkey://u:p@[::1]:6379"));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for url in
            ["u:cret@h", "http://u:cret@h", "redis://u:cret@", "redis://u:cret@h:x", "redis://u:cret@h/x"]
        {
            let error = Target::parse(url).err().unwrap();
            assert!(!error.to_string().contains("cret"), "{error}");
        }
    }
}
