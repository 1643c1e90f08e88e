//! Changes one name in a tree, in one step: an interruption leaves the old thing or the new.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, RenameFlags, Stat, Uid};
use rustix::io::Errno;

use super::baseline::is_same;
use super::set::DRAFT;
use crate::support::files::tree::{Kind, Node, Place, Tree, copy_sparse, is_directory, names_in};

/// A name in a directory that is open, and writable for as long as this lives.
pub struct Slot<'a> {
    directory: OwnedFd,
    stat: Stat,
    name: &'a OsStr,
    unlocked: bool,
}

impl<'a> Slot<'a> {
    pub fn open(tree: &Tree, path: &'a Path) -> io::Result<Slot<'a>> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let directory = tree.open_directory(parent)?;
        let stat = fs::fstat(&directory)?;
        let mode = Mode::from_raw_mode(stat.st_mode);
        let unlocked = !mode.contains(Mode::WUSR)
            && !crate::support::caller::is_root()
            && fs::fchmod(&directory, mode | Mode::WUSR).is_ok();
        Ok(Slot {
            directory,
            stat,
            name,
            unlocked,
        })
    }

    /// Puts a copy of `source` in the place of `expected`. `contents` overrides a file's own.
    pub fn put(
        &self,
        source: Place,
        contents: Option<&[u8]>,
        expected: Option<Node>,
    ) -> io::Result<()> {
        let mode = Mode::from_raw_mode(source.node.mode);
        if source.node.kind == Kind::Directory && is_directory(expected) {
            return Ok(fs::fchmod(
                self.open_entry(self.name, OFlags::DIRECTORY)?,
                mode,
            )?);
        }
        self.clear_draft()?;
        let placed = self
            .draft(source, contents, mode)
            .and_then(|()| self.commit(source.node.kind, expected));
        if placed.is_err() {
            let _ = self.clear_draft();
        }
        placed
    }

    pub fn delete(&self, expected: Node) -> io::Result<()> {
        self.expect(Some(expected))?;
        let flags = if expected.kind == Kind::Directory {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        Ok(fs::unlinkat(&self.directory, self.name, flags)?)
    }

    pub fn clear_draft(&self) -> io::Result<()> {
        match fs::unlinkat(&self.directory, DRAFT, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            Err(Errno::ISDIR) => Ok(fs::unlinkat(&self.directory, DRAFT, AtFlags::REMOVEDIR)?),
            cleared => Ok(cleared?),
        }
    }

    fn draft(&self, source: Place, contents: Option<&[u8]>, mode: Mode) -> io::Result<()> {
        // The owner comes from the host: a replaced file's, or else the directory's.
        let like = self.current()?.unwrap_or(self.stat);
        let (owner, group) = (
            Some(Uid::from_raw(like.st_uid)),
            Some(Gid::from_raw(like.st_gid)),
        );
        let draft = match source.node.kind {
            Kind::Link => {
                fs::symlinkat(source.tree.read_link(source.path)?, &self.directory, DRAFT)?;
                unless_forbidden(fs::chownat(
                    &self.directory,
                    DRAFT,
                    owner,
                    group,
                    AtFlags::SYMLINK_NOFOLLOW,
                ))?;
                return Ok(());
            }
            Kind::Directory => {
                fs::mkdirat(&self.directory, DRAFT, Mode::RWXU)?;
                self.open_entry(DRAFT.as_ref(), OFlags::DIRECTORY)?
            }
            Kind::File => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(
                    &self.directory,
                    DRAFT,
                    flags,
                    Mode::RUSR | Mode::WUSR,
                )?);
                match contents {
                    Some(contents) => file.write_all(contents)?,
                    None => copy_sparse(&source.tree.open_file(source.path)?.0, &mut file)?,
                }
                if Node::from(like).kind == Kind::File {
                    self.keep_access_list(&file)?;
                }
                file.into()
            }
            Kind::Special | Kind::Whiteout => {
                return Err(io::Error::other("not a file, directory or link"));
            }
        };
        unless_forbidden(fs::fchown(&draft, owner, group))?;
        Ok(fs::fchmod(&draft, mode)?)
    }

    /// Without its list, a file's group would get the rights that were meant as the list's limit.
    fn keep_access_list(&self, draft: &File) -> io::Result<()> {
        const NAME: &str = "system.posix_acl_access";
        let mut list = [0; 4096];
        match self
            .open_entry(self.name, OFlags::NONBLOCK)
            .and_then(|old| fs::fgetxattr(old, NAME, &mut list))
        {
            Ok(length) => Ok(fs::fsetxattr(
                draft,
                NAME,
                &list[..length],
                fs::XattrFlags::empty(),
            )?),
            Err(_) => Ok(()),
        }
    }

    fn commit(&self, kind: Kind, expected: Option<Node>) -> io::Result<()> {
        self.expect(expected)?;
        if is_directory(expected)
            && !names_in(self.open_entry(self.name, OFlags::DIRECTORY)?)?.is_empty()
        {
            return Err(Errno::NOTEMPTY.into());
        }
        let flags = match expected {
            None => RenameFlags::NOREPLACE,
            // A rename cannot put a directory in a file's place, or the reverse.
            Some(old) if kind == Kind::Directory || old.kind == Kind::Directory => {
                RenameFlags::EXCHANGE
            }
            Some(_) => RenameFlags::empty(),
        };
        match fs::renameat_with(&self.directory, DRAFT, &self.directory, self.name, flags) {
            Ok(()) if flags == RenameFlags::EXCHANGE => self.clear_draft(),
            // Network filesystems have only the plain rename.
            Err(Errno::INVAL) => {
                expected.map_or(Ok(()), |old| self.delete(old))?;
                Ok(fs::renameat(
                    &self.directory,
                    DRAFT,
                    &self.directory,
                    self.name,
                )?)
            }
            renamed => Ok(renamed?),
        }
    }

    /// Fails with `EEXIST` if the host has changed the name since the review.
    fn expect(&self, expected: Option<Node>) -> io::Result<()> {
        match (expected, self.current()?) {
            (None, None) => Ok(()),
            (Some(then), Some(now)) if is_same(then, now.into()) => Ok(()),
            _ => Err(Errno::EXIST.into()),
        }
    }

    fn current(&self) -> io::Result<Option<Stat>> {
        match fs::statat(&self.directory, self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    fn open_entry(&self, name: &OsStr, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        fs::openat(
            &self.directory,
            name,
            flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if self.unlocked {
            let _ = fs::fchmod(&self.directory, Mode::from_raw_mode(self.stat.st_mode));
        }
    }
}

/// Only root can give a file away, and only to an id that it knows. Anybody else's stays their own.
fn unless_forbidden(result: rustix::io::Result<()>) -> rustix::io::Result<()> {
    match result {
        Err(rustix::io::Errno::PERM | rustix::io::Errno::INVAL) => Ok(()),
        other => other,
    }
}
