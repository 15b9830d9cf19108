//! The global options, and what every command makes of them: a bus, a stream, a locale, a consent.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use echomq::{Bus, BusBuilder, Stream, StreamName};
use jiff::tz::TimeZone;

use crate::failure::{Failure, Result, failure};
use crate::output::{Printer, Style, notice, printable};
use crate::time::{self, DateOrder, Locale};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// The server: redis://, rediss://, valkey(s)://, unix:// or redis+sentinel:// [default: a private one in --dir]
    #[arg(long, global = true, env = "EMQ_URL", hide_env_values = true)]
    url: Option<String>,
    /// The store: a folder, file:// or s3:// [default: none with --url, otherwise in --dir]
    #[arg(long, global = true, env = "EMQ_ARCHIVE", hide_env_values = true, value_name = "STORE")]
    archive: Option<String>,
    /// The folder for data and the cache [default: the platform's data folder]
    #[arg(long, global = true, env = "EMQ_DIR", hide_env_values = true)]
    dir: Option<PathBuf>,
    /// Use the archive alone, with no server
    #[arg(long, global = true)]
    offline: bool,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// The zone of times that name none: Europe/Paris, +05:30 or local
    #[arg(long, global = true, value_name = "ZONE", default_value = "UTC", value_parser = time::zone)]
    #[arg(allow_hyphen_values = true)]
    tz: TimeZone,
    /// How to read a date such as 01/02/2026
    #[arg(long, global = true, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// A PEM file of the authorities to trust for TLS
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A PEM file with this client's certificate
    #[arg(long, global = true, value_name = "FILE", requires = "cert_key")]
    cert: Option<PathBuf>,
    /// A PEM file with this client's private key
    #[arg(long, global = true, value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
}

impl Context {
    pub fn locale(&self) -> Locale {
        Locale { zone: self.tz.clone(), order: self.date_order }
    }

    pub fn printer(&self, style: Style) -> Printer {
        Printer::new(style, self.json)
    }

    pub fn dir(&self) -> Result<PathBuf> {
        let dir = self.dir.clone().or_else(|| Some(dirs::data_dir()?.join("echomq")));
        dir.ok_or_else(|| failure!(Usage, "there is no home folder; give --dir"))
    }

    pub fn builder(&self) -> Result<BusBuilder> {
        let mut builder = Bus::builder().dir(self.dir()?);
        if let Some(url) = &self.url {
            builder = builder.url(url);
        }
        if let Some(archive) = &self.archive {
            builder = builder.archive(archive);
        }
        if let Some(authorities) = &self.cacert {
            builder = builder.ca_certificate(authorities);
        }
        if let (Some(cert), Some(key)) = (&self.cert, &self.cert_key) {
            builder = builder.client_certificate(cert, key);
        }
        Ok(if self.offline { builder.offline() } else { builder })
    }

    pub async fn bus(&self) -> Result<Bus> {
        Ok(self.builder()?.connect().await?)
    }

    /// A stream that need not exist yet.
    pub async fn stream(&self, name: &StreamName) -> Result<Stream> {
        Ok(self.bus().await?.open(name.clone()))
    }

    pub async fn existing(&self, name: &StreamName) -> Result<Stream> {
        existing(&self.bus().await?, name).await
    }

    /// A stream to wait on. Its writer may start later, so its absence gets only a message.
    pub async fn awaited(&self, name: &StreamName) -> Result<Stream> {
        let bus = self.bus().await?;
        let stream = bus.open(name.clone());
        if !stream.exists().await? {
            notice(no_such_stream(&bus, name).await?.at("waiting for its first event"));
        }
        Ok(stream)
    }
}

pub async fn existing(bus: &Bus, name: &StreamName) -> Result<Stream> {
    let stream = bus.open(name.clone());
    if stream.exists().await? { Ok(stream) } else { Err(no_such_stream(bus, name).await?) }
}

/// The failure for an absent stream, with the name that was most likely meant.
pub async fn no_such_stream(bus: &Bus, name: &StreamName) -> Result<Failure> {
    let wanted = name.to_string();
    let bare = |name: &str| name.rsplit(['/', ':']).next().unwrap_or_default().to_lowercase();
    let likeness = |other: &String| {
        let alike = strsim::normalized_damerau_levenshtein;
        alike(&wanted, other).max(0.9 * alike(&bare(&wanted), &bare(other)))
    };
    let names = bus.streams().await?.into_iter().map(|name| name.to_string());
    let nearest =
        names.filter(|name| likeness(name) >= 0.5).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let missing = failure!(Failed, "there is no stream {wanted}");
    Ok(match nearest {
        Some(nearest) => missing.and(format_args!("did you mean {nearest}?")),
        None => missing.and("`emq ls` lists them"),
    })
}

#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// `action` completes "This will …".
    pub fn to(self, action: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(failure!(Usage, "this would {action}; give --yes to do it"));
        }
        write!(io::stderr(), "This will {}. Go on? [y/N] ", printable(action))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        if agreed { Ok(()) } else { Err(failure!(Failed, "nothing was changed")) }
    }
}
