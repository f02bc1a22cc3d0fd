//! Changes the membership as a careful operator would: one thing at a time, repeated until it is
//! confirmed, and never destroying a disk that a majority needs.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;

use super::host::{Call, Host};
use super::network::MAX_DELAY_STEPS;
use crate::Origin;
use crate::membership::Change;
use crate::requests::Request;

const RETRY_STEPS: u64 = 60;

#[derive(Default)]
pub struct Operator {
    /// The hosts that should be members.
    pub group: BTreeSet<usize>,
    pub operations: usize,
    /// With the host it concerns.
    task: Option<(Change, usize)>,
    attempts: u32,
    wait_until: u64,
}

impl Operator {
    pub fn is_idle(&self) -> bool {
        self.task.is_none()
    }

    /// Every host in the group is up, and counts exactly the group as voters.
    pub fn is_settled(&self, hosts: &[Host]) -> bool {
        let ids = self.group.iter().map(|at| hosts[*at].id).collect();
        self.group.iter().all(|at| hosts[*at].replica.as_ref().is_some_and(|replica| *replica.voters() == ids))
    }

    pub fn add(&mut self, at: usize, hosts: &[Host]) {
        self.group.insert(at);
        self.task = Some((Change::Add(hosts[at].id, hosts[at].address.clone()), at));
    }

    pub fn begin_something(&mut self, hosts: &mut [Host], now: u64, random: &mut SmallRng) {
        if !self.is_idle() || now < self.wait_until {
            return;
        }
        let at = random.random_range(0..hosts.len());
        match random.random_range(0..6) {
            _ if !self.group.contains(&at) => self.add(at, hosts),
            0 | 1 if self.group.len() > 1 => {
                self.group.remove(&at);
                self.task = Some((Change::Remove(hosts[at].id), at));
            }
            2 | 3 if self.group.len() > 2 && self.is_settled(hosts) => {
                hosts[at] = Host::new(hosts[at].address.clone(), Origin::Join, random);
                self.add(at, hosts);
            }
            4 if self.is_settled(hosts) => {
                hosts[at].crash();
                hosts[at].address.push('\'');
                self.add(at, hosts);
            }
            5 => self.task = Some((Change::Add(random.random_range(1..1000), "nowhere".into()), at)),
            _ => {}
        }
    }

    pub fn step(&mut self, hosts: &mut [Host], now: u64, random: &mut SmallRng) {
        let Some((change, at)) = &self.task else { return };
        if !hosts.iter().any(|host| host.has_done_operation) {
            if now >= self.wait_until {
                let asked = self.group.iter().chain([at]).choose(random).unwrap();
                hosts[*asked].call(Request::Change(change.clone()), Call::Operation);
                self.attempts += 1;
                self.wait_until = now + RETRY_STEPS;
            }
        } else if !hosts.iter().any(|host| host.calls.values().any(|call| *call == Call::Operation)) {
            if matches!(change, Change::Remove(_)) && random.random() {
                hosts[*at] = Host::new(hosts[*at].address.clone(), Origin::Join, random);
            }
            hosts.iter_mut().for_each(|host| host.has_done_operation = false);
            // An attempt that went unanswered may still be on its way.
            self.wait_until = if self.attempts > 1 { now + MAX_DELAY_STEPS } else { now };
            (self.task, self.attempts) = (None, 0);
            self.operations += 1;
        }
    }
}
