//! Scenarios from the papers, and families of generated ones, by name.

/// Name, nodes, compute in seconds and volume in GB (Gainaru, Le Fèvre and Pallez 2019).
const JUPITER_JOBS: [(&str, u32, f64, f64); 4] = [
    ("T1", 512, 4480.0, 128.2),
    ("T2", 64, 76.8, 235.8),
    ("AP", 128, 15360.0, 423.4),
    ("PP", 512, 483_456.0, 34304.0),
];
const JUPITER_SETS: [[u32; 4]; 10] = [
    [0, 10, 0, 0],
    [0, 8, 1, 0],
    [0, 6, 2, 0],
    [0, 4, 3, 0],
    [0, 2, 0, 1],
    [0, 2, 4, 0],
    [1, 2, 0, 0],
    [0, 0, 1, 1],
    [0, 0, 5, 0],
    [1, 0, 1, 0],
];

/// Processes, nodes, MiB for each process, and targets, of J1 to J7 (Thapaliya et al. 2016).
const BUFFER_JOBS: [(u32, u32, u32, u32); 7] = [
    (4096, 128, 1024, 128),
    (16384, 512, 512, 128),
    (65536, 2048, 128, 128),
    (4096, 128, 1024, 16),
    (4096, 128, 2048, 16),
    (16384, 512, 512, 32),
    (65536, 2048, 512, 64),
];
const BUFFER_WORKLOADS: [[u32; 7]; 12] = [
    [1, 1, 1, 0, 0, 0, 0],
    [2, 2, 2, 0, 0, 0, 0],
    [0, 2, 4, 0, 0, 0, 0],
    [2, 4, 0, 0, 0, 0, 0],
    [10, 2, 1, 0, 0, 0, 0],
    [2, 10, 0, 0, 0, 0, 0],
    [0, 0, 0, 1, 1, 1, 2],
    [0, 0, 0, 10, 1, 1, 1],
    [0, 0, 0, 1, 10, 1, 1],
    [0, 0, 0, 1, 1, 5, 1],
    [0, 0, 0, 0, 10, 0, 2],
    [0, 0, 0, 10, 10, 2, 1],
];

const MIXED: &str = r#"horizon = "10 d"
random_start = true
platform = { node_bandwidth = "1 GB/s" }
storage = { bandwidth = "200 GB/s" }
generate = { family = "mixed", jobs = 30, load = 0.8 }
"#;

const INTREPID: &str = r#"horizon = "100 d"
platform = { nodes = 40960, node_bandwidth = "0.0125 GB/s" }
storage = { bandwidth = "64 GB/s" }
generate = { family = "intrepid", speed = 1 }
"#;

const MIRA: &str = r#"horizon = "30 d"
platform = { nodes = 49152, node_bandwidth = "0.03125 GB/s" }
storage = { bandwidth = "240 GB/s" }
generate = { family = "mira", speed = 1 }
"#;

const PAIR: &str = r#"storage = { bandwidth = "100 MiB/s" }
job = [
    { name = "A", processes = 4, volume = "400 MiB", iterations = 1 },
    { name = "B", processes = 4, volume = "100 MiB", iterations = 1 },
]
"#;

/// Name, nodes, compute and I/O time in seconds, and the share of computing that does not spread
/// over more nodes. The shares, and C's and D's resize cost, are assumed: Singh and Carretero (2019)
/// give no speed-up curves.
type MalleableJob = (&'static str, u32, f64, f64, f64);
const CASE_C: [MalleableJob; 2] = [("App1", 64, 67.4, 4.7, 0.1), ("App2", 64, 67.4, 4.7, 0.1)];
const CASE_D: [MalleableJob; 2] = [("App1", 64, 67.4, 4.7, 0.1), ("App2", 50, 76.0, 4.7, 0.08)];
const TABLE_2: [MalleableJob; 4] = [
    ("A1", 6, 77.7, 2.9, 0.02),
    ("A2", 8, 42.6, 5.2, 0.035),
    ("A3", 8, 24.7, 1.6, 0.12),
    ("A4", 6, 63.3, 7.8, 0.025),
];

/// Each preset or run of presets, and what it is.
pub const CATALOGUE: [(&str, &str); 8] = [
    ("mixed", "30 random jobs of 8 to 512 nodes, with periods from 30 s to an hour"),
    ("jupiter-1 to jupiter-10", "The ten sets of periodic jobs of the PerSched paper"),
    ("intrepid", "Random large jobs that fill Intrepid, by that paper's recipe"),
    ("mira", "Random large jobs that fill Mira, by that paper's recipe"),
    ("w1 to w12", "Jobs that burst at once onto 128 burst buffer nodes"),
    ("pair", "Two jobs of one size, one of which writes four times as much, as in CALCioM"),
    ("malleable-c, malleable-d", "Two malleable jobs, of equal periods and of different ones"),
    ("malleable-four", "The four jobs of the malleability paper's Table 2, on 82 nodes"),
];

pub fn names() -> Vec<String> {
    let jupiter = (1..=JUPITER_SETS.len()).map(|set| format!("jupiter-{set}"));
    let buffer = (1..=BUFFER_WORKLOADS.len()).map(|number| format!("w{number}"));
    ["mixed", "intrepid", "mira", "pair", "malleable-c", "malleable-d", "malleable-four"]
        .map(String::from)
        .into_iter()
        .chain(jupiter)
        .chain(buffer)
        .collect()
}

/// The preset's scenario file.
pub fn text(name: &str) -> Option<String> {
    let name = name.trim().to_lowercase();
    let index = |prefix: &str| name.strip_prefix(prefix)?.parse::<usize>().ok()?.checked_sub(1);
    match name.as_str() {
        "mixed" => Some(MIXED.into()),
        "intrepid" => Some(INTREPID.into()),
        "mira" => Some(MIRA.into()),
        "pair" => Some(PAIR.into()),
        "malleable-c" => Some(malleable(&CASE_C, 256)),
        "malleable-d" => Some(malleable(&CASE_D, 256)),
        "malleable-four" => Some(format!("compute_variation = 0.1\n{}", malleable(&TABLE_2, 82))),
        _ if name.starts_with('w') => BUFFER_WORKLOADS.get(index("w")?).map(buffer_workload),
        _ => JUPITER_SETS.get(index("jupiter-")?).map(jupiter),
    }
}

fn jupiter(counts: &[u32; 4]) -> String {
    let jobs = || JUPITER_JOBS.iter().zip(counts).filter(|(_, count)| **count > 0);
    // Some hundreds of the longest period.
    let longest = jobs().map(|((_, _, compute, _), _)| *compute).fold(0.0, f64::max);
    let days = (longest * 200.0 / 86_400.0).ceil().max(10.0);
    let mut text = format!(
        "horizon = '{days} d'\nplatform = {{ nodes = 640, node_bandwidth = '0.01 GB/s' }}\n\
         storage = {{ bandwidth = '3 GB/s' }}\n"
    );
    for ((name, nodes, compute, volume), count) in jobs() {
        text += &format!(
            "[[job]]\nname = '{name}'\ncount = {count}\nnodes = {nodes}\n\
             compute = '{compute} s'\nvolume = '{volume} GB'\n"
        );
    }
    text
}

/// One job at a time has the storage, as in the paper.
fn malleable(jobs: &[MalleableJob], platform: u32) -> String {
    let mut text = format!(
        "horizon = '4 h'\npolicy = 'fcfs'\nuncertainty = '2 s'\nplatform.nodes = {platform}\n\
         storage.bandwidth = '2.5 GB/s'\n"
    );
    for &(name, nodes, compute, io, serial) in jobs {
        let doubled = compute * (serial + (1.0 - serial) / 2.0);
        text += &format!(
            "[[job]]\nname = '{name}'\nnodes = {nodes}\ncompute = '{compute} s'\n\
             volume = '{:.2} GB'\nmalleable = {{ max_nodes = 256, resize_cost = '1 s', \
             compute = [[{nodes}, '{compute} s'], [{}, '{doubled:.2} s']] }}\n",
            io * 2.5,
            nodes * 2
        );
    }
    text
}

fn buffer_workload(counts: &[u32; 7]) -> String {
    let kinds = (0..).zip(counts).filter(|(_, count)| **count > 0);
    buffer_scenario(
        kinds.map(|(kind, count)| (kind, format!("name = 'J{}'\ncount = {count}\n", kind + 1))),
    )
}

/// One of `w1` to `w12`, with its jobs in a random order, which is also that of their placement.
pub fn shuffled_buffer_workload(number: usize, seed: u64) -> String {
    let kinds = (0..).zip(BUFFER_WORKLOADS[number - 1]);
    let mut jobs =
        Vec::from_iter(kinds.flat_map(|(kind, count)| vec![(kind, String::new()); count as usize]));
    let mut random = crate::Random::new(seed, "order", "");
    jobs.sort_by_cached_key(|_| random.whole(0, u32::MAX.into()));
    buffer_scenario(jobs)
}

/// Each job is one of [`BUFFER_JOBS`], with the keys that come first.
fn buffer_scenario(jobs: impl IntoIterator<Item = (usize, String)>) -> String {
    let mut text = String::from("storage = { bandwidth = '5 GiB/s', targets = 128 }\n");
    for (kind, keys) in jobs {
        let (processes, nodes, each, targets) = BUFFER_JOBS[kind];
        text += &format!(
            "[[job]]\n{keys}nodes = {nodes}\nprocesses = {processes}\n\
             volume = '{} MiB'\niterations = 1\ntargets = {targets}\n",
            processes * each
        );
    }
    text
}
