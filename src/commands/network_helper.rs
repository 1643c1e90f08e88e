use std::process::ExitCode;

use anyhow::Result;

pub fn run() -> Result<ExitCode> {
    crate::network::helper_main().map(|()| ExitCode::SUCCESS)
}
