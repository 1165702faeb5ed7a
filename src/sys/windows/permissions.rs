//! Who may do what with a file: its access control list, and attributes such as read-only and hidden.

use std::fs::{self, File};
use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrInvalid, OwnedHandle};
use std::path::Path;

use windows_sys::Win32::Security::{DACL_SECURITY_INFORMATION, GetKernelObjectSecurity, SetKernelObjectSecurity};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE, READ_CONTROL, ReOpenFile,
    WRITE_DAC,
};

use super::call::{checked, open};
use super::metadata::Metadata;

pub struct Permissions {
    /// A security descriptor, in words for the sake of its alignment. FAT has none.
    access: Option<Vec<u32>>,
    attributes: Option<fs::Permissions>,
}

impl Permissions {
    pub fn of(path: &Path, metadata: &Metadata) -> Self {
        let access = open(path, READ_CONTROL, 0).ok().and_then(|file| access_list(&file));
        let attributes = fs::metadata(path).ok().filter(|_| metadata.is_file()).map(|file| file.permissions());
        Self { access, attributes }
    }

    pub fn give_to(&self, file: &File) -> io::Result<Option<&'static str>> {
        if let Some(attributes) = &self.attributes {
            file.set_permissions(attributes.clone())?;
        }
        // Most files have just what their directory hands down, and so has the new one.
        let wanted = self.access.as_ref().filter(|&wanted| access_list(file).as_ref() != Some(wanted));
        Ok(wanted.is_some_and(|wanted| set_access_list(file, wanted).is_err()).then_some("ACL"))
    }
}

/// A link belongs to whoever made it.
pub fn give_link_owner(_: &Path, _like: &Metadata) {}

fn access_list(file: &File) -> Option<Vec<u32>> {
    let mut needed = 0;
    let mut read = |buffer: &mut [u32]| {
        let (start, size) = (buffer.as_mut_ptr().cast(), size_of_val(buffer) as u32);
        // SAFETY: the handle is open, and the pointer and the size are those of `buffer`.
        let result = unsafe {
            GetKernelObjectSecurity(file.as_raw_handle(), DACL_SECURITY_INFORMATION, start, size, &mut needed)
        };
        (result != 0, needed as usize)
    };
    let mut descriptor = vec![0; read(&mut []).1.div_ceil(size_of::<u32>())];
    read(&mut descriptor).0.then_some(descriptor)
}

fn set_access_list(file: &File, descriptor: &[u32]) -> io::Result<()> {
    let sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    // SAFETY: the handle is open, and the call gives a new one that nobody else owns, or the invalid one.
    let reopened = unsafe {
        HandleOrInvalid::from_raw_handle(ReOpenFile(
            file.as_raw_handle(),
            WRITE_DAC,
            sharing,
            FILE_FLAG_BACKUP_SEMANTICS,
        ))
    };
    let handle = OwnedHandle::try_from(reopened).map_err(|_| io::Error::last_os_error())?;
    let descriptor = descriptor.as_ptr().cast_mut().cast();
    // SAFETY: the system wrote the descriptor, and this call only reads it.
    checked(unsafe { SetKernelObjectSecurity(handle.as_raw_handle(), DACL_SECURITY_INFORMATION, descriptor) })
}
