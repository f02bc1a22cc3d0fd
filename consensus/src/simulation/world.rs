//! One run: hosts, clients and faults, a step at a time. A step is half a tick.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::history::{Entry, History};
use super::host::{Call, Host};
use super::network::Network;
use super::operator::Operator;
use crate::Origin;
use crate::requests::Request;

const FAULTY_STEPS: u64 = 600;
const MAX_RECOVERY_STEPS: u64 = 2000;

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub commands: Vec<Entry>,
    pub reads: usize,
    pub operations: usize,
    steps: u64,
}

pub struct World {
    random: SmallRng,
    now: u64,
    hosts: Vec<Host>,
    network: Network,
    operator: Operator,
    history: History,
    max_sessions: usize,
    last_command: u64,
}

impl World {
    pub fn run(seed: u64) -> Outcome {
        let mut world = Self::new(seed);
        // Some runs start small, and grow under faults.
        for at in 1..world.random.random_range(1..=world.hosts.len() + 3).min(world.hosts.len()) {
            world.operator.add(at, &world.hosts);
            world.run_until("growth", |world| world.operator.is_idle());
        }
        world.network.mishap = [0.0, 0.02, 0.1, 0.25][world.random.random_range(0..4)];
        let fault_chance = world.random.random_range(0.01..0.12);
        for _ in 0..FAULTY_STEPS {
            if world.random.random_bool(fault_chance) {
                world.inject_fault();
            }
            if world.random.random_bool(0.03) {
                world.operator.begin_something(&mut world.hosts, world.now, &mut world.random);
            }
            world.play_client();
            world.step();
        }
        world.recover();
        let Self { history, operator, now, .. } = world;
        Outcome { commands: history.commands, reads: history.reads, operations: operator.operations, steps: now }
    }

    fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let origin = |at| if at == 0 { Origin::Found } else { Origin::Join };
        let hosts = (0..random.random_range(3..=5)).map(|at| Host::new(format!("{at}"), origin(at), &mut random));
        let mut operator = Operator::default();
        operator.group.insert(0);
        Self {
            hosts: hosts.collect(),
            max_sessions: random.random_range(2..10),
            random,
            now: 0,
            network: Network::default(),
            operator,
            history: History::default(),
            last_command: 0,
        }
    }

    fn step(&mut self) {
        self.now += 1;
        self.operator.step(&mut self.hosts, self.now, &mut self.random);
        for (to, envelope) in self.network.arrivals(self.now) {
            if let Some(replica) = &mut self.hosts[to].replica {
                replica.receive(&envelope);
            }
        }
        for from in 0..self.hosts.len() {
            let host = &mut self.hosts[from];
            match &mut host.replica {
                None if self.random.random_bool(0.08) => host.start(self.max_sessions, &mut self.random),
                Some(replica) if self.now.is_multiple_of(2) && self.now >= host.drought_until => replica.tick(),
                _ => {}
            }
            for (address, envelope) in host.settle(&mut self.history) {
                if let Some(to) = self.hosts.iter().position(|host| host.address == address) {
                    self.network.send((from, to), envelope, self.now, &mut self.random);
                }
            }
        }
    }

    fn play_client(&mut self) {
        let at = self.random.random_range(0..self.hosts.len());
        match self.random.random_range(0..5) {
            0 => self.write(at),
            1 => self.hosts[at].read(&mut self.history),
            _ => {}
        }
    }

    fn write(&mut self, at: usize) {
        self.last_command += 1;
        self.hosts[at].write(self.last_command, &mut self.random);
    }

    fn inject_fault(&mut self) {
        let count = self.hosts.len();
        let leader = self.hosts.iter().position(|host| host.is_leader).filter(|_| self.random.random());
        let at = leader.unwrap_or_else(|| self.random.random_range(0..count));
        let host = &mut self.hosts[at];
        match self.random.random_range(0..12) {
            0 => host.crash(),
            1 | 2 => host.set_failing(Some(self.random.random())),
            3 => host.drought_until = self.now + self.random.random_range(0..200),
            4 => {
                if let Some(replica) = &mut host.replica {
                    (0..self.random.random_range(0..250)).for_each(|_| replica.tick());
                }
            }
            5 => host.call(Request::HandOver, Call::HandOver),
            6 => {
                self.network.cuts = (0..count).flat_map(|other| [(at, other), (other, at)]).collect();
                // A leader whose clock stops never notices that it is deposed.
                host.drought_until = self.now + self.random.random_range(0..150);
            }
            7 => {
                let sides: Vec<bool> = (0..count).map(|_| self.random.random()).collect();
                let links = (0..count).flat_map(|from| (0..count).map(move |to| (from, to)));
                self.network.cuts = links.filter(|(from, to)| sides[*from] != sides[*to]).collect();
            }
            8 => drop(self.network.cuts.insert((at, self.random.random_range(0..count)))),
            _ => self.network.cuts.clear(),
        }
    }

    /// Every member must get its vote, take a write, and end with the whole history.
    fn recover(&mut self) {
        self.network.mishap = 0.0;
        self.network.cuts.clear();
        for host in &mut self.hosts {
            host.set_failing(None);
            host.drought_until = 0;
        }
        self.run_until("membership", |world| world.operator.is_idle() && world.operator.is_settled(&world.hosts));
        let (group, earlier) = (self.operator.group.clone(), self.last_command);
        self.run_until("writes", |world| {
            let waiting: Vec<_> = group.iter().filter(|at| world.hosts[**at].last_write <= earlier).collect();
            for &&at in &waiting {
                if world.hosts[at].calls.is_empty() {
                    world.write(at);
                }
            }
            waiting.is_empty()
        });
        let owed = self.history.reads + group.len();
        group.iter().for_each(|at| self.hosts[*at].read(&mut self.history));
        self.run_until("reads", |world| world.history.reads >= owed);
        self.run_until("agreement", |world| {
            group.iter().all(|at| world.hosts[*at].applied() == world.history.commands.len())
        });
    }

    fn run_until(&mut self, goal: &str, mut is_reached: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now + MAX_RECOVERY_STEPS;
        while !is_reached(self) {
            assert!(self.now < deadline, "stuck with no faults: {goal}\n{}", self.describe());
            self.step();
        }
    }

    fn describe(&self) -> String {
        let hosts = self.hosts.iter().map(|host| {
            let state = host.replica.as_ref().map(|replica| replica.describe()).unwrap_or_default();
            format!("{} at {}: {state}\n", host.id, host.address)
        });
        format!("{}wanted: {:?}", hosts.collect::<String>(), self.operator.group)
    }
}
