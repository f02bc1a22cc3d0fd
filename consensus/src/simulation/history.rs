//! What clients were told and members applied, and the promises that must hold between the two.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub number: u64,
    /// Otherwise the catalog refused it.
    pub is_committed: bool,
}

#[derive(Default)]
pub struct History {
    /// The one order that every member must follow.
    pub commands: Vec<Entry>,
    /// How much of it a read that starts now must see.
    pub acknowledged: usize,
    pub reads: usize,
    applied: BTreeSet<u64>,
    refused: BTreeSet<u64>,
}

impl History {
    pub fn observe(&mut self, journal: &[Entry]) {
        let common = journal.len().min(self.commands.len());
        assert!(journal[..common] == self.commands[..common], "members disagree, or a command was lost");
        for &entry @ Entry { number: command, .. } in &journal[common..] {
            assert!(self.applied.insert(command), "command {command} was applied twice");
            assert!(!self.refused.contains(&command), "command {command} was applied after NotDone");
            self.commands.push(entry);
        }
    }

    pub fn acknowledge(&mut self, command: u64, position: usize) {
        assert_eq!(self.commands.get(position).map(|it| it.number), Some(command), "a command got another's output");
        self.acknowledged = self.acknowledged.max(position + 1);
    }

    pub fn refuse(&mut self, command: u64) {
        assert!(!self.applied.contains(&command), "command {command} was applied before NotDone");
        self.refused.insert(command);
    }

    pub fn read(&mut self, seen: usize, owed: usize) {
        assert!(seen >= owed, "a stale read saw {seen} of {owed} acknowledged commands");
        self.reads += 1;
    }
}
