use super::mounts::{Mounts, Storage};
use super::*;

#[test]
fn a_file_is_on_the_longest_mount_point_above_it() {
    let table = "app -x\nrootfs\t/\next4\t/\nautofs\t/home\nlustre\t/scratch\nxfs\t/scratch/ssd\ngpfs\t/tmp/all";
    let mounts = Mounts::of(table.as_bytes(), 2000);
    for (name, storage) in [
        ("/scratch/a", Storage::Shared),
        ("/home/a", Storage::Shared),
        ("/tmp/all/a", Storage::Shared),
        ("/scratch/ssd/a", Storage::Local),
        ("/tmp/a", Storage::Local),
        ("<STDOUT>", Storage::Local),
        ("/scratch2/a", Storage::RootDisk),
        ("4232606288", Storage::Unknown),
    ] {
        assert_eq!(mounts.storage(name.as_bytes()), storage, "{name}");
    }
}

#[test]
fn the_root_is_local_only_if_it_is_a_disk_in_a_whole_table() {
    for (table, room, storage) in [
        ("app\next4\t/", 2000, Storage::Local),
        ("app\next4\t/", 10, Storage::Unknown),
        ("app\noverlay\t/\nlustre\t/lus", 2000, Storage::Unknown),
        ("app\nnfs4\t/", 2000, Storage::Shared),
        ("app", 0, Storage::Unknown),
    ] {
        let mounts = Mounts::of(table.as_bytes(), room);
        assert_eq!(mounts.storage(b"/projects/a"), storage, "{table}");
        assert_eq!(mounts.storage(b"/dev/shm/a"), Storage::Local);
    }
}

#[test]
fn public_logs_keep_their_bytes_on_shared_storage() {
    let Some(data) = ebbtide_skips::outside_data() else { return };
    for (name, share) in [
        ("example", 1.0),
        ("release-ppc64-3.0.0", 1.0),
        ("e3sm_io_heatmap_only", 1.0),
        ("imbalanced-io", 1.0),
        ("release-x86_64-3.0.0", 0.0),
        ("macsio", 0.0),
    ] {
        let mut import = Import::default();
        read(&[format!("{data}/darshan/{name}.darshan").into()], &mut import, || {});
        let (job, sum) = (&import.jobs[0], |bytes: [u64; 2]| (bytes[0] + bytes[1]) as f64);
        let shared = job.shared.as_ref().unwrap();
        let found = sum(shared.bytes) / sum(job.bytes.map(Option::unwrap));
        assert!((found - share).abs() < 0.01, "{name}: {found}");
        assert_eq!(shared.phases.is_empty(), job.phases.is_empty() || share == 0.0, "{name}");
    }
}
