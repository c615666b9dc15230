//! Defers termination, so that the temporary directory is still removed. After a signal, no further
//! job or compile starts.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::{io, process};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static RECEIVED_SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn defer_termination() -> io::Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register_usize(signal, RECEIVED_SIGNAL.clone(), signal as usize)?;
    }
    Ok(())
}

pub fn is_interrupted() -> bool {
    RECEIVED_SIGNAL.load(Ordering::Relaxed) != 0
}

pub fn exit_if_interrupted() {
    if is_interrupted() {
        process::exit(128 + RECEIVED_SIGNAL.load(Ordering::Relaxed) as i32);
    }
}
