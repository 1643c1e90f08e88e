#![no_main]

construct_runc::entry_point!(construct_runc::cli::main);
