mod auto;
mod papers;
mod policies;
mod properties;
mod scenarios;
mod storage;
mod support;
mod sweeps;
