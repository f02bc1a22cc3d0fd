//! What the coordinator does to an unload's folder, before the workers write and after.

use std::collections::HashSet;
use std::sync::Arc;

use staddle_catalog::{Result, bail, error};

use super::folder::Folder;
use super::{Format, Target, WrittenFile};
use crate::iceberg::{VERSION_HINT, export};
use crate::stage::StagedFile;

/// Dropping it unfinished, as a cancelled statement does, removes the statement's files in the background.
pub struct Destination {
    folder: Arc<Folder>,
    target: Target,
    replaced: Vec<StagedFile>,
    is_finished: bool,
}

impl Destination {
    /// Refuses a folder that holds any file, unless `overwrite`. An Iceberg export never overwrites.
    pub async fn prepare(target: &Target, overwrite: bool) -> Result<Self> {
        check_columns(target)?;
        let folder = Folder::open(&target.location)?;
        let (replaced, is_export) = (folder.list().await?, target.format == Format::Iceberg);
        if let Some(file) = replaced.first().filter(|_| is_export || !overwrite) {
            let otherwise = if is_export { "" } else { ", or add OVERWRITE = TRUE to replace all that is in this one" };
            return Err(error!(ObjectNotInPrerequisiteState, "destination \"{}/\" is not empty", folder.url)
                .detail(format!("It holds \"{}\".", folder.link_above(file).unwrap_or_else(|| file.url())))
                .hint(format!("Choose an empty folder{otherwise}.")));
        }
        if let Some(link) = replaced.iter().find_map(|file| folder.link_above(file)) {
            return Err(error!(
                InsufficientPrivilege,
                "cannot overwrite \"{}/\", which links to elsewhere", folder.url
            )
            .detail(format!("\"{link}\" is a link to another folder."))
            .hint("Remove the link, or choose another folder."));
        }
        Ok(Self { folder: Arc::new(folder), target: target.clone(), replaced, is_finished: false })
    }

    /// Takes the outcome of the last attempt, and gives the statement's: its files, in order of name.
    pub async fn finish(mut self, outcome: Result<Vec<WrittenFile>>) -> Result<Vec<WrittenFile>> {
        let kept = self.keep(outcome).await;
        if kept.is_err() {
            // The first failure is the one to report.
            let _ = discard(Arc::clone(&self.folder), self.id()).await;
        }
        // From here a failure leaves the new files, since the old ones may be partly gone.
        self.is_finished = true;
        let files = kept?;
        if self.target.format == Format::Iceberg {
            self.folder.put(VERSION_HINT, export::VERSION.into()).await?;
        }
        let replaced = std::mem::take(&mut self.replaced);
        let removed = self.folder.remove(replaced).await;
        removed.map_err(|error| error.hint("The new files are complete, but some of the old ones remain."))?;
        Ok(files)
    }

    async fn keep(&self, outcome: Result<Vec<WrittenFile>>) -> Result<Vec<WrittenFile>> {
        let mut files = outcome?;
        files.sort_unstable_by(|left, right| left.url.cmp(&right.url));
        let mut unseen: HashSet<String> = files.iter().map(|file| file_name(&file.url).to_owned()).collect();
        let mut strays = files_of(&self.folder, &self.id()).await?;
        strays.retain(|file| !unseen.remove(file_name(&file.path)));
        if let Some(name) = unseen.into_iter().next() {
            return Err(error!(UndefinedFile, "unloaded file \"{name}\" is missing from \"{}/\"", self.folder.url)
                .hint("A local stage must be a folder that the coordinator and all workers share."));
        }
        self.folder.remove(strays).await?;
        if self.target.format == Format::Iceberg {
            let metadata = export::metadata(&self.folder.url, self.target.statement, &self.target.columns, &files)?;
            for (name, bytes) in metadata {
                self.folder.put(&name, bytes).await?;
            }
        }
        Ok(files)
    }

    fn id(&self) -> String {
        self.target.statement.simple().to_string()
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_finished, tokio::runtime::Handle::try_current()) {
            runtime.spawn(discard(Arc::clone(&self.folder), self.id()));
        }
    }
}

/// Columns are loaded by name, so a file must have some, and no name twice.
fn check_columns(target: &Target) -> Result<()> {
    let mut names = HashSet::new();
    match target.columns.iter().find(|(name, _)| !names.insert(name.clone())) {
        Some((name, _)) => Err(error!(DuplicateColumn, "column \"{name}\" specified more than once")
            .hint("Give each column a name of its own with AS.")),
        None if target.columns.is_empty() => bail!(InvalidParameterValue, "cannot unload rows that have no columns"),
        None => Ok(()),
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

async fn files_of(folder: &Folder, statement: &str) -> Result<Vec<StagedFile>> {
    let mut files = folder.list().await?;
    files.retain(|file| file_name(&file.path).contains(statement));
    Ok(files)
}

async fn discard(folder: Arc<Folder>, statement: String) -> Result<()> {
    let files = files_of(&folder, &statement).await?;
    folder.remove(files).await
}
