//! Tidying up when the process is told to stop.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, RwLock};
use std::{io, mem, ptr};

use signal_hook::iterator::Signals;

/// The signals with which a terminal or a build system stops a job.
pub const INTERRUPTS: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

struct Actions {
    watching: bool,
    next_id: u64,
    pending: BTreeMap<u64, Box<dyn FnOnce(c_int) + Send>>,
}

static ACTIONS: Mutex<Actions> = Mutex::new(Actions { watching: false, next_id: 0, pending: BTreeMap::new() });

/// Shared by the threads that are within [`uninterrupted`]. An interrupt waits for them.
static IN_PROGRESS: RwLock<()> = RwLock::new(());

/// Set at once by an interrupt, before the watching thread gets to run.
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

fn actions() -> MutexGuard<'static, Actions> {
    ACTIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns two fatal signals into errors. Handlers, unlike ignored signals, do not reach the tools we start.
pub fn report_faults() {
    extern "C" fn let_the_write_fail(_: c_int) {}
    // SAFETY: a zeroed `sigaction` is valid, and both handlers have the signature that their flags call for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = super::mappings::on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
        if !is_ignored(libc::SIGXFSZ) {
            libc::signal(libc::SIGXFSZ, let_the_write_fail as *const () as usize);
        }
    }
}

/// True for a signal that our parent chose to ignore, as `nohup` does.
pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and this call only reads the disposition into it.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

/// Keeps an action registered. Dropping it during an interrupt waits until the process has ended.
pub struct OnInterrupt(u64);

impl Drop for OnInterrupt {
    fn drop(&mut self) {
        let _action = actions().pending.remove(&self.0);
    }
}

/// On an interrupt, the registered actions get the signal, newest first and on a thread of their own.
/// The process then dies of it.
pub fn on_interrupt(action: impl FnOnce(c_int) + Send + 'static) -> io::Result<OnInterrupt> {
    let mut actions = watched_actions()?;
    actions.next_id += 1;
    let id = actions.next_id;
    actions.pending.insert(id, Box::new(action));
    Ok(OnInterrupt(id))
}

fn watched_actions() -> io::Result<MutexGuard<'static, Actions>> {
    let mut actions = actions();
    if !actions.watching {
        let heeded: Vec<_> = INTERRUPTS.into_iter().filter(|&signal| !is_ignored(signal)).collect();
        let signals = Signals::new(&heeded)?;
        std::thread::Builder::new().spawn(|| watch(signals))?;
        for signal in heeded {
            signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
        }
        actions.watching = true;
    }
    Ok(actions)
}

fn watch(mut signals: Signals) {
    if let Some(signal) = signals.forever().next() {
        let _finished = IN_PROGRESS.write();
        let mut actions = actions();
        while let Some((_, action)) = actions.pending.pop_last() {
            action(signal);
        }
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}

/// Call this last. Work that happened to finish first must not hide an interrupt from the caller.
pub fn die_if_interrupted() {
    while INTERRUPTED.load(Ordering::SeqCst) {
        std::thread::park();
    }
}

/// Holds back interrupts during a few system calls that belong together.
pub(super) fn uninterrupted<T>(calls: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    // A mask covers only this thread, which is enough for the many small calls that have no other.
    if rayon::current_num_threads() > 1 {
        drop(watched_actions()?);
    }
    let _in_progress = IN_PROGRESS.read();
    // SAFETY: zeroed signal sets are valid and empty, and the old mask is put back.
    unsafe {
        let (mut held, mut before) = (mem::zeroed(), mem::zeroed());
        for signal in INTERRUPTS {
            libc::sigaddset(&mut held, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut before);
        let result = calls();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}
