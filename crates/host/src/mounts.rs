//! The mounted file systems, from `/proc/self/mountinfo`.

use std::path::Path;

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub device: u64,
    pub path: String,
    pub kind: String,
    pub source: String,
}

pub fn all() -> Vec<Mount> {
    let text = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&text).lines().filter_map(parse).collect()
}

/// The mount that an absolute, resolved path lies on.
pub fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| path.starts_with(&mount.path)).max_by_key(|mount| mount.path.len())
}

/// Storage goes by its shortest mount point. Two mounts of one server's export are one storage,
/// though each has a device of its own.
pub fn name_of(mounts: &[Mount], device: u64) -> String {
    let own = mounts.iter().find(|mount| mount.device == device);
    let export = own.and_then(Mount::export);
    let is_same = |it: &&Mount| it.device == device || (export.is_some() && it.export() == export);
    let paths = mounts.iter().filter(is_same).map(|mount| &mount.path);
    paths.min_by_key(|path| path.len()).cloned().unwrap_or_else(|| {
        format!("device {}:{}", rustix::fs::major(device), rustix::fs::minor(device))
    })
}

impl Mount {
    /// Its source, if that names a server, as `host:/export` and `//host/share` do.
    fn export(&self) -> Option<&str> {
        let is_device = self.source.starts_with("/dev/");
        (!is_device && (self.source.contains(':') || self.source.starts_with("//")))
            .then_some(&self.source)
    }

    /// Only a first guess, which the agent corrects by timing closes.
    pub fn usually_waits_at_close(&self) -> bool {
        ["nfs", "cifs", "smb", "fuse", "virtiofs", "afs"].iter().any(|it| self.kind.starts_with(it))
    }

    /// The name that Lustre's servers have for it, from a source such as `10.0.0.1@tcp:/scratch/projects`.
    pub fn lustre_name(&self) -> Option<&str> {
        self.source.split_once(":/").filter(|_| self.kind == "lustre")?.1.split('/').next()
    }

    /// Whether other hosts can have it mounted too.
    pub fn is_remote(&self) -> bool {
        self.export().is_some() || ["gpfs", "beegfs", "wekafs"].contains(&self.kind.as_str())
    }

    /// Whether a disk or a server is behind it. The shim makes the same test, by magic number.
    pub fn is_storage(&self) -> bool {
        const IN_MEMORY: &str = "tmpfs devtmpfs ramfs hugetlbfs proc sysfs cgroup cgroup2 debugfs tracefs \
            securityfs selinuxfs bpf efivarfs pstore nsfs binfmt_misc mqueue configfs fusectl devpts autofs";
        !IN_MEMORY.split(' ').any(|kind| kind == self.kind)
    }
}

fn parse(line: &str) -> Option<Mount> {
    let mount = procfs::process::MountInfo::from_line(line).ok()?;
    let (major, minor) = mount.majmin.split_once(':')?;
    // The library leaves the kernel's octal escapes as they are.
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let path = mount.mount_point.to_string_lossy().into_owned();
    Some(Mount {
        device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
        path: escapes.iter().fold(path, |path, (from, to)| path.replace(from, to)),
        kind: mount.fs_type,
        source: mount.mount_source.unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_mount_with_a_space_in_its_path() {
        let mount =
            parse("36 35 98:3 /sub /mnt/my\\040disk rw master:1 - ext4 /dev/sda rw").unwrap();
        assert_eq!(
            mount,
            Mount {
                device: rustix::fs::makedev(98, 3),
                path: "/mnt/my disk".into(),
                kind: "ext4".into(),
                source: "/dev/sda".into()
            }
        );
        assert!(mount.is_storage());
    }

    #[test]
    fn two_mounts_of_one_export_have_one_name() {
        let mounts = [
            "1 0 0:21 / /mnt/first rw - nfs4 server:/data rw",
            "2 0 0:22 / /data rw - nfs4 server:/data rw",
            "3 0 0:23 / /home rw - nfs4 server:/home rw",
            "4 0 0:24 / /a rw - fuse testbed rw",
            "5 0 0:25 / /mnt/b rw - fuse testbed rw",
        ]
        .map(|line| parse(line).unwrap());
        let names =
            [21, 22, 23, 24, 25].map(|minor| name_of(&mounts, rustix::fs::makedev(0, minor)));
        assert_eq!(names, ["/data", "/data", "/home", "/a", "/mnt/b"]);
    }
}
