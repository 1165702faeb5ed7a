//! Being told to stop, and faults that would end the process.
//!
//! The system calls the handler of Ctrl-C on a thread of its own, and ends the process if that declines the event.

use std::os::windows::io::AsRawHandle;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{OnceLock, RwLock};
use std::time::Duration;
use std::{io, ptr, thread};

use windows_sys::Win32::Foundation::{EXCEPTION_IN_PAGE_ERROR, STATUS_CONTROL_C_EXIT, STATUS_NO_MEMORY};
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};

pub use crate::sys::shared::MemoryFault;

const FAILURE: i32 = 1;

/// The exit code with which the process has to end.
static STOP: OnceLock<i32> = OnceLock::new();
static HAS_LISTENER: AtomicBool = AtomicBool::new(false);
static IS_CHILD_RUNNING: AtomicBool = AtomicBool::new(false);
/// The threads that are within [`hold_interrupts`] share this lock.
static HELD: RwLock<()> = RwLock::new(());
static ON_FAULT: OnceLock<fn(MemoryFault)> = OnceLock::new();

pub struct StopReason(i32);

impl StopReason {
    pub fn end_process(self) -> ! {
        // SAFETY: the handle stands for this process.
        unsafe { TerminateProcess(GetCurrentProcess(), self.0.cast_unsigned()) };
        wait_for_the_end()
    }
}

pub struct StopListener(());

impl StopListener {
    pub fn start() -> io::Result<Self> {
        HAS_LISTENER.store(true, SeqCst);
        Ok(Self(()))
    }

    pub fn wait(self) -> StopReason {
        StopReason(*STOP.wait())
    }
}

pub fn notify_of_failure() -> bool {
    notify(FAILURE)
}

fn notify(code: i32) -> bool {
    let _ = STOP.set(code);
    HAS_LISTENER.load(SeqCst)
}

pub fn is_stopping() -> bool {
    STOP.get().is_some()
}

pub fn hold_interrupts<T>(calls: impl FnOnce() -> T) -> T {
    let _held = HELD.read();
    calls()
}

/// The console tells each of its processes of Ctrl-C. So we wait for the child to act on it, and then end as it did.
pub(super) fn leave_interrupts_to_child<T>(wait: impl FnOnce() -> T) -> T {
    IS_CHILD_RUNNING.store(true, SeqCst);
    let result = wait();
    IS_CHILD_RUNNING.store(false, SeqCst);
    result
}

pub fn catch_faults(on_fault: fn(MemoryFault)) {
    ON_FAULT.get_or_init(|| on_fault);
    // SAFETY: both handlers have the signature that the system calls, and last as long as the process.
    unsafe {
        SetConsoleCtrlHandler(Some(handle_interrupt), 1);
        AddVectoredExceptionHandler(0, Some(handle_fault));
    }
}

extern "system" fn handle_interrupt(event: u32) -> i32 {
    if matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT) && IS_CHILD_RUNNING.load(SeqCst) {
        return 1;
    }
    // When the console closes, the process ends as soon as this returns.
    if notify(STATUS_CONTROL_C_EXIT) {
        wait_for_the_end();
    }
    let finished = HELD.write();
    // The step that was held may have started a listener, which now has something to clean up.
    if HAS_LISTENER.load(SeqCst) {
        drop(finished);
        wait_for_the_end();
    }
    StopReason(STATUS_CONTROL_C_EXIT).end_process()
}

unsafe extern "system" fn handle_fault(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes pointers that are valid during the call.
    let record = unsafe { &*(*exception).ExceptionRecord };
    let fault = match record.ExceptionCode {
        EXCEPTION_IN_PAGE_ERROR => Some(MemoryFault::LostPage(record.ExceptionInformation[1])),
        STATUS_NO_MEMORY => Some(MemoryFault::OutOfMemory),
        _ => None,
    };
    if let (Some(fault), Some(on_fault)) = (fault, ON_FAULT.get()) {
        on_fault(fault);
    }
    EXCEPTION_CONTINUE_SEARCH
}

pub fn write_error(text: &str) {
    // SAFETY: the pointer and the length are those of `text`, and the write is not overlapped.
    unsafe { WriteFile(io::stderr().as_raw_handle(), text.as_ptr(), text.len() as u32, &mut 0, ptr::null_mut()) };
}

pub fn exit_at_once() -> ! {
    StopReason(FAILURE).end_process()
}

pub fn wait_for_the_end() -> ! {
    loop {
        thread::sleep(Duration::from_secs(3600));
    }
}
