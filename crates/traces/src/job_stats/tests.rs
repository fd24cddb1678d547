use super::*;

/// An object server's entry that has written so much, with these lines for its times.
fn entry(id: &str, times: &str, written: u64) -> String {
    format!(
        "- job_id:          {id}\n{times}\n  read_bytes:      {{ samples: 1, unit: bytes, min: 7, max:7, sum:7, sumsq: 49, hist: {{  }} }}
  write_bytes:     {{ samples: 2, unit: bytes, min: 1, max:16777216, sum: {written}, sumsq: 9, hist: {{ 4K: 1, 1M: 1 }} }}
  write:           {{ samples: 2, unit: usecs, min: 1, max: 2, sum: 3 }}
  sync:            {{ samples: 5, unit:  reqs }}\n"
    )
}

fn table(target: u32, entries: &str) -> String {
    format!("obdfilter.fs-OST000{target}.job_stats=\njob_stats:\n{entries}")
}

fn import(texts: &[&str]) -> io::Result<Import> {
    let mut readings = Readings::default();
    texts
        .iter()
        .zip(1..)
        .try_for_each(|(text, number)| readings.read(&format!("f{number}"), text.as_bytes()))?;
    Ok(readings.finish())
}

fn written(texts: &[&str]) -> Vec<u64> {
    import(texts).unwrap().jobs.iter().map(|job| job.bytes[1].unwrap()).collect()
}

#[test]
fn every_version_gives_the_same_counts() {
    for (id, times, run_time) in [
        ("a b:1", "  snapshot_time:   1790000020", 0.0),
        (
            "a b:1",
            "snapshot_time   : 520.250000000\nstart_time      : 500.000000000\nelapsed_time    : 20.250000000",
            20.25,
        ),
        (
            r#""a\x20b:1""#,
            "  snapshot_time:   1790000020.250000000 secs.nsecs\n  start_time:      1790000000.000000000 secs.nsecs",
            20.25,
        ),
    ] {
        let clean =
            table(0, &entry(id, times, 100)) + &table(1, "") + &table(2, &entry(id, times, 11));
        for text in [clean.clone(), format!("\u{feff}Monday\n\n{}", clean.replace('\n', "\r\n"))] {
            let [job] = &import(&[&text]).unwrap().jobs[..] else { panic!("{text}") };
            assert_eq!(
                (&*job.id, job.bytes, job.metadata_ops, job.run_time.0),
                ("a b:1", [Some(14), Some(111)], Some(0), run_time)
            );
        }
    }
}

#[test]
fn a_metadata_servers_operations_are_counted_once() {
    let counters = ["open", "rename", "samedir_rename", "sync", "novel"]
        .map(|name| format!("  {name}: {{ samples: 10, unit: reqs }}\n"));
    let text = format!("job_stats:\n- job_id: 7\n  snapshot_time: 9\n{}", counters.concat());
    assert_eq!(import(&[&text]).unwrap().jobs[0].metadata_ops, Some(30));
}

#[test]
fn later_readings_replace_earlier_ones_unless_the_entry_has_been_reset() {
    let old = |at: u32, bytes| table(0, &entry("1", &format!("  snapshot_time: {at}"), bytes));
    assert_eq!(written(&[&old(1, 50), &(old(2, 80) + &old(3, 5))]), [85]);
    assert!(
        import(&[&old(2, 80), &old(1, 50)]).unwrap_err().to_string().contains("in order of time")
    );
    let new = |start: u32, bytes| {
        table(0, &entry("1", &format!("  snapshot_time: 9.0\n  start_time: {start}.0"), bytes))
    };
    assert_eq!(written(&[&new(1, 80), &new(5, 90), &new(1, 50)]), [170]);
    let nameless = format!("job_stats:\n{}", entry("1", "  snapshot_time: 1", 4));
    assert_eq!(
        (
            written(&[&nameless, &nameless.repeat(2)]),
            import(&[&nameless, &nameless]).unwrap().warnings.len()
        ),
        (vec![12], 1)
    );
}

#[test]
fn what_cannot_be_read_is_counted_and_placed() {
    let sound = entry("1", "  snapshot_time: 1", 4);
    let text = table(0, &[&sound, &entry("", "  snapshot_time: 1", 4), &sound[..190]].concat());
    let import = import(&[&text]).unwrap();
    let skipped = Vec::from_iter(import.skipped.iter().map(|it| (&*it.reason, it.places.join(""))));
    assert_eq!(
        (import.jobs.len(), skipped),
        (1, vec![("no job id", "".into()), ("the entry is cut short or garbled", "f1:15".into())])
    );
    for (text, cause) in
        [("id,bytes\n".into(), "no table"), ("x".repeat(1 << 17), "line 1 is over")]
    {
        assert!(self::import(&[&text]).unwrap_err().to_string().contains(cause));
    }
}
