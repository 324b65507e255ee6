//! File system storage. A file is written under a hidden temporary name, synced, and then renamed.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::store::{FileEntry, ObjectStore, ignore_not_found};

/// The local file system. Keys are absolute paths.
pub struct LocalStore;

fn to_file_entry(name: &Path, metadata: &Metadata) -> Result<FileEntry> {
    let name = name.to_string_lossy().into_owned();
    Ok(FileEntry { name, size: metadata.len(), modified: metadata.modified()?.into(), etag: None })
}

fn get_parent_directory(key: &str) -> &Path {
    Path::new(key).parent().unwrap_or(Path::new("/"))
}

/// Makes the entries of `directory` durable. Some network file systems neither support nor need this.
fn sync_directory(directory: &Path) -> io::Result<()> {
    match File::open(directory)?.sync_all() {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        other => other,
    }
}

fn create_directory(directory: &Path) -> io::Result<()> {
    let missing_count = directory.ancestors().take_while(|directory| !directory.is_dir()).count();
    if missing_count > 0 {
        fs::create_dir_all(directory)?;
    }
    directory.ancestors().skip(1).take(missing_count).try_for_each(sync_directory)
}

fn write_temporary_file(key: &str, content: &mut dyn Read) -> Result<NamedTempFile> {
    create_directory(get_parent_directory(key))?;
    // Mode 0666 lets the umask determine permissions, as for a regular file.
    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(get_parent_directory(key))?;
    io::copy(&mut io::BufReader::with_capacity(1 << 18, content), file.as_file_mut())?;
    file.as_file().sync_all()?;
    Ok(file)
}

impl ObjectStore for LocalStore {
    fn uri_prefix(&self) -> &str {
        ""
    }

    fn walk(&self, directory: &str, visit: &mut dyn FnMut(FileEntry) -> ControlFlow<()>) -> Result<()> {
        for directory_entry in WalkDir::new(directory).min_depth(1) {
            // A file may be deleted between the listing and the stat call.
            let Some(directory_entry) =
                ignore_not_found(directory_entry.map_err(|error| io::Error::from(error).into()))?
            else {
                continue;
            };
            let Some(metadata) = ignore_not_found(fs::metadata(directory_entry.path()).map_err(Into::into))? else {
                continue;
            };
            if metadata.is_file()
                && visit(to_file_entry(directory_entry.path().strip_prefix(directory)?, &metadata)?).is_break()
            {
                break;
            }
        }
        Ok(())
    }

    fn stat(&self, key: &str) -> Result<FileEntry> {
        let metadata =
            Some(fs::metadata(key)?).filter(Metadata::is_file).ok_or(io::Error::from(ErrorKind::NotFound))?;
        to_file_entry(Path::new(Path::new(key).file_name().unwrap_or_default()), &metadata)
    }

    fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let Some(range) = range else { return Ok(fs::read(key)?.into()) };
        let mut file = File::open(key)?;
        let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
        let mut bytes = vec![0; usize::try_from(length)?];
        file.seek(SeekFrom::Start(range.start))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    fn download(&self, key: &str, target: &mut File) -> Result<()> {
        io::copy(&mut File::open(key)?, target)?;
        Ok(())
    }

    fn put(&self, key: &str, content: &mut dyn Read) -> Result<()> {
        write_temporary_file(key, content)?.persist(key).map_err(|failure| failure.error)?;
        Ok(sync_directory(get_parent_directory(key))?)
    }

    fn put_if_absent(&self, key: &str, mut content: &[u8]) -> Result<bool> {
        match write_temporary_file(key, &mut content)?.persist_noclobber(key) {
            Ok(_) => Ok(sync_directory(get_parent_directory(key)).map(|()| true)?),
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(failure) => Err(failure.error.into()),
        }
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        create_directory(get_parent_directory(to))?;
        match fs::hard_link(from, to) {
            Ok(()) => Ok(sync_directory(get_parent_directory(to))?),
            // FAT and many network file systems have no hard links.
            Err(_) => self.put(to, &mut File::open(from)?),
        }
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        create_directory(get_parent_directory(to))?;
        Ok(fs::rename(from, to)?)
    }

    fn delete(&self, key: &str) -> Result<()> {
        ignore_not_found(fs::remove_file(key).map_err(Into::into)).map(drop)
    }
}
