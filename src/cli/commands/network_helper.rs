use std::process::ExitCode;

use anyhow::Result;

pub fn run() -> Result<ExitCode> {
    crate::protect::network::helper_main().map(|()| ExitCode::SUCCESS)
}
