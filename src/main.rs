fn main() -> std::process::ExitCode {
    construct_runc::cli::main()
}
