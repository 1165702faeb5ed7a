//! Undoes what the tests inherit from their caller. A background job ignores SIGINT, `nohup` ignores SIGHUP, and each
//! program that a test starts would do the same.

use std::mem::MaybeUninit;
use std::ptr;

extern "C" fn do_nothing(_signal: libc::c_int) {}

/// Makes the programs that this thread starts begin with default signal handling and the usual umask.
pub fn reset() {
    // Rust ignores SIGPIPE itself, and restores it in each child.
    for signal in (1..32).filter(|&signal| signal != libc::SIGPIPE) {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: The first call only fills `action`, and the handler does nothing.
        unsafe {
            libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
            if action.assume_init().sa_sigaction == libc::SIG_IGN {
                // This process still survives the signal, but `exec` resets a handler to the default.
                libc::signal(signal, do_nothing as *const () as libc::sighandler_t);
            }
        }
    }
    let mut none = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before it is read.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
        libc::umask(0o022);
    }
}
