//! `EXPLAIN`: a plan's steps as the planner described them, with what each measured if it ran.

mod label;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use datafusion::physical_plan::metrics::{MetricValue, MetricsSet};
use serde_json::{Value, json};
use staddle_engine::operator::Plan;
use staddle_engine::scan::metric;

pub use self::label::{call_label, label, list};
use crate::Distributed;

pub const SHUFFLE: &str = "Shuffle";
pub const BROADCAST: &str = "Broadcast";
pub const GATHER: &str = "Gather";

#[derive(Clone)]
struct Note {
    title: String,
    details: Vec<String>,
    estimate: Option<f64>,
}

/// By the address of the plan node, which the plan keeps alive.
#[derive(Default)]
pub struct Notes(HashMap<usize, (Note, Plan)>);

fn address(plan: &Plan) -> usize {
    Arc::as_ptr(plan).cast::<()>() as usize
}

impl Notes {
    pub fn add(&mut self, plan: &Plan, title: String, details: Vec<String>, estimate: f64) {
        self.0.insert(address(plan), (Note { title, details, estimate: Some(estimate) }, Arc::clone(plan)));
    }

    /// The noted steps at or below `plan`. `measured` is a copy of it that has the metrics.
    fn steps(&self, plan: &Plan, measured: Option<&Plan>) -> Vec<Step> {
        let measured_inputs = measured.map(|measured| measured.children()).unwrap_or_default();
        let inputs = plan
            .children()
            .into_iter()
            .enumerate()
            .flat_map(|(index, input)| self.steps(input, measured_inputs.get(index).copied()));
        match self.0.get(&address(plan)) {
            Some((note, _)) => vec![Step {
                note: note.clone(),
                metrics: measured.and_then(|measured| measured.metrics()),
                inputs: inputs.collect(),
            }],
            None => inputs.collect(),
        }
    }
}

struct Step {
    note: Note,
    metrics: Option<MetricsSet>,
    inputs: Vec<Step>,
}

pub struct Explanation {
    steps: Vec<Step>,
    elapsed: Option<Duration>,
}

fn milliseconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1e5).round() / 100.0
}

impl Step {
    fn count(&self, name: &str) -> usize {
        let metrics = self.metrics.iter().flat_map(MetricsSet::iter).map(|metric| metric.value());
        metrics.filter(|value| value.name() == name).map(MetricValue::as_usize).sum()
    }

    /// Of an exchange. The library's count leaves out long strings, which only its count of the wire has.
    fn bytes(&self) -> usize {
        self.count("output_bytes").max(self.count("bytes_transferred"))
    }

    /// The most rows that one thread gave, over the mean.
    fn skew(&self) -> Option<f64> {
        let metrics = self.metrics.iter().flat_map(MetricsSet::iter).map(|metric| metric.value());
        let rows: Vec<usize> =
            metrics.filter(|value| value.name() == "output_rows").map(MetricValue::as_usize).collect();
        let skew = (rows.iter().max()? * rows.len()) as f64 / rows.iter().sum::<usize>() as f64;
        (skew > 1.0).then(|| (skew * 100.0).round() / 100.0)
    }

    fn withhold_figures(&mut self) {
        (self.note.estimate, self.metrics) = (None, None);
        let expressions = [":", " on ", " by "].iter().filter_map(|word| self.note.title.find(word)).min();
        self.note.title.truncate(expressions.unwrap_or(usize::MAX));
        self.note.details.clear();
        self.inputs.iter_mut().for_each(Self::withhold_figures);
    }

    fn is_exchange(&self) -> bool {
        [SHUFFLE, BROADCAST, GATHER].iter().any(|kind| self.note.title.starts_with(kind))
    }

    fn bytes_moved(&self, kind: &str) -> usize {
        if self.note.title.starts_with(kind) { self.bytes() } else { 0 }
    }

    fn total(&self, measure: &dyn Fn(&Self) -> usize) -> usize {
        measure(self) + self.inputs.iter().map(|input| input.total(measure)).sum::<usize>()
    }

    fn busy_ms(&self) -> f64 {
        milliseconds(Duration::from_nanos(self.count("elapsed_compute") as u64))
    }

    fn write_text(&self, depth: usize, lines: &mut Vec<String>) {
        let (indent, arrow) = ("   ".repeat(depth.saturating_sub(1)), if depth == 0 { "" } else { "-> " });
        let mut figures =
            self.note.estimate.map_or("figures withheld".into(), |rows| format!("estimated rows: {rows:.0}"));
        let mut details = self.note.details.clone();
        if self.metrics.is_some() {
            figures += &format!(", actual: {}, time: {} ms", self.count("output_rows"), self.busy_ms());
            let counts = [metric::ROW_GROUPS_READ, metric::ROW_GROUPS, metric::CACHE_HITS, metric::CACHE_MISSES]
                .map(|name| self.count(name));
            let [read, all, hits, misses] = counts;
            if all > 0 {
                let bytes = ByteSize(self.count(metric::BYTES_READ) as u64);
                details.push(format!(
                    "row groups: {read} of {all}, bytes read: {bytes}, cache hits: {hits} of {}",
                    hits + misses
                ));
            }
            details.extend(
                Some(self.count(metric::ROWS_DROPPED_BY_JOINS))
                    .filter(|&rows| rows > 0)
                    .map(|rows| format!("rows dropped by join filters: {rows}")),
            );
            details.extend(
                Some(self.count("spilled_bytes") as u64)
                    .filter(|&bytes| bytes > 0)
                    .map(|bytes| format!("bytes spilled: {}", ByteSize(bytes))),
            );
            if self.is_exchange() {
                figures += &format!(", bytes: {}", ByteSize(self.bytes() as u64));
            }
        }
        lines.push(format!("{indent}{arrow}{}  ({figures})", self.note.title));
        lines.extend(details.iter().map(|detail| format!("{}  {detail}", "   ".repeat(depth))));
        self.inputs.iter().for_each(|input| input.write_text(depth + 1, lines));
    }

    fn to_json(&self) -> Value {
        let mut node = json!({ "Node Type": self.note.title, "Details": self.note.details, "Plan Rows": self.note.estimate.map(f64::round) });
        if let Some(table) = self.note.title.strip_prefix("Scan ") {
            node["Table"] = table.split(' ').next().into();
        }
        if self.metrics.is_some() {
            node["Actual Rows"] = self.count("output_rows").into();
            node["Actual Time"] = self.busy_ms().into();
            Some(self.count("spilled_bytes"))
                .filter(|bytes| *bytes > 0)
                .into_iter()
                .for_each(|bytes| node["Bytes Spilled"] = bytes.into());
            self.skew().into_iter().for_each(|skew| node["Skew"] = skew.into());
            let counts = [
                ("Bytes Read", metric::BYTES_READ),
                ("Cache Hits", metric::CACHE_HITS),
                ("Cache Misses", metric::CACHE_MISSES),
                ("Row Groups", metric::ROW_GROUPS),
                ("Row Groups Read", metric::ROW_GROUPS_READ),
                ("Rows Dropped by Join Filters", metric::ROWS_DROPPED_BY_JOINS),
            ];
            counts
                .iter()
                .filter(|_| self.count(metric::ROW_GROUPS) > 0)
                .for_each(|(key, name)| node[key] = self.count(name).into());
            if self.is_exchange() {
                node["Bytes"] = self.bytes().into();
            }
        }
        node["Plans"] = self.inputs.iter().map(Self::to_json).collect();
        node
    }
}

impl Explanation {
    /// Adds the plan that runs next.
    pub fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        Self { elapsed: self.elapsed.into_iter().chain(next.elapsed).reduce(|sum, more| sum + more), ..self }
    }

    /// `run` is the plan with its workers' metrics, and how long it took.
    pub fn new(distributed: &Distributed, run: Option<(&Plan, Duration)>) -> Self {
        Self {
            steps: distributed.notes.steps(&distributed.plan, run.map(|(measured, _)| measured)),
            elapsed: run.map(|(_, elapsed)| elapsed),
        }
    }

    /// Counts and estimates would tell of rows that a policy hides, and expressions of the policy itself.
    pub fn withhold_figures(&mut self) {
        self.steps.iter_mut().for_each(Step::withhold_figures);
        self.elapsed = None;
    }

    /// Between workers, and to disk.
    pub fn bytes_moved(&self) -> [usize; 2] {
        let [_, (_, shuffled), (_, broadcast)] = self.totals();
        [shuffled + broadcast, self.steps.iter().map(|step| step.total(&|step| step.count("spilled_bytes"))).sum()]
    }

    fn totals(&self) -> [(&'static str, usize); 3] {
        let total = |measure: &dyn Fn(&Step) -> usize| self.steps.iter().map(|step| step.total(measure)).sum();
        [
            ("Bytes Read", total(&|step| step.count(metric::BYTES_READ))),
            ("Bytes Shuffled", total(&|step| step.bytes_moved(SHUFFLE))),
            ("Bytes Broadcast", total(&|step| step.bytes_moved(BROADCAST))),
        ]
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        self.steps.iter().for_each(|step| step.write_text(0, &mut lines));
        if let Some(elapsed) = self.elapsed {
            let [read, shuffled, broadcast] = self.totals().map(|(_, bytes)| ByteSize(bytes as u64));
            lines.push(format!("Bytes read: {read}, shuffled: {shuffled}, broadcast: {broadcast}"));
            lines.push(format!("Execution time: {} ms", milliseconds(elapsed)));
        }
        lines
    }

    pub fn json(&self) -> String {
        let mut root = json!({ "Plan": self.steps.last().map(Step::to_json) });
        if let [earlier @ .., _] = self.steps.as_slice()
            && !earlier.is_empty()
        {
            root["Earlier Plans"] = earlier.iter().map(Step::to_json).collect();
        }
        if let Some(elapsed) = self.elapsed {
            self.totals().into_iter().for_each(|(key, bytes)| root[key] = bytes.into());
            root["Execution Time"] = milliseconds(elapsed).into();
        }
        format!("{:#}", json!([root]))
    }
}
