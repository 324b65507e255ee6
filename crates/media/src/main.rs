//! `adscope-decoder`: the child process in which `adscope` runs FFmpeg. It takes no arguments, and reads
//! binary commands from standard input.

fn main() -> anyhow::Result<()> {
    adscope_media::scan::serve_commands()
}
