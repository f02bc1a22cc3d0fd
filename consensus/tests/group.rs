//! Nodes on real threads and files, joined by a transport in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use staddle_consensus::{Failure, Node, Origin, StateMachine, Status, Transport, Unanswered};

#[derive(Clone, Default)]
struct Journal(Arc<Mutex<Vec<u8>>>);

impl StateMachine for Journal {
    type Output = usize;

    fn apply(&mut self, command: &[u8]) -> Result<usize, Failure> {
        if command == b"unreadable" {
            return Err("cannot read the command".into());
        }
        let mut text = self.0.lock().unwrap();
        text.extend(command);
        Ok(text.len())
    }

    fn snapshot(&self) -> Result<Vec<u8>, Failure> {
        Ok(self.0.lock().unwrap().clone())
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Failure> {
        *self.0.lock().unwrap() = snapshot.to_vec();
        Ok(())
    }
}

#[derive(Clone)]
struct Wire(mpsc::Sender<(String, Vec<u8>)>);

impl Transport for Wire {
    fn send(&self, address: &str, envelope: Vec<u8>) {
        let _ = self.0.send((address.to_owned(), envelope));
    }
}

type Members = HashMap<String, (Arc<Node<Journal>>, Journal)>;

struct Group {
    members: Arc<Mutex<Members>>,
    wire: Wire,
    folder: tempfile::TempDir,
}

impl Group {
    fn new() -> Self {
        let (sender, envelopes) = mpsc::channel::<(String, Vec<u8>)>();
        let members = Arc::<Mutex<Members>>::default();
        let reachable = Arc::downgrade(&members);
        std::thread::spawn(move || {
            for (count, (address, mut envelope)) in envelopes.into_iter().enumerate() {
                let Some(members) = reachable.upgrade() else { return };
                if let Some((node, _)) = members.lock().unwrap().get(&address) {
                    node.receive(&envelope);
                    // Each is followed by a cut copy and a damaged one.
                    let at = count % envelope.len();
                    node.receive(&envelope[..at]);
                    envelope[at] ^= 0x10;
                    node.receive(&envelope);
                }
            }
        });
        Self { members, wire: Wire(sender), folder: tempfile::tempdir().unwrap() }
    }

    fn start(&self, address: &str, file: &str, origin: Origin, text: &str) -> Status {
        let journal = Journal(Arc::new(Mutex::new(text.into())));
        let node = Node::open(&self.folder.path().join(file), address, origin, journal.clone(), self.wire.clone());
        self.members.lock().unwrap().insert(address.into(), (Arc::new(node.unwrap()), journal));
        self.status(address)
    }

    fn stop(&self, address: &str) {
        self.members.lock().unwrap().remove(address);
    }

    fn node(&self, address: &str) -> Arc<Node<Journal>> {
        Arc::clone(&self.members.lock().unwrap()[address].0)
    }

    fn status(&self, address: &str) -> Status {
        self.node(address).status().borrow().clone()
    }

    async fn read(&self, address: &str) -> String {
        self.node(address).catch_up().await.unwrap();
        String::from_utf8(self.members.lock().unwrap()[address].1.snapshot().unwrap()).unwrap()
    }
}

#[tokio::test]
async fn a_group_outlives_its_leader_and_a_lost_disk() {
    let group = Group::new();
    group.start("a", "a", Origin::Found, "backup ");
    for address in ["b", "c"] {
        let id = group.start(address, address, Origin::Join, "").id;
        group.node("a").add_member(id, address).await.unwrap();
        assert_eq!(group.read(address).await, "backup ");
    }
    // The second write follows the last promotion in the log.
    assert_eq!(group.node("c").propose(b"1".into()).await, Ok(8));
    assert_eq!(group.node("b").propose(b"2".into()).await, Ok(9));
    assert_eq!(group.read("c").await, "backup 12");

    group.stop("a");
    let stopped = Instant::now();
    assert_eq!(group.node("b").propose(b"3".into()).await, Ok(10));
    assert!(stopped.elapsed() < Duration::from_secs(5));

    let id = group.start("a", "new disk", Origin::Join, "").id;
    group.node("c").add_member(id, "a").await.unwrap();
    assert_eq!(group.read("a").await, "backup 123");
    assert_eq!(group.status("a").members.len(), 3);

    let Status { leader, members, .. } = group.status("a");
    let old_leader = &members[&leader.unwrap()];
    group.node(old_leader).hand_over().await;
    assert_ne!(group.status(old_leader).leader, leader);

    for address in ["b", "c"] {
        group.node("a").remove_member(group.status(address).id).await.unwrap();
        group.stop(address);
    }
    assert_eq!(group.node("a").remove_member(id).await, Err(Unanswered::NotDone));
    group.stop("a");
    assert_eq!(group.start("a", "new disk", Origin::Join, "").leader, Some(id));
    assert_eq!(group.read("a").await, "backup 123");
}

#[tokio::test]
async fn a_group_of_one_survives_snapshots_a_move_and_a_silent_newcomer() {
    let group = Group::new();
    let id = group.start("a", "log", Origin::Found, "").id;
    let mut writes = tokio::task::JoinSet::new();
    for _ in 0..5000 {
        let node = group.node("a");
        writes.spawn(async move { node.propose(b"x".into()).await.unwrap() });
    }
    writes.join_all().await;
    group.stop("a");
    let expected = Status { id, leader: Some(id), members: [(id, "b".into())].into(), has_stopped: false };
    assert_eq!(group.start("b", "log", Origin::Found, "ignored"), expected);
    assert_eq!(group.node("b").add_member(0, "nowhere").await, Err(Unanswered::NotDone));
    group.node("b").add_member(id % 7 + 1, "nowhere").await.unwrap();
    assert_eq!(group.node("b").propose(Vec::new()).await, Ok(5000));
    assert_eq!(group.read("b").await.len(), 5000);
}

#[tokio::test]
async fn a_stopped_node_says_so_and_refuses_calls() {
    let group = Group::new();
    group.start("a", "a", Origin::Found, "");
    let node = group.node("a");
    assert_eq!(node.propose(b"unreadable".into()).await, Err(Unanswered::Unknown));
    assert!(group.status("a").has_stopped);
    assert_eq!(node.propose(b"1".into()).await, Err(Unanswered::NotDone));
    assert_eq!(node.catch_up().await, Err(Unanswered::NotDone));
}
