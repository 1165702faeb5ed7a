//! An output that appears whole or not at all.
//!
//! The draft is a file with no name in the output's directory, so not even SIGKILL leaves anything
//! behind. File systems without such files (NFS) get a draft in a scratch directory.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{AtFlags, CWD, FallocateFlags, PROC_SUPER_MAGIC, RenameFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::error::at_path;
use super::signals::uninterrupted;
use super::{AtPath, Input, STEP, ScratchDir, Source, release};

/// Linux's own limit on a chain of symbolic links.
const MOST_LINKS: usize = 40;

/// Writes are not buffered, and their errors name the path. Dropping it leaves the old file as it was.
pub struct Output {
    path: PathBuf,
    file: File,
    publish: Publish,
}

enum Publish {
    Link { target: PathBuf },
    Rename { draft: PathBuf, target: PathBuf, _dir: ScratchDir },
    CopyToDevice,
    AlreadyWritten,
}

impl Output {
    /// Follows symbolic links and keeps an existing file's mode. `-` is standard output.
    /// A device or pipe gets its bytes at [`Output::commit`], so the draft can always seek.
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path, None, Publish::CopyToDevice)
    }

    /// As [`Output::create`], but as a linker does it: a new file of this mode takes the place even of a symbolic link.
    pub fn create_anew(path: &Path, mode: u32) -> Result<Self> {
        Self::open(path, Some(mode), Publish::CopyToDevice)
    }

    /// As [`Output::create`], for a writer that never seeks: a device or pipe gets each write at once.
    pub fn stream(path: &Path) -> Result<Self> {
        Self::open(path, None, Publish::AlreadyWritten)
    }

    /// Creates, fills and commits in one go.
    pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
        let mut output = Self::create(path)?;
        output.write_all(bytes)?;
        output.commit()
    }

    fn open(path: &Path, mode: Option<u32>, for_device: Publish) -> Result<Self> {
        let done = |file, publish| Ok(Self { path: path.to_owned(), file, publish });
        let place = replaceable_file(path).at(path)?;
        let place = match mode {
            Some(_) => place.map(|_| (path.to_owned(), None)),
            None => place.filter(|(target, old)| !old.as_ref().is_some_and(|old| is_awaited(target, old))),
        };
        let Some((target, old)) = place else {
            let file = match for_device {
                Publish::CopyToDevice => tempfile::tempfile().at(&std::env::temp_dir())?,
                _ => open_device(path).at(path)?,
            };
            return done(file, for_device);
        };
        let mut options = OpenOptions::new();
        options.read(true).write(true).mode(mode.unwrap_or(0o666));
        let dir = directory_of(&target);
        let (file, publish) = match options.clone().custom_flags(libc::O_TMPFILE).open(dir) {
            Ok(file) if descriptor_path(&file).exists() => (file, Publish::Link { target }),
            Err(error) if !matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EISDIR)) => {
                return Err(error).at(path);
            }
            _ => {
                let _dir = ScratchDir::new_in(dir)?;
                let draft = _dir.path().join("draft");
                (options.create_new(true).open(&draft).at(path)?, Publish::Rename { draft, target, _dir })
            }
        };
        if let Some(old) = old {
            // Only root may give a file away; for everyone else it becomes theirs, as with `mv`.
            let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions()).at(path)?;
        }
        done(file, publish)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The draft, open for reading too: for writes at offsets, reading back, modes, times and syncing.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Sets room aside for a draft of `size` bytes, which makes writing faster on ext4.
    pub fn reserve(&self, size: u64) {
        if !matches!(self.publish, Publish::AlreadyWritten) {
            // Where this fails for a reason that matters, so will the writes.
            let _ = rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, size);
        }
    }

    /// Writes `source` as the whole of the output.
    pub fn fill(&mut self, source: &(impl Source + ?Sized)) -> Result<()> {
        self.reserve(source.size());
        source.write_buffered(self)
    }

    /// The draft as the file system has it.
    pub fn read_back(&self) -> Result<Input> {
        let mut file = self.file.try_clone().at(&self.path)?;
        file.rewind().and_then(|()| Input::load(file, &self.path)).at(&self.path)
    }

    /// Puts the finished file in place.
    pub fn commit(mut self) -> Result<()> {
        match &mut self.publish {
            Publish::Link { target } => link_into_place(&self.file, target),
            Publish::Rename { draft, target, .. } => fs::rename(draft, target),
            Publish::CopyToDevice => {
                self.file.rewind().and_then(|()| io::copy(&mut self.file, &mut open_device(&self.path)?)).map(drop)
            }
            Publish::AlreadyWritten => Ok(()),
        }
        .at(&self.path)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(2 * STEP)];
        let written = self.file.write(part).map_err(|error| at_path(error, &self.path))?;
        release(part);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Output {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to).map_err(|error| at_path(error, &self.path))
    }
}

/// Where `path` leads and what is there now, or `None` for what must be written in place:
/// a device, a pipe, or a descriptor such as `/dev/stdout`.
fn replaceable_file(path: &Path) -> io::Result<Option<(PathBuf, Option<Metadata>)>> {
    if path == Path::new("-") {
        return Ok(None);
    }
    let mut target = path.to_owned();
    for _ in 0..MOST_LINKS {
        let metadata = match fs::symlink_metadata(&target) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some((target, None))),
            other => other?,
        };
        if metadata.is_dir() {
            return Err(io::Error::from_raw_os_error(libc::EISDIR));
        }
        if !metadata.is_symlink() {
            return Ok(metadata.is_file().then_some((target, Some(metadata))));
        }
        let dir = directory_of(&target);
        if rustix::fs::statfs(dir)?.f_type == PROC_SUPER_MAGIC {
            return Ok(None);
        }
        target = dir.join(fs::read_link(&target)?);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

/// Whether the file is empty and somebody has it open, as a caller does who made a temporary file to read our output
/// from. A replacement would never reach them, and there is no old content to lose.
fn is_awaited(path: &Path, metadata: &Metadata) -> bool {
    const F_SETSIG: libc::c_int = 10;
    let Some(file) = (metadata.len() == 0).then(|| File::open(path).ok()).flatten() else { return false };
    // SAFETY: both calls take an integer, on a descriptor that is open. The lease ends with it. Until then, another
    // opener would have us signalled, and SIGURG is ignored.
    let leased = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK)
    };
    leased != 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
}

fn open_device(path: &Path) -> io::Result<File> {
    if path == Path::new("-") { io::stdout().as_fd().try_clone_to_owned().map(File::from) } else { File::create(path) }
}

/// Lifts the limit on open files as far as we may, for a job that holds a draft for each of many outputs.
pub fn allow_many_outputs() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn link_into_place(file: &File, target: &Path) -> io::Result<()> {
    let source = descriptor_path(file);
    let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    match link(target) {
        // A link cannot replace a file, so the draft has a name of its own for an instant.
        Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::AlreadyExists => uninterrupted(|| {
            let draft = tempfile::Builder::new().prefix(".fatlink-").make_in(directory_of(target), link)?;
            // Renaming over a file makes ext4 write the new one out first. After an exchange, dropping
            // the draft's name removes the old file.
            match rustix::fs::renameat_with(CWD, draft.path(), CWD, target, RenameFlags::EXCHANGE) {
                Ok(()) => Ok(()),
                Err(_) => draft.persist(target).map_err(|failure| failure.error),
            }
        }),
        linked => linked,
    }
}
