fn main() -> std::process::ExitCode {
    construct_runc::main()
}
