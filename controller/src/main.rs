fn main() -> std::process::ExitCode {
    muster::main()
}
