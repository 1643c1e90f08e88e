//! The log, in the two formats that engines parse.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use chrono::{SecondsFormat, Utc};
use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::support::escape::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

struct Logger {
    file: Option<PathBuf>,
    format: Format,
}

static LOGGER: OnceLock<Logger> = OnceLock::new();

/// Fails if the file cannot be written, since an engine would then show its user no error.
pub fn start(file: Option<PathBuf>, format: Format, debug: bool) -> Result<()> {
    // As in runc, an empty name stands for none.
    let file = file.filter(|path| !path.as_os_str().is_empty());
    if let Some(path) = &file {
        open(path).with_context(|| format!("open the log {}", path.display()))?;
    }
    if log::set_logger(LOGGER.get_or_init(|| Logger { file, format })).is_ok() {
        log::set_max_level(if debug {
            LevelFilter::Debug
        } else {
            LevelFilter::Warn
        });
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<File> {
    File::options()
        .create(true)
        .append(true)
        .mode(0o644)
        .open(path)
}

/// Writes one line to stderr, whatever the log is.
pub fn tell(message: &str) {
    let line = format!("construct-runc: {}\n", printable(message));
    // There is nowhere left to report that stderr is gone.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Writes to the log file, if there is one.
pub fn record(level: Level, message: &str) {
    if let Some(logger) = LOGGER.get().filter(|logger| logger.file.is_some()) {
        logger.write(level, message);
    }
}

/// containerd shows users only the log and Podman only stderr, so this goes to both.
pub fn announce(level: Level, message: &str) {
    record(level, message);
    tell(message);
}

impl Logger {
    fn write(&self, level: Level, message: &str) {
        let level = match level {
            Level::Error => "error",
            Level::Warn => "warning",
            Level::Info => "info",
            Level::Debug | Level::Trace => "debug",
        };
        let time = Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
        let quoted = serde_json::Value::from(message);
        let line = match self.format {
            Format::Text => format!("time=\"{time}\" level={level} msg={quoted}\n"),
            Format::Json => {
                format!("{{\"level\":\"{level}\",\"msg\":{quoted},\"time\":\"{time}\"}}\n")
            }
        };
        // Opened for each line: most commands log nothing, and no container can inherit it.
        let _ = match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
            None => io::stderr().write_all(line.as_bytes()),
        };
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("construct_runc")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            self.write(record.level(), &record.args().to_string());
        }
    }

    fn flush(&self) {}
}
