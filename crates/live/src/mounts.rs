//! The mounted file systems, from `/proc/self/mountinfo`.

use std::path::Path;

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub device: u64,
    pub path: String,
    pub kind: String,
}

pub fn all() -> Vec<Mount> {
    let text = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&text).lines().filter_map(parse).collect()
}

/// The mount that an absolute, resolved path lies on.
pub fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| path.starts_with(&mount.path)).max_by_key(|mount| mount.path.len())
}

/// A device goes by its shortest mount point.
pub fn name_of(mounts: &[Mount], device: u64) -> String {
    let paths = mounts.iter().filter(|mount| mount.device == device).map(|mount| &mount.path);
    paths.min_by_key(|path| path.len()).cloned().unwrap_or_else(|| {
        format!("device {}:{}", rustix::fs::major(device), rustix::fs::minor(device))
    })
}

impl Mount {
    /// Whether a disk or a server is behind it. The shim makes the same test, by magic number.
    pub fn is_storage(&self) -> bool {
        const IN_MEMORY: &str = "tmpfs devtmpfs ramfs hugetlbfs proc sysfs cgroup cgroup2 debugfs tracefs \
            securityfs selinuxfs bpf efivarfs pstore nsfs binfmt_misc mqueue configfs fusectl devpts autofs";
        !IN_MEMORY.split(' ').any(|kind| kind == self.kind)
    }
}

fn parse(line: &str) -> Option<Mount> {
    let (mount, source) = line.split_once(" - ")?;
    let mut fields = mount.split(' ');
    let (major, minor) = fields.nth(2)?.split_once(':')?;
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    Some(Mount {
        device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
        path: escapes
            .iter()
            .fold(fields.nth(1)?.to_owned(), |path, (from, to)| path.replace(from, to)),
        kind: source.split(' ').next()?.to_owned(),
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
                kind: "ext4".into()
            }
        );
        assert!(mount.is_storage());
    }
}
