//! The collector: the only code that deletes a file that a table has had.
//!
//! A pass marks every file in the bucket, by listing it. It then has the catalog forget the history that has expired,
//! waits for every transaction and query that began before that, and fences them off. What the catalog does not reach
//! then is deleted.
//!
//! Say a load has uploaded a file and has yet to commit. The file is marked, but the load began earlier, so the pass
//! waits, and by the check the file is reached. Had the load's coordinator been cut off, the pass would have gone on,
//! and the fence would refuse the commit. No clock decides any of this: only what counts as expired.
//!
//! Invariants:
//! - Only an expiry makes a file unreachable. A later transaction can so only use files that the check sees reached.
//! - No copy of the catalog that is kept refers to a deleted file.
//! - Every step can be repeated, so a crash leaves spare files and loses none.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use staddle_catalog::{Cause, Command, History, JOURNALS_FOLDER, Result, SCRATCH_FOLDER, TABLES_FOLDER, Version, bail};

use crate::Coordinator;
use crate::metadata::now_micros;

const FIRST_PASS: Duration = Duration::from_secs(600);
const INTERVAL: Duration = Duration::from_secs(3600);
const REST_PER_PASS: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a pass waits for a coordinator that does not answer.
const LAPSE: Duration = Duration::from_secs(600);
const CONCURRENT_READS: usize = 16;

impl Coordinator {
    pub(crate) async fn keep_collecting(self: &Arc<Self>) -> Infallible {
        tokio::time::sleep(FIRST_PASS).await;
        loop {
            let started = Instant::now();
            if self.metadata.is_leader()
                && let Err(error) = self.collect().await
            {
                tracing::warn!(%error, "unused files were not collected");
            }
            tokio::time::sleep((started.elapsed() * REST_PER_PASS).clamp(INTERVAL, 24 * INTERVAL)).await;
        }
    }

    /// Gives how many files it deleted.
    pub(crate) async fn collect(self: &Arc<Self>) -> Result<usize> {
        let _alone = self.upkeep.collecting.lock().await;
        self.expire_records().await?;
        let mut marked = HashSet::new();
        for folder in [TABLES_FOLDER, JOURNALS_FOLDER, SCRATCH_FOLDER] {
            marked.extend(self.bucket.list_all(folder).await?);
        }
        self.metadata.propose(&Command::Expire { micros: now_micros() }).await?;
        let expired = self.metadata.latest();
        self.outlast(expired.version()).await?;
        self.metadata.propose(&Command::Fence { version: expired.version() }).await?;
        let (_pin, fenced) = (self.metadata.pin(), self.metadata.latest());
        if fenced.expiries() != expired.expiries() {
            bail!(ObjectInUse, "another coordinator is collecting");
        }
        for history in fenced.histories() {
            self.unmark(history, &mut marked).await?;
        }
        if self.bucket.owner().await? != Some(self.identity) {
            return Err(self.bucket.taken());
        }
        let count = marked.len();
        if count > 0 {
            self.drop_copies_before(fenced.version()).await?;
            self.bucket.delete_all(marked.into_iter().collect()).await?;
            self.metrics.files_collected.inc_by(count as u64);
        }
        Ok(count)
    }

    /// Returns once no coordinator has a snapshot from before `version`.
    async fn outlast(&self, version: u64) -> Result<()> {
        while self.metadata.oldest_pin().await? < version {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        for address in self.other_coordinators() {
            let mut heard = Instant::now();
            while heard.elapsed() < LAPSE && self.other_coordinators().contains(&address) {
                match self.oldest_snapshot_at(&address).await {
                    Some(oldest) if oldest >= version => break,
                    Some(_) => heard = Instant::now(),
                    None => {}
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// A file that is live in an entry is either live in the last one that starts afresh, or is in a manifest that has
    /// come since. So only those entries need all their manifests put together.
    async fn unmark(&self, history: &History, marked: &mut HashSet<String>) -> Result<()> {
        let mut previous: Option<Arc<Version>> = None;
        for segment in history.archived.iter().map(Some).chain([None]) {
            let run = match segment {
                Some(segment) => self.manifests.segment(&segment.path).await?,
                None => history.recent.iter().cloned().collect(),
            };
            segment.map(|segment| marked.remove(&segment.path));
            let mut newcomers = Vec::new();
            for entry in run.iter() {
                entry.manifests.iter().for_each(|manifest| _ = marked.remove(&manifest.path));
                match previous.replace(Arc::clone(entry)).filter(|_| entry.cause != Cause::Reset) {
                    Some(before) => newcomers.extend(
                        entry.manifests.iter().filter(|it| !before.manifests.contains(it)).map(|it| it.path.clone()),
                    ),
                    None => {
                        self.manifests.read(&entry.manifests).await?.paths().for_each(|path| _ = marked.remove(path))
                    }
                }
            }
            let mut read = futures::stream::iter(newcomers)
                .map(|path| self.manifests.read_once(path))
                .buffer_unordered(CONCURRENT_READS);
            while let Some(manifest) = read.try_next().await? {
                manifest.paths().for_each(|path| _ = marked.remove(path));
            }
        }
        Ok(())
    }
}
