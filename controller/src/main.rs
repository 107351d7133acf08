/// glibc's allocator keeps what a boot storm or a large file has freed, which doubles a daemon's memory.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    muster::main()
}
